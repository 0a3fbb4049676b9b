from pathlib import Path

import numpy as np
import pytest

from benchmarks import startup
from benchmarks.agreement import reference_from
from tests.support.tflite import Model, feed, op

X = np.float32([1, -2])


@pytest.fixture
def arguments(tmp_path):
    (tmp_path / "negate.tflite").write_bytes(Model(op("NEG", feed(X, name="x"))).content)
    np.savez(tmp_path / "negate.npz", x=X)
    return [str(tmp_path), "negate", "--threads", "1", "--rounds", "1"]


def test_each_model_has_a_row_of_figures(arguments, capsys):
    assert startup.main([*arguments, "--baseline", str(Path(startup.__file__).parents[1])]) == 0
    rows = [line.strip("|").split("|")[1:] for line in capsys.readouterr().out.splitlines() if "`negate`" in line]
    assert [[float(figure.strip(" x")) > 0 for figure in row] for row in rows] == [[True] * 9] * 2


def test_a_wrong_answer_fails_the_run(arguments, monkeypatch, capsys):
    monkeypatch.setattr(startup, "in_own_process", lambda *_: reference_from([X], [X], False))
    assert startup.main(arguments) == 1
    assert capsys.readouterr().out == ""
