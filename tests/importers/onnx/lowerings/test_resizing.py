import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

import ulna
from tests.support.graphs import optimized
from tests.support.onnx import Constant, floats, one_node
from tests.support.onnx_packs import assert_rows_agree, int64s, model_of, node, reals

X = floats(1, 2, 7, 10)
MAPPINGS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
CROP = "tf_crop_and_resize"


def resize(mode, mapping="half_pixel", *, x="x", roi=None, scales=None, sizes=None, **options):
    return node("Resize", x, roi, scales, sizes, mode=mode, coordinate_transformation_mode=mapping, **options)


def test_nearest(target):
    table = {
        f"{mapping} {rounding} {number}": resize("nearest", mapping, nearest_mode=rounding, **amounts)
        for mapping in [*MAPPINGS, "tf_half_pixel_for_nn"]
        for rounding in ROUNDINGS
        for number, amounts in enumerate([{"scales": [1, 1, 2.0, 0.73]}, {"sizes": [1, 2, 28, 5]}])
    }
    table["three fifths"] = resize("nearest", "asymmetric", scales=[1, 1, 1, 0.6], nearest_mode="floor")
    assert_rows_agree(target, table, {"x": X})


def test_nearest_loses_no_tie_to_rounding(target):
    """ONNX Runtime works in float32, and so takes element 2 as the floor of the middle of 7."""
    half = Fraction(1, 2)
    rules = [lambda at: math.ceil(at - half), lambda at: math.floor(at + half), math.floor, math.ceil]
    table = {rounding: resize("nearest", sizes="size", nearest_mode=rounding) for rounding in ROUNDINGS}
    model = target.load(model_of(table, {"x": int64s([0]), "size": int64s(1, 1)}, dynamic=True))
    for old, new in itertools.product([1, 7, 20, 26], [1, 3, 6, 13, 49]):
        found = model.run({"x": int64s(range(old)), "size": int64s(1, new)})
        sources = [(place + half) * old / new - half for place in range(new)]
        for rounding, rule in zip(ROUNDINGS, rules, strict=True):
            assert found[rounding].tolist() == [[min(max(rule(at), 0), old - 1) for at in sources]]


@pytest.mark.parametrize("scale", [0.6, 1.2])
def test_symmetric_ties_follow_the_exact_value_of_the_scale(target, scale):
    """The float32 for 0.6 is a little more, so from 7 pixels the first place is just past the 1/2 of ONNX Runtime."""
    half, exact = Fraction(1, 2), Fraction(float(np.float32(scale)))
    rules = [lambda at: math.ceil(at - half), lambda at: math.floor(at + half), math.floor, math.ceil]
    table = {
        rounding: resize("nearest", "half_pixel_symmetric", scales=[1, scale], nearest_mode=rounding)
        for rounding in ROUNDINGS
    }
    model = target.load(model_of(table, {"x": int64s([0])}, dynamic=True))
    for old in (7, 10, 33):
        found, new = model.run({"x": int64s(range(old))}), math.floor(old * exact)
        offset = old * half * (1 - new / (old * exact))
        sources = [offset + (place + half) / exact - half for place in range(new)]
        for rounding, rule in zip(ROUNDINGS, rules, strict=True):
            assert found[rounding].tolist() == [[min(max(rule(at), 0), old - 1) for at in sources]]


def test_interpolation(target):
    table = {
        f"{mode} {mapping}": resize(mode, mapping, scales=[1, 1, 1.7, 0.5])
        for mode in ("linear", "cubic")
        for mapping in MAPPINGS
    }
    region = [0, 0, 0.2, -0.3, 1, 1, 0.9, 1.1]
    table |= {
        "to one row": resize("linear", "pytorch_half_pixel", sizes=[1, 2, 1, 4]),
        "excluding the outside": resize("cubic", sizes=[1, 2, 9, 7], exclude_outside=1, cubic_coeff_a=-0.5),
        "linear antialias": resize("linear", sizes=[1, 2, 2, 13], antialias=1),
        "cubic antialias": resize("cubic", scales=[1, 1, 0.6, 0.3], antialias=1, exclude_outside=1),
        "linear crop": resize("linear", CROP, roi=region, sizes=[1, 2, 1, 8], extrapolation_value=9.0),
        "nearest crop": resize("nearest", CROP, roi=region, sizes=[1, 2, 4, 8], extrapolation_value=9.0),
        "axes": resize("linear", sizes=[4, 9], axes=[3, 2]),
        "not larger": resize("linear", sizes=[5, 5], axes=[2, 3], keep_aspect_ratio_policy="not_larger"),
        "not smaller": resize("linear", sizes=[5, 5], axes=[2, 3], keep_aspect_ratio_policy="not_smaller"),
    }
    assert_rows_agree(target, table, {"x": X})


def test_amounts_given_at_run_time(target):
    table = {
        "doubled": resize("nearest", "asymmetric", scales=[1, 1, 2.0, 2], nearest_mode="floor"),
        "by an inexact scale": resize("linear", scales=[1, 1, 0.7, 1.5]),
        "by scales": resize("nearest", scales="scales"),
        "to sizes": resize("nearest", "align_corners", sizes="sizes", axes=[2, 3]),
        "antialias": resize("linear", sizes="sizes", axes=[2, 3], antialias=1, keep_aspect_ratio_policy="not_larger"),
    }
    first = {"x": X, "scales": reals(1, 1, 0.6, 3), "sizes": int64s(4, 4)}
    second = {"x": floats(2, 3, 10, 4), "scales": reals(1, 1, 2.5, 1), "sizes": int64s(16, 8)}
    assert_rows_agree(target, table, first, second, dynamic=True)


@pytest.mark.parametrize(("op", "opset"), [("Upsample", 7), ("Upsample", 9), ("Resize", 10)])
def test_the_first_opsets(target, op, opset):
    scales = [1.0, 1.0, 2.5, 1.3] if op == "Upsample" else [1.0, 1.0, 0.75, 0.6]
    operands, options = ([], {"scales": scales}) if opset == 7 else ([scales], {})
    table = {mode: node(op, "x", *operands, mode=mode, **options) for mode in ("nearest", "linear")}
    assert_rows_agree(target, table, {"x": X}, opset=opset)


def test_answers_that_other_engines_got_wrong(target):
    table = {mapping: resize("linear", mapping, sizes=[10, 10]) for mapping in MAPPINGS}
    table["tie"] = resize("nearest", x="row", sizes=[6], nearest_mode="round_prefer_ceil")
    table["bytes"] = resize("linear", "align_corners", x="pair", sizes=[4])
    feeds = {"x": reals([5, 1], [1, 5]), "row": np.arange(20), "pair": np.array([0, 254], np.uint8)}
    model = target.load(model_of(table, feeds))
    for found in (model.run(feeds), model.run(feeds)):
        assert found["tie"].tolist() == [1, 5, 8, 11, 15, 18]
        assert found["bytes"].tolist() == [0, 85, 169, 254]
        np.testing.assert_allclose(found["asymmetric"][0, :3], [5, 4.2, 3.4], atol=1e-5)
        np.testing.assert_allclose(found["align_corners"][0, :3], [5, 41 / 9, 37 / 9], atol=1e-5)
        np.testing.assert_allclose(found["half_pixel"][0, :4], [5, 5, 5, 4.2], atol=1e-5)


def test_a_short_scale_needs_no_measure():
    model = one_node("Resize", X, None, Constant([1, 1, 2, 0.75]), dynamic=True)
    assert not optimized(model, {"x0": X}).measures


@pytest.mark.parametrize(
    ("amounts", "message"),
    [
        ({}, "either scales or sizes"),
        ({"scales": [1.0] * 4, "sizes": [1] * 4}, "not both"),
        ({"scales": [1, 1, 0.0, 1]}, "positive"),
        ({"scales": [1, 1, 1e30, 1]}, "too long"),
        ({"sizes": [1, 2, -3, 4]}, "at least 0"),
        ({"sizes": [3, 4]}, "do not suit"),
        ({"sizes": [3, 4], "axes": [3, -1]}, "twice"),
    ],
)
def test_nonsense_is_an_error(amounts, message):
    with pytest.raises(ulna.ModelError, match=message):
        ulna.load(model_of({"y": resize("nearest", **amounts)}, {"x": X}), backends=["CpuRef"])


def test_a_bad_scale_at_run_time_is_an_error():
    model = ulna.load(one_node("Resize", X, None, reals(1, 1, 1, 1)), backends=["CpuRef"])
    with pytest.raises(ulna.InputError, match="positive"):
        model.run({"x0": X, "x2": reals(1, 1, np.nan, 1)})
