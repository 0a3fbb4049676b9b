"""The options of custom operators, as the format's own library writes them."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import ulna
from ulna.importers.tflite.flexbuffer import read_map

OPTIONS = {"count": -3, "flag": True, "name": "SAME", "sizes": [1, 300, -2], "empty": []}


@pytest.mark.parametrize("more", [{}, {"large": 70000, "ratio": 0.5}, {"precise": 0.1, "long": "x" * 300}])
def test_a_map_of_any_width_is_read(more):
    assert read_map(bytes(flexbuffers.Dumps(OPTIONS | more))) == OPTIONS | more


def test_typed_vectors_are_read():
    builder = flexbuffers.Builder()
    with builder.Map():
        builder.TypedVectorFromElements("integers", [1, -200, 3])
        builder.TypedVectorFromElements("floats", [0.5, 2.0])
    assert read_map(bytes(builder.Finish())) == {"integers": [1, -200, 3], "floats": [0.5, 2]}


def test_damage_is_read_or_reported():
    content, failures = flexbuffers.Dumps(OPTIONS), 0
    for position, byte in np.ndindex(len(content), 6):
        damaged = bytearray(content)
        damaged[position] = 51 * byte
        try:
            read_map(bytes(damaged))
        except (ulna.ModelError, ulna.UnsupportedError):
            failures += 1
    assert failures > 10


def test_fixed_vectors_indirect_numbers_and_keys_are_read():
    builder = flexbuffers.Builder()
    with builder.Map():
        builder.FixedTypedVectorFromElements("fixed", [0.5, 2.0, 3.0])
        builder.IndirectInt("indirect", -70000)
        builder.TypedVectorFromElements("keys", [b"a", b"bc"], flexbuffers.Type.KEY)
    assert read_map(bytes(builder.Finish())) == {"fixed": [0.5, 2, 3], "indirect": -70000, "keys": ["a", "bc"]}
