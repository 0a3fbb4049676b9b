"""Names a choice by its structure, so that equal layers of any model, in any process, share their best schedule."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Mapping

from ulna.backends.gpu_acc.templates.schedules import Choice, Schedule, likeliest
from ulna.compiler.fusion.affine import Affine
from ulna.compiler.fusion.kernels import Buffer
from ulna.ir import dims, scalar
from ulna.ir.dims import Formula, Sizes, Symbol
from ulna.ir.scalar import Expr

_ALIGNMENT = 16
"""An offset matters only for which vector loads it allows."""

_PROBES = ((1, 1), (64, 32), (1009, 2310))
"""A first symbol's value, and the step to the next one's. A formula's text has names, so its values stand for it."""


class Structure:
    """A choice's key.

    It covers shapes, strides, types, operations and which operands are constant; no name, and no weight's value.
    """

    def __init__(self, choice: Choice) -> None:
        self.symbols: dict[Symbol, int] = {}
        """Numbered in the order in which they appear."""
        self._buffers: dict[Buffer, int] = {}
        self.key = hashlib.sha256(repr(self._form(choice.kernels)).encode()).hexdigest()[:32]

    def _form(self, part: object) -> object:
        match part:
            case tuple():
                return [self._form(each) for each in part]
            case Formula():
                return self._values_of(part)
            case Expr():
                numbers = {each: number for number, each in enumerate(scalar.walk(part))}
                return [
                    (each.op, str(each.dtype), [numbers[arg] for arg in each.args], self._data_of(each))
                    for each in numbers
                ]
            case Buffer():
                number = self._buffers.setdefault(part, len(self._buffers))
                return number, str(part.dtype), self._form(part.size), part.array is not None
            case Affine():
                offset = part.offset if isinstance(part.offset, Formula) else part.offset % _ALIGNMENT
                return self._form((offset, part.strides, part.inner))
        if not dataclasses.is_dataclass(part):
            return str(part)
        fields = {each.name: getattr(part, each.name) for each in dataclasses.fields(part) if each.name != "sources"}
        if "zero_point" in fields:
            fields["zero_point"] = fields["zero_point"] != 0
        return type(part).__name__, self._form(tuple(fields.values()))

    def _data_of(self, expr: Expr) -> object:
        """Return the key's part for an expression's data.

        Literals and zero points come from the weights, so have none.
        """
        return None if expr.op in ("literal", "quantize") else self._form(expr.data)

    def _values_of(self, formula: Formula) -> tuple[int, ...]:
        for symbol in sorted(dims.symbols_of(formula)):
            self.symbols.setdefault(symbol, len(self.symbols))
        probes = ({symbol: first + step * i for symbol, i in self.symbols.items()} for first, step in _PROBES)
        return tuple(Sizes(values)(formula) for values in probes)


def tuned_or_likeliest(tuned: Mapping[str, str], choice: Choice) -> Schedule | None:
    """Return the schedule that tuning found best if it is still on offer, or else the likeliest."""
    name = tuned.get(Structure(choice).key) if tuned else None
    if name is None:
        return likeliest(choice)
    return next((each for each in choice.schedules if repr(each) == name), likeliest(choice))
