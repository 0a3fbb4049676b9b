import numpy as np
import pytest

import ulna
from tests.support.onnx import assert_same_bits
from ulna.ir import scalar
from ulna.ir.scalar import meaning
from ulna.ir.scalar.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, UINT8, UINT64, bfloat16

x, y, i = scalar.operand(0, FLOAT32), scalar.operand(1, FLOAT32), scalar.operand(0, INT32)


def test_equal_expressions_are_one_object():
    assert (x + y) * 2 is 2 * (x + y)
    assert scalar.literal(0.0, FLOAT32) is not scalar.literal(-0.0, FLOAT32)


def test_only_what_keeps_every_bit_is_simplified():
    assert (x * 1, x / 1, x - 0, i + 0) == (x, x, x, i)
    assert x + 0 is not x  # -0.0 + 0.0 is 0.0
    assert (x * 0).op == "mul"  # a NaN stays one
    assert (scalar.literal(2, INT32) * 3 + 1).value == 7


TYPES = [BOOL, INT8, UINT8, INT16, INT32, INT64, UINT64, FLOAT16, bfloat16(), FLOAT32, FLOAT64]


@pytest.mark.parametrize("source", TYPES, ids=str)
def test_a_pair_of_casts_is_merged_only_if_nothing_changes(source):
    reals = meaning.compute("cast", source, [np.array([0, 1, -1, 0.3, -2.7, 255, 300.5, 7e4, -3e9, 1e19, 1e-9])])
    integers = meaning.compute("cast", source, [np.array([2**24 + 1, 2**53 + 1, -(2**62) - 1, 257, 2049])])
    values = np.concatenate([reals, integers])
    for middle in TYPES:
        for last in TYPES:
            expr = scalar.cast(scalar.cast(scalar.operand(0, source), middle), last)
            stepwise = meaning.compute("cast", last, [meaning.compute("cast", middle, [values])])
            assert_same_bits(scalar.evaluate(expr, [values]), stepwise)


def test_halves_are_computed_in_float32():
    half = scalar.operand(0, FLOAT16)
    assert [(part.op, part.dtype) for part in scalar.walk(half + half)][2:] == [("add", FLOAT32), ("cast", FLOAT16)]


def test_types_are_checked():
    with pytest.raises(ulna.ModelError, match="float32 and int32"):
        x + i
    with pytest.raises(ulna.ModelError, match="must be bool"):
        scalar.select(x, x, y)
    for make in (lambda: x & y, lambda: scalar.call("exp", i), lambda: -scalar.operand(0, np.dtype(np.complex64))):
        with pytest.raises(ulna.UnsupportedError):
            make()


def test_substitution_is_simultaneous():
    assert scalar.substitute(x - y, [y, x]) is y - x


def test_a_deep_shared_expression_is_walked_once():
    expr = i
    for _ in range(3000):
        expr = expr + expr
    assert len(list(scalar.walk(expr))) == 3001
    assert scalar.evaluate(expr, [np.int32([1])]) == 0
