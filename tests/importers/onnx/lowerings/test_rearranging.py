"""Operators that only copy elements, with amounts and axes that are constant or given at run time."""

import numpy as np
import pytest

import ulna
from tests.support.onnx import floats
from tests.support.onnx_packs import assert_table_agrees, integers, packed

X = floats(3, 4, 5)


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_constant_amounts(target, dynamic):
    picks = np.random.default_rng(0).integers(-3, 3, (2, 3, 4))
    table = {
        **{mode: ("Pad", "x", [0, 2, 1, 1, 0, 2], {"mode": mode}) for mode in ("reflect", "edge", "wrap")},
        "cropped and padded": ("Pad", "x", [-1, 3], None, [-1], {"mode": "edge"}),
        "tile": ("Tile", "x", [2, 1, 3], {}),
        "tile nothing": ("Tile", "x", [1, 0, 2], {}),
        **{f"elements {axis}": ("GatherElements", "x", picks, {"axis": axis}) for axis in (0, 1, -1)},
        "upper": ("Trilu", "x", {}),
        "lower": ("Trilu", "x", -1, {"upper": 0}),
        "time first": ("ReverseSequence", "x", [3, 0, 1, 2], {}),
        "batch first": ("ReverseSequence", "x", [4, 2, 3], {"batch_axis": 0, "time_axis": 1}),
        "crop and pad": ("CenterCropPad", "x", [2, 7], {"axes": [-1, 1]}),
    }
    runs = [{"x": X}, {"x": floats(3, 4, 8)}]
    assert_table_agrees(target, table, *runs[: 1 + dynamic], dynamic=dynamic)


def test_amounts_and_axes_given_at_run_time(target):
    table = {
        "constant": ("Pad", "x", "pads", 7.0, "axes", {}),
        "reflect": ("Pad", "x", "pads", None, "axes", {"mode": "reflect"}),
        "unsqueeze": ("Unsqueeze", "x", "axes", {}),
        "squeeze": ("Squeeze", "thin", "axes", {}),
        "tile": ("Tile", "x", "sizes", {}),
        "crop and pad": ("CenterCropPad", "x", "sizes", {}),
        "triangle": ("Trilu", "x", "k", {}),
    }
    first = {"x": X, "thin": floats(1, 3, 1, 2), "axes": integers(2, 0), "k": np.array(1)}
    second = {"x": floats(2, 6, 3), "thin": floats(5, 1, 1, 1), "axes": integers(1, -1), "k": np.array(-9)}
    first |= {"pads": integers(1, 2, 0, 1), "sizes": integers(1, 2, 6)}
    second |= {"pads": integers(3, 0, -1, 2), "sizes": integers(3, 1, 2)}
    assert_table_agrees(target, table, first, second, dynamic=True)


@pytest.mark.parametrize(
    ("op", "operand", "message"),
    [
        ("Squeeze", integers(1), "size 4 cannot be squeezed"),
        ("Unsqueeze", integers(1, -4), "named 2 times"),
        ("Unsqueeze", integers(4), "out of range"),
        ("Tile", integers(1, -1, 1), "at least 0"),
        ("ReverseSequence", integers(1, 1, 4, 1), "out of range"),
        ("ReverseSequence", integers(1, 1, -1, 1), "out of range"),
        ("GatherElements", integers([[3]]), "out of range"),
    ],
)
def test_bad_operands_at_run_time_are_errors(op, operand, message):
    feeds = {"x": X, "operand": operand}
    model = ulna.load(packed({"y": (op, "x", "operand", {})}, feeds), backends=["CpuRef"])
    with pytest.raises(ulna.InputError, match=message):
        model.run(feeds)
