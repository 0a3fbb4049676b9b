"""Indices and addresses as sums of registers, so that the IR builder can tell which parts of one a loop changes."""

from __future__ import annotations

from typing import TypeAlias

Terms: TypeAlias = tuple[tuple[str, int], ...]
"""Registers by name, each with its factor. An address has its pointer first, and counts in bytes."""

Linear: TypeAlias = tuple[int, Terms]
"""A constant plus terms. There is one for each index, and a plain tuple is the quickest to make."""


def linear(text: str) -> Linear:
    """Read a register or a number, as LLVM spells it."""
    return (0, ((text, 1),)) if text[0] == "%" else (int(text), ())


def plus(left: Linear, right: Linear, factor: int) -> Linear:
    """Return `left + right * factor`."""
    constant = left[0] + right[0] * factor
    if not right[1]:
        return constant, left[1]
    terms = dict(left[1])
    for name, each in right[1]:
        terms[name] = terms.get(name, 0) + each * factor
    return constant, tuple([term for term in terms.items() if term[1]] if 0 in terms.values() else terms.items())


def combined(op: str, left: Linear, right: Linear) -> Linear | None:
    """Apply an instruction to two sums, or return None if its result is no such sum."""
    if op == "add nsw":
        return plus(left, right, 1)
    if op == "mul nsw":
        return None if right[1] else plus((0, ()), left, right[0])
    return plus(left, right, -1) if op == "sub nsw" else None
