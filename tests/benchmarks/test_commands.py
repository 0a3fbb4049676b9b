import json

import numpy as np
import pytest

from benchmarks import latency, report, steps
from benchmarks.agreement import reference_from
from benchmarks.engines import open_ulna
from benchmarks.timing import Timing, WrongAnswerError, time_round
from tests.support.onnx import Net, floats


@pytest.fixture
def model(tmp_path):
    net, path = Net(), tmp_path / "dense.onnx"
    path.write_bytes(net.build(y=net.MatMul(net.input("x", [4, 8]), floats(8, 16))))
    np.savez(path.with_suffix(".npz"), x=floats(4, 8))
    return path


def test_latency_times_ulna_and_the_peer(model, capsys):
    saved = model.with_name("figures.json")
    assert latency.main([str(model.parent), "dense", "--threads", "1", "--seconds", "0", "--json", str(saved)]) == 0
    assert list(json.loads(saved.read_text())["models"]["dense"]["engines"]) == ["Ulna", "ONNX Runtime"]
    assert "| `dense`" in capsys.readouterr().out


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
    monkeypatch.setattr(report.metadata, "version", lambda package: "1.0")
    timings = {
        "a": {"Ulna": Timing(1, 50), "LiteRT": Timing(8, 100), "OpenVINO": Timing(2, 300, agrees=False)},
        "b": {"Ulna": Timing(2, 50), "ONNX Runtime": Timing(1, 100)},
    }
    summary = report.summarise(timings, {"threads": 2, "backends": ["CpuAcc"]})
    assert summary["geometric_means"] == pytest.approx({"speed": 2, "speed_against_fastest": 1, "memory": 0.5})
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in report.markdown(summary).splitlines()[2:4]]
    assert rows == [
        ["`a`", "1.00", "8.00", "2.00 (disagrees)", "8.00x", "2.00x", "0.50x"],
        ["`b`", "2.00", "1.00", "did not run", "0.50x", "0.50x", "0.50x"],
    ]


def test_steps_lists_each_kernel_and_the_total(model, capsys):
    assert steps.main([str(model), "--runs", "2"]) == 0
    *_, kernel, total = capsys.readouterr().out.splitlines()
    assert "MatMul" in kernel
    assert total.endswith("100.0% |")
