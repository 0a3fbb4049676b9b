"""Reads FlexBuffers, the schemaless format in which custom operators keep their options."""

from __future__ import annotations

import struct
from typing import Any

from ulna.errors import ModelError

_NULL, _INT, _UINT, _FLOAT, _KEY, _STRING, _MAP, _VECTOR, _BLOB, _BOOL = 0, 1, 2, 3, 4, 5, 9, 10, 25, 26
_INDIRECT = {6: _INT, 7: _UINT, 8: _FLOAT}
_TYPED_VECTORS = {11: _INT, 12: _UINT, 13: _FLOAT, 14: _KEY, 15: _KEY, 36: _BOOL}
"""The type of the elements, by that of the vector. Strings in one have lengths of no known width, so count as keys."""

_FIXED_VECTORS = {16 + i: ((_INT, _UINT, _FLOAT)[i % 3], 2 + i // 3) for i in range(9)}
"""The type and the number of the elements."""

_DEEPEST = 32


def read_map(content: bytes) -> dict[str, Any]:
    """Decode a map of numbers, booleans, strings, bytes, None, lists and maps.

    A buffer ends with its root, its type and width.
    """
    if len(content) < 3 or content[-2] >> 2 != _MAP or content[-1] not in (1, 2, 4, 8):
        raise ModelError("the custom options are not a FlexBuffer map")
    options: dict[str, Any] = _Reader(content).value(len(content) - 2 - content[-1], content[-1], content[-2], 0)
    return options


class _Reader:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self._values_left = len(content)
        """Each takes a byte at least, so a buffer that seems to hold more refers to itself."""

    def value(self, position: int, width: int, packed: int, depth: int) -> Any:
        """Decode one value.

        A packed type is a type's number, and then two bits for the width of whatever the value points to.
        """
        self._values_left -= 1
        if self._values_left < 0 or depth > _DEEPEST:
            raise ModelError("the custom options are damaged: they contain themselves")
        kind = packed >> 2
        if kind in (_NULL, _INT, _UINT, _FLOAT, _BOOL):
            return self._scalar(position, width, kind)
        start, width = self._follow(position, width), 1 << (packed & 3)
        if kind in _INDIRECT:
            return self._scalar(start, width, _INDIRECT[kind])
        if kind == _KEY:
            return self._bytes(start, self._content.find(0, start) - start).decode(errors="replace")
        if kind in _FIXED_VECTORS:
            return self._typed(start, width, *_FIXED_VECTORS[kind], depth)
        count = self._unsigned(start - width, width)
        if kind in (_STRING, _BLOB):
            data = self._bytes(start, count)
            return data if kind == _BLOB else data.decode(errors="replace")
        if kind in _TYPED_VECTORS:
            return self._typed(start, width, _TYPED_VECTORS[kind], count, depth)
        if kind not in (_MAP, _VECTOR):
            raise ModelError(f"the custom options are damaged: FlexBuffers have no type {kind}")
        types = self._bytes(start + count * width, count)
        values = [self.value(start + i * width, width, each, depth + 1) for i, each in enumerate(types)]
        if kind == _VECTOR:
            return values
        keys, key_width = self._follow(start - 3 * width, width), self._unsigned(start - 2 * width, width)
        return dict(zip(self._typed(keys, key_width, _KEY, count, depth), values, strict=True))

    def _typed(self, start: int, width: int, kind: int, count: int, depth: int) -> list[Any]:
        return [self.value(start + i * width, width, kind << 2, depth) for i in range(count)]

    def _scalar(self, position: int, width: int, kind: int) -> float | None:
        data = self._bytes(position, width)
        if kind == _FLOAT:
            if width < 4:
                raise ModelError(f"the custom options are damaged: they have a float of {width} bytes")
            return float(struct.unpack("<f" if width == 4 else "<d", data)[0])
        number = int.from_bytes(data, "little", signed=kind == _INT)
        return None if kind == _NULL else bool(number) if kind == _BOOL else number

    def _bytes(self, start: int, size: int) -> bytes:
        if not 0 <= start <= start + size <= len(self._content):
            raise ModelError(f"the custom options are damaged: they refer to {size} bytes at {start}")
        return self._content[start : start + size]

    def _unsigned(self, position: int, width: int) -> int:
        return int.from_bytes(self._bytes(position, width), "little")

    def _follow(self, position: int, width: int) -> int:
        """Follow an offset, which points backwards."""
        return position - self._unsigned(position, width)
