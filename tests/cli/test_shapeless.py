"""An ONNX file may give an input no shape at all, which must not be taken for a scalar's."""

import numpy as np
import onnx
import pytest
from PIL import Image


@pytest.fixture(autouse=True)
def shapeless(command):
    model = onnx.load("negate.onnx")
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.ClearField("shape")
    onnx.save(model, "shapeless.onnx")
    Image.new("RGB", (4, 4), (10, 20, 30)).save("flat.png")


@pytest.mark.parametrize(
    ("arguments", "values"),
    [
        ("x.npy", [[-1, -2, -3]]),
        ("flat.png --shape 1,3,2,2 --std 1", np.broadcast_to([[[[-10]], [[-20]], [[-30]]]], (1, 3, 2, 2)).tolist()),
    ],
)
def test_run_takes_the_shape_that_it_is_given(command, arguments, values):
    (output,) = command(f"run shapeless.onnx {arguments} --json").json["outputs"]
    assert output["values"] == values


@pytest.mark.parametrize(("arguments", "shape"), [("x.npy", [1, 3]), ("--shape 2,5,4", [2, 5, 4])])
def test_bench_takes_the_shape_that_it_is_given(command, arguments, shape):
    figures = command(f"bench shapeless.onnx {arguments} --runs 1 --json").json
    assert ([each["shape"] for each in figures["inputs"]], figures["backends"]) == ([shape], ["CpuAcc"])


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("bench shapeless.onnx", "no shape; choose one with --shape"),
        ("run shapeless.onnx flat.png", "layout is unknown; choose one, as in --shape"),
        ("run shapeless.onnx", "x: float32 of any shape"),
    ],
)
def test_no_shape_is_guessed(command, line, words):
    assert words in command(line).complaint
