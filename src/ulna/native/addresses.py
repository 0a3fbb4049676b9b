"""Indices and addresses as sums of registers, so that the IR builder can tell which parts of one a loop changes."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

Terms: TypeAlias = tuple[tuple[str, int], ...]
"""Registers by name, each with its factor. An address has its pointer first, and counts in bytes."""


class Linear(NamedTuple):
    constant: int
    terms: Terms = ()

    @staticmethod
    def of(text: str) -> Linear:
        """A register or a number, as LLVM spells it."""
        return Linear(0, ((text, 1),)) if text.startswith("%") else Linear(int(text))

    def plus(self, other: Linear, factor: int) -> Linear:
        constant = self.constant + other.constant * factor
        if not other.terms:
            return Linear(constant, self.terms)
        terms = dict(self.terms)
        for name, each in other.terms:
            terms[name] = terms.get(name, 0) + each * factor
        return Linear(constant, tuple([term for term in terms.items() if term[1]]))

    def combined(self, op: str, other: Linear) -> Linear | None:
        """Apply an instruction to two sums, or return None if its result is no such sum."""
        if op in ("add nsw", "sub nsw"):
            return self.plus(other, 1 if op == "add nsw" else -1)
        return Linear(0).plus(self, other.constant) if op == "mul nsw" and not other.terms else None
