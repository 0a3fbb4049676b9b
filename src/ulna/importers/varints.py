"""Protobuf's integers of varying length."""

from __future__ import annotations


def varint(content: bytes, position: int) -> tuple[int, int]:
    """Read a number, and return it with the position after it. That is past the end if the number is cut."""
    value = 0
    for i, byte in enumerate(content[position : position + 10].ljust(11, b"\0")):
        value |= (byte & 0x7F) << 7 * i
        if byte < 0x80:
            break
    return value, position + i + 1
