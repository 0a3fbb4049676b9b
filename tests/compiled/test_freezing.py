import pickle
from fractions import Fraction

import numpy as np
import pytest

from ulna.ir import dims
from ulna.runtime import freezing
from ulna.runtime.freezing import freeze, thaw


def round_trip(thing):
    return thaw(memoryview(b"".join(freeze(thing))))


@pytest.mark.parametrize(
    "array",
    [np.array(True), np.zeros((0, 3)), np.arange(6).reshape(2, 3).T, np.broadcast_to(np.int8(3), (2, 2)), np.int32(7)],
    ids=["scalar", "empty", "transposed", "broadcast", "number"],
)
def test_an_array_keeps_its_type_shape_and_elements(array):
    np.testing.assert_array_equal(round_trip(array), array, strict=True)


def test_arrays_come_back_as_aligned_views():
    content = np.frombuffer(b"".join(freeze([np.arange(3, dtype=np.int8), np.arange(5.0)])), np.uint8)
    for array in thaw(content.data):
        assert np.shares_memory(array, content)
        assert (array.ctypes.data - content.ctypes.data) % 128 == 0


def test_a_formula_keeps_its_meaning_and_the_order_of_its_terms():
    rows, columns = dims.Symbol("rows"), dims.Symbol("columns")
    formula = dims.maximum(columns.dim // 3, rows.dim) + columns.dim * rows.dim
    columns, rows, thawed = round_trip((columns, rows, formula))
    assert (repr(thawed), dims.Sizes({rows: 2, columns: 9})(thawed)) == (repr(formula), 21)


def test_other_classes_are_neither_frozen_nor_thawed(monkeypatch):
    with pytest.raises(pickle.PickleError, match="Fraction"):
        freeze(Fraction(1, 2))
    with monkeypatch.context() as patch:
        patch.setitem(freezing._ALLOWED, "fractions", {"Fraction"})
        content = b"".join(freeze(Fraction(1, 2)))
    with pytest.raises(pickle.PickleError, match="Fraction"):
        thaw(memoryview(content))
