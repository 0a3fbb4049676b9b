"""Addresses are regrouped round loops, which must not change where they point."""

import ctypes
import itertools

import numpy as np
import pytest

from ulna.backends.cpu_acc.target.isa import ISAS
from ulna.native.ir_builder import Function
from ulna.native.jit import Library, object_code

SIZE = 7
PLACES = {
    "rows and columns": lambda row, column, size: row * 40 + column * 3 + 5,
    "backwards": lambda row, column, size: 200 - row * 9 - column,
    "a dynamic stride": lambda row, column, size: (row + 1) * size + column,
    "terms that cancel": lambda row, column, size: (row + column + size) * 2 - column - row * 2,
    "a quotient": lambda row, column, size: (row * 5 + column) // 2 + row + size,
    "nothing that moves": lambda row, column, size: row * 3 + size,
}


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_an_address_in_nested_loops_is_the_sum_as_written(place):
    code = Function(["ptr", "i64"])
    array, size = code.parameters
    with code.loop(0, 3) as row:
        line = code.offset(array, "i16", row * 4)
        with code.loop(0, size) as column:
            for _ in code.either(code.compare("slt", column, 2)):
                code.store(row * 100 + column, line, place(row, column, size))
    found, expected = np.zeros((2, 256), np.int64)
    library = Library(object_code([code], ISAS["portable"]))
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library.addresses[0])(found.ctypes.data, SIZE)
    for row, column in itertools.product(range(3), range(SIZE)):
        expected[row + place(row, column, SIZE)] = row * 100 + column
    assert found.tolist() == expected.tolist()


def test_addresses_a_constant_apart_share_one_base():
    code = Function(["ptr"])
    with code.loop(0, 3) as row, code.loop(0, 9) as column:
        for down in range(4):
            code.store(column, code.parameters[0], (row + down) * 16 + column)
    assert code.text().count("@llvm.strip.invariant.group") == 1
