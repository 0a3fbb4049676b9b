from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from ulna.compiled.serialization import NotPlainError, deserialize, serialize
from ulna.ir import dims, ops, scalar
from ulna.ir.checks import IndexCheck
from ulna.ir.graph import Declaration, Source
from ulna.ir.scalar.dtypes import FLOAT32, INT32
from ulna.ir.types import Quantization, TensorType


def round_trip(value):
    return deserialize(memoryview(b"".join(serialize(value))))


@pytest.mark.parametrize(
    "value",
    [
        (None, True, 2**70, -0.0, float("inf"), "a\ud800:", b"\0\xff", b""),
        [[], [0], ["tuple"], {}, {(1, 2): frozenset([3])}],
        TensorType(FLOAT32, (2, 3), Quantization((0.1, 0.2), (0, 1), axis=0)),
        Declaration("x", ("n", None), np.dtype(ml_dtypes.bfloat16)),
        ops.Map(scalar.call("exp", scalar.operand(0, FLOAT32)) * 0.1),
    ],
    ids=["scalars", "containers", "dataclasses", "named tuple", "expression"],
)
def test_plain_data_comes_back_equal(value):
    assert (round_trip(value), repr(round_trip(value))) == (value, repr(value))


@pytest.mark.parametrize(
    "array",
    [np.array(True), np.zeros((0, 3)), np.arange(6).reshape(2, 3).T, np.broadcast_to(np.int8(3), (2, 2)), np.int32(7)],
    ids=["scalar", "empty", "transposed", "broadcast", "number"],
)
def test_an_array_keeps_its_type_shape_and_elements(array):
    np.testing.assert_array_equal(round_trip(array), array, strict=True)
    assert type(round_trip(array)) is type(array)


def test_arrays_come_back_as_aligned_views():
    content = np.frombuffer(b"".join(serialize([np.arange(3, dtype=np.int8), np.arange(5.0)])), np.uint8)
    for array in deserialize(content.data):
        assert np.shares_memory(array, content)
        assert (array.ctypes.data - content.ctypes.data) % 128 == 0


def test_what_was_one_object_still_is():
    check, twin = (IndexCheck(frozenset([Source(0, "pick", "Gather")]), 5, INT32) for _ in range(2))
    first, second, third = round_trip((check, twin, check))
    assert first is third is not second


def test_a_formula_keeps_its_meaning_and_the_order_of_its_terms():
    rows, columns = dims.Symbol("rows"), dims.Symbol("columns")
    formula = dims.maximum(columns.dim // 3, rows.dim) + columns.dim * rows.dim
    columns, rows, restored = round_trip((columns, rows, formula))
    assert (repr(restored), dims.Sizes({rows: 2, columns: 9})(restored)) == (repr(formula), 21)
    assert restored - rows.dim * columns.dim == dims.maximum(rows.dim, columns.dim // 3)


def test_a_formula_may_be_nested_to_any_depth():
    length = dims.Symbol("length")
    size = length.dim
    for _ in range(3000):
        size = dims.maximum(size - 1, 0)
    length, size = round_trip((length, size))
    assert dims.Sizes({length: 3005})(size) == 5


@pytest.mark.parametrize("value", [Fraction(1, 2), len, np.array([None]), dims.Sizes({})], ids=type)
def test_nothing_else_is_stored(value):
    with pytest.raises(NotPlainError):
        serialize((1, value))


@pytest.mark.parametrize("name", [b"fractions:Fraction", b"ulna.ir.dims:Sizes"])
def test_nothing_else_is_built(name):
    table = b'[["%s",1]]' % name
    with pytest.raises(NotPlainError):
        deserialize(memoryview(len(table).to_bytes(8, "little") + table))


@pytest.mark.parametrize("count", [498, 499, 500, 501, 1500])
def test_a_long_table_keeps_what_its_rows_share(count):
    sources = [Source(i, "name", "op") for i in range(count)]
    found, again = round_trip((sources, sources[::-1]))
    assert found == sources
    assert all(a is b for a, b in zip(found, again[::-1], strict=True))
