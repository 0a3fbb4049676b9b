import json
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks import chart, latency, movement, new_shapes, operators, report, scaling
from benchmarks.agreement import reference_from
from benchmarks.engines import open_ulna
from benchmarks.timing import Timing, WrongAnswerError, time_round
from tests.support.onnx import Net, floats


@pytest.fixture
def model(tmp_path):
    net, path = Net(), tmp_path / "dense.onnx"
    path.write_bytes(net.build(y=net.MatMul(net.input("x", ["rows", 8]), floats(8, 16))))
    np.savez(path.with_suffix(".npz"), x=floats(4, 8))
    return path


def test_latency_times_ulna_and_the_peer(model, capsys):
    saved = model.with_name("figures.json")
    assert latency.main([str(model.parent), "dense", "--threads", "1", "--seconds", "0", "--json", str(saved)]) == 0
    assert list(json.loads(saved.read_text())["models"]["dense"]["engines"]) == ["Ulna", "ONNX Runtime"]
    assert "| `dense`" in capsys.readouterr().out
    assert chart.main([str(saved)]) == 0
    assert "dense" in ElementTree.fromstring(capsys.readouterr().out).itertext()


def test_a_wrong_answer_is_never_timed(model):
    others = [floats(4, 16)]
    with pytest.raises(WrongAnswerError, match="Ulna's answer is wrong"):
        time_round("Ulna", open_ulna, model, reference_from(others, others, False), threads=1, seconds=0)


def test_a_wrong_answer_fails_the_run(model, monkeypatch, capsys):
    others = [floats(4, 16)]
    monkeypatch.setattr(latency, "in_own_process", lambda *_: reference_from(others, others, False))
    assert latency.main([str(model.parent), "dense"]) == 1
    assert capsys.readouterr().out == ""


def test_ratios_and_their_geometric_means(monkeypatch):
    monkeypatch.setattr(report, "version", lambda engine: "1.0")
    timings = {
        "a": {"Ulna": Timing(1, 50), "LiteRT": Timing(8, 100), "OpenVINO": Timing(2, 300, agrees=False)},
        "b": {"Ulna": Timing(2, 50), "ONNX Runtime": Timing(1, 100)},
    }
    summary = report.summarise(timings, {"a": 0.5, "b": 0.5}, {"threads": 2, "backends": ["CpuAcc"]})
    assert summary["geometric_means"] == pytest.approx({"speed": 2, "speed_against_fastest": 1, "memory": 0.5})
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in report.markdown(summary).splitlines()[2:4]]
    assert rows == [
        ["`a`", "1.00", "8.00", "2.00 (disagrees)", "8.00x", "2.00x", "0.50x", "50%"],
        ["`b`", "2.00", "1.00", "did not run", "0.50x", "0.50x", "0.50x", "25%"],
    ]


def test_new_shapes_times_both_engines(model, monkeypatch):
    monkeypatch.setattr(new_shapes, "ROUNDS", 1)
    ours, theirs = new_shapes.best_totals(model, [{"x": floats(rows, 8)} for rows in (1, 9)], threads=1)
    assert min(ours, theirs) > 0


def test_a_new_length_is_timed_on_both_engines(monkeypatch):
    monkeypatch.setattr(new_shapes, "ROUNDS", 1)
    assert [again > 0 for again, _ in new_shapes.new_length_costs([2, 3], threads=1)] == [True, True]


def test_scaling_counts_the_arithmetic(model, monkeypatch):
    monkeypatch.setattr(scaling, "ROUNDS", 1)
    assert scaling.growth(model, scaling.batch, threads=1)[0] == 10


@pytest.mark.parametrize(("only", "count"), [("Random numbers", 5), ("Arg-max", 4), ("RFFT2D, 96", 1)])
def test_operators_are_checked_and_timed_beside_their_peers(monkeypatch, capsys, only, count):
    monkeypatch.setattr(operators, "new_process", lambda: ThreadPoolExecutor(1))
    assert operators.main(["--only", only, "--seconds", "0", "--all"]) == 0
    layers, families = capsys.readouterr().out.split("\n\n")
    assert (len(layers.splitlines()), len(families.splitlines())) == (2 + count, 4)


def test_a_wrong_operator_gives_no_table(monkeypatch, capsys):
    monkeypatch.setattr(operators, "new_process", lambda: ThreadPoolExecutor(1))
    monkeypatch.setattr(operators, "_ulna", lambda *_: lambda feeds: [feeds["x0"]])
    assert operators.main(["--only", "functions: Erf"]) == 1
    assert not capsys.readouterr().out


def test_every_engine_moves_the_same_data(monkeypatch, capsys):
    monkeypatch.setattr(movement, "in_own_process", lambda function, *arguments: function(*arguments))
    monkeypatch.setattr(movement, "ROUNDS", 1)
    assert movement.main(["--megabytes", "1"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 2 + len(movement.CASES)
