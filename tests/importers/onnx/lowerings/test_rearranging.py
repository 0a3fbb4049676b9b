"""Operators that only copy elements, with amounts and axes that are constant or given at run time."""

import numpy as np
import pytest

import ulna
from tests.support.onnx import floats
from tests.support.onnx_packs import assert_rows_agree, int64s, model_of, node

X = floats(3, 4, 5)


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_constant_amounts(target, dynamic):
    picks = np.random.default_rng(0).integers(-3, 3, (2, 3, 4))
    table = {
        **{mode: node("Pad", "x", [0, 2, 1, 1, 0, 2], mode=mode) for mode in ("reflect", "edge", "wrap")},
        "cropped and padded": node("Pad", "x", [-1, 3], None, [-1], mode="edge"),
        "tile": node("Tile", "x", [2, 1, 3]),
        "tile nothing": node("Tile", "x", [1, 0, 2]),
        **{f"elements {axis}": node("GatherElements", "x", picks, axis=axis) for axis in (0, 1, -1)},
        "upper": node("Trilu", "x"),
        "lower": node("Trilu", "x", -1, upper=0),
        "time first": node("ReverseSequence", "x", [3, 0, 1, 2]),
        "batch first": node("ReverseSequence", "x", [4, 2, 3], batch_axis=0, time_axis=1),
        "crop and pad": node("CenterCropPad", "x", [2, 7], axes=[-1, 1]),
    }
    runs = [{"x": X}, {"x": floats(3, 4, 8)}]
    assert_rows_agree(target, table, *runs[: 1 + dynamic], dynamic=dynamic)


def test_amounts_and_axes_given_at_run_time(target):
    table = {
        "constant": node("Pad", "x", "pads", 7.0, "axes"),
        "reflect": node("Pad", "x", "pads", None, "axes", mode="reflect"),
        "unsqueeze": node("Unsqueeze", "x", "axes"),
        "squeeze": node("Squeeze", "thin", "axes"),
        "tile": node("Tile", "x", "sizes"),
        "crop and pad": node("CenterCropPad", "x", "sizes"),
        "triangle": node("Trilu", "x", "k"),
    }
    first = {"x": X, "thin": floats(1, 3, 1, 2), "axes": int64s(2, 0), "k": np.array(1)}
    second = {"x": floats(2, 6, 3), "thin": floats(5, 1, 1, 1), "axes": int64s(1, -1), "k": np.array(-9)}
    first |= {"pads": int64s(1, 2, 0, 1), "sizes": int64s(1, 2, 6)}
    second |= {"pads": int64s(3, 0, -1, 2), "sizes": int64s(3, 1, 2)}
    assert_rows_agree(target, table, first, second, dynamic=True)


@pytest.mark.parametrize(
    ("op", "operand", "message"),
    [
        ("Squeeze", int64s(1), "size 4 cannot be squeezed"),
        ("Unsqueeze", int64s(1, -4), "named 2 times"),
        ("Unsqueeze", int64s(4), "out of range"),
        ("Tile", int64s(1, -1, 1), "at least 0"),
        ("ReverseSequence", int64s(1, 1, 4, 1), "out of range"),
        ("ReverseSequence", int64s(1, 1, -1, 1), "out of range"),
        ("GatherElements", int64s([[3]]), "out of range"),
    ],
)
def test_bad_operands_at_run_time_are_errors(op, operand, message):
    feeds = {"x": X, "operand": operand}
    model = ulna.load(model_of({"y": node(op, "x", "operand")}, feeds), backends=["CpuRef"])
    with pytest.raises(ulna.InputError, match=message):
        model.run(feeds)
