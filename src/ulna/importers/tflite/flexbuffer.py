"""Reads FlexBuffers, the schemaless format in which custom operators keep their options.

Only what options use is read: one map, of numbers, strings and flat lists of numbers.
"""

from __future__ import annotations

import struct
from typing import TypeAlias

from ulna.errors import ModelError, UnsupportedError

Value: TypeAlias = float | str | list[float]

_INT, _UINT, _FLOAT, _STRING, _MAP, _VECTOR, _BOOL = 1, 2, 3, 5, 9, 10, 26
_TYPED_VECTORS = {11: _INT, 12: _UINT, 13: _FLOAT, 36: _BOOL}
"""The type of the elements, by that of the vector."""


def read_map(content: bytes) -> dict[str, Value]:
    """A buffer ends with its root, the root's type and the root's width. A map's header lies before its values."""
    if len(content) < 3 or content[-2] >> 2 != _MAP:
        raise ModelError("the custom options are not a FlexBuffer map")
    start, width = _follow(content, len(content) - 2 - content[-1], content[-1]), _width(content[-2])
    keys, key_width = _follow(content, start - 3 * width, width), _unsigned(content, start - 2 * width, width)
    return {
        _key(content, _follow(content, keys + i * key_width, key_width)): _value(content, position, width, packed)
        for i, (position, packed) in enumerate(_slots(content, start, width))
    }


def _bytes(content: bytes, start: int, size: int) -> bytes:
    if not 0 <= start <= start + size <= len(content):
        raise ModelError(f"the custom options are damaged: they refer to {size} bytes at {start}")
    return content[start : start + size]


def _unsigned(content: bytes, position: int, width: int) -> int:
    return int.from_bytes(_bytes(content, position, width), "little")


def _follow(content: bytes, position: int, width: int) -> int:
    """Offsets point backwards."""
    return position - _unsigned(content, position, width)


def _width(packed: int) -> int:
    """A packed type is a type's number, and then two bits for the width of whatever the value points to."""
    return 1 << (packed & 3)


def _key(content: bytes, start: int) -> str:
    return _bytes(content, start, content.find(0, start) - start).decode(errors="replace")


def _slots(content: bytes, start: int, width: int) -> list[tuple[int, int]]:
    """The position and packed type of each element of a map or an untyped vector."""
    count = _unsigned(content, start - width, width)
    return [(start + i * width, packed) for i, packed in enumerate(_bytes(content, start + count * width, count))]


def _value(content: bytes, position: int, width: int, packed: int) -> Value:
    kind = packed >> 2
    if kind not in (_STRING, _VECTOR, *_TYPED_VECTORS):
        return _number(content, position, width, kind)
    start, width = _follow(content, position, width), _width(packed)
    count = _unsigned(content, start - width, width)
    if kind == _STRING:
        return _bytes(content, start, count).decode(errors="replace")
    if kind == _VECTOR:
        return [_number(content, place, width, each >> 2) for place, each in _slots(content, start, width)]
    return [_number(content, start + i * width, width, _TYPED_VECTORS[kind]) for i in range(count)]


def _number(content: bytes, position: int, width: int, kind: int) -> float:
    data = _bytes(content, position, width)
    if kind == _FLOAT and width >= 4:
        return float(struct.unpack("<f" if width == 4 else "<d", data)[0])
    if kind not in (_INT, _UINT, _BOOL):
        raise UnsupportedError(f"a custom option of FlexBuffer type {kind} is not supported")
    return int.from_bytes(data, "little", signed=kind == _INT)
