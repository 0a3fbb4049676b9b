"""What every command that takes a model and inputs does alike."""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from PIL import Image

from tests.support.batch import paths_of, records_in
from tests.support.onnx import Net
from tests.support.tflite import Model, feed, op, pack


@pytest.fixture
def aliased(command):
    """Its signature calls the tensors `a:0` and `b:0` by the names `a` and `b`."""
    a, b = (feed(np.zeros((1, 2, 2, 1), np.float32), name=name, dynamic_axes=[1, 2]) for name in ("a:0", "b:0"))
    tables = Model(op("SUB", a, b)).tables()
    subgraph = tables.subgraphs[0]
    inputs = [schema.TensorMapT(name, index) for name, index in zip("ab", subgraph.inputs, strict=True)]
    tables.signatureDefs = [schema.SignatureDefT(inputs, [schema.TensorMapT("y", subgraph.outputs[0])], "main", 0)]
    Path("m.tflite").write_bytes(pack(tables))
    for level in (2, 9):
        Image.new("L", (2, 2), level).save(f"{level}.png")
    nines = np.full((1, 2, 2, 1), 9, np.float32)
    np.savez("a.npz", **{"a:0": nines})
    np.savez("both.npz", **{"a:0": nines, "b:0": -nines})


@pytest.mark.usefixtures("aliased")
@pytest.mark.parametrize(
    ("inputs", "side"),
    [
        ("a:0=9.png 2.png", 2),
        ("b:0=2.png 9.png", 2),
        ("2.png a.npz", 2),
        ("a=both.npz 2.png", 2),
        ("9.png 2.png --shape a:0=1,4,4,1 --shape b:0=1,4,4,1", 4),
    ],
)
def test_an_input_answers_to_its_tensors_name(command, inputs, side):
    for _ in ("compiled", "from the cache"):
        (output,) = command(f"run m.tflite {inputs} --std 1 --json").json["outputs"]
        assert output["values"] == np.full((1, side, side, 1), 7).tolist()


@pytest.mark.usefixtures("aliased")
def test_both_names_are_one_input(command):
    assert "'a' is given twice" in command("run m.tflite a=9.png a:0=2.png").complaint
    assert command("inspect m.tflite --shape a:0=1,4,4,1 --json").json["shapes"]["a"] == [1, 4, 4, 1]


@pytest.mark.parametrize("name", ["verify", "profile", "bench"])
def test_a_model_that_refuses_made_up_inputs_says_that_they_were(command, name):
    line = f"{name} subtract.onnx --json"
    assert "made up" in command(f"{line} --shape a=1,2 --shape b=1,3").complaint
    assert "made up" not in command(line).complaint
    np.save("short.npy", np.float32([[1, 2]]))
    assert "made up" not in command(f"{line} x.npy short.npy").complaint


@pytest.mark.parametrize("line", ["verify picture.onnx", "bench picture.onnx --runs 2 --backends CpuRef"])
def test_a_note_does_not_share_a_line_with_the_progress_bar(command, monkeypatch, line):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    Image.new("RGB", (2, 2)).save("black.png")
    before, note, after = command(line, "black.png").err.partition("ulna: note: ")
    assert note and "0%" in before and before.endswith(" \r")
    assert "%" in after and after.endswith(" \r")


def test_external_data_is_neither_overwritten_nor_taken_for_an_input(command):
    net = Net()
    model = onnx.load_from_string(net.build(y=net.Add(net.input("x", [1, 3]), np.float32([1, 2, 3]))))
    os.mkdir("in")
    onnx.save(model, "in/m.onnx", save_as_external_data=True, location="w.npz", size_threshold=0)
    weights = Path("in/w.npz").read_bytes()
    for line in ("run in/m.onnx x.npy --output", "batch in/m.onnx in --output", "profile in/m.onnx --html"):
        assert "would overwrite" in command(line, "in/w.npz").complaint
    assert Path("in/w.npz").read_bytes() == weights
    os.rename("x.npy", "in/x.npy")
    assert paths_of(records_in(command("batch in/m.onnx in").text)) == ["x.npy"]
