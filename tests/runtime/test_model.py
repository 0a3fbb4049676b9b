import numpy as np
import pytest

import ulna
from tests.support.onnx import Net, floats
from ulna.backends.cpu_ref import CpuRef
from ulna.runtime.model import time_steps


def dense():
    net = Net()
    weights = net.Transpose(floats(4, 3), name="turn")
    return net.build(y=net.Relu(net.MatMul(net.input("x", ["batch", 3]), weights, name="dense"), name="relu"))


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview, str, lambda path: path])
def test_a_model_is_found_by_its_content(tmp_path, kind):
    path = tmp_path / "misnamed.tflite"
    path.write_bytes(dense())
    model = ulna.load(kind(dense() if kind in (bytes, bytearray, memoryview) else path), backends=["CpuRef"])
    assert model.inputs == (ulna.TensorInfo("x", ("batch", 3), np.dtype(np.float32)),)
    assert model.outputs == (ulna.TensorInfo("y", (None, 4), np.dtype(np.float32)),)
    assert repr(model) == "<ulna.Model ['x'] -> ['y']>"


def test_what_is_no_model_is_a_model_error(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    for model, complaint in [
        (tmp_path / "absent.onnx", "cannot read .*absent.onnx"),
        (tmp_path, "is a folder"),
        (tmp_path / "notes.txt", "notes.txt is neither"),
        (42, "not int"),
    ]:
        with pytest.raises(ulna.ModelError, match=complaint):
            ulna.load(model, backends=["CpuRef"])


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"backends": "CpuRef"}, "list of names"),
        ({"backends": []}, "list of names"),
        ({"backends": ["Npu"]}, "no backend 'Npu'; choose from GpuAcc, CpuAcc, CpuRef"),
        ({"threads": 0}, "threads"),
        ({"threads": 1.5}, "threads"),
        ({"threads": True}, "threads"),
        ({"signature": "serve"}, "TFLite"),
    ],
    ids=str,
)
def test_a_senseless_option_is_an_error(options, complaint):
    with pytest.raises(ulna.Error, match=complaint):
        ulna.load(dense(), **{"backends": ["CpuRef"], **options})


def test_placement_lists_every_layer_of_the_file(target):
    assert target.load(dense()).placement == (
        ulna.Placement("turn", "Transpose", (), "folded away"),
        ulna.Placement("dense", "MatMul", (target.backend,), "first choice"),
        ulna.Placement("relu", "Relu", (target.backend,), "first choice"),
    )


class Unwilling(CpuRef):
    name = "CpuAcc"

    def validate(self, node):
        return "not today"


def test_only_the_default_backends_warn_of_a_slow_product(monkeypatch):
    monkeypatch.setattr("ulna.backends._open", lambda name, *options: CpuRef() if name == "CpuRef" else Unwilling())
    with pytest.warns(RuntimeWarning, match="MatMul 'dense' .CpuAcc: not today. will run slowly") as caught:
        ulna.load(dense())
        ulna.load(dense(), backends=["CpuAcc", "CpuRef"])
    assert len(caught) == 1


def test_each_step_can_be_timed(target):
    times = time_steps(target.load(dense()), floats(2, 3))
    assert {source.name for each in times for source in each.step.sources} == {"dense", "relu"}
    assert all(each.backend == target.backend and each.seconds >= 0 for each in times)
