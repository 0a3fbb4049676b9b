"""Tells which kernels would have the same code before any is written, so that a repeated layer is written once."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable

from ulna.backends.cpu_acc.codegen.arithmetic import is_finite
from ulna.compiler.fusion.kernels import Buffer, Kernel, Order, Product, View
from ulna.ir import scalar
from ulna.ir.checks import IndexCheck
from ulna.ir.scalar import Expr


class Structure:
    """Kernels, and whatever else decides their code, with a number in place of each address.

    Of a constant's elements, `key` knows only what `arithmetic` asks. A template that looks at them adds its choices.
    """

    def __init__(self, *parts: Hashable) -> None:
        self.addresses: dict[Buffer | IndexCheck, int] = {}
        self.key = self._of(parts)

    def _of(self, part: Hashable) -> Hashable:
        match part:
            case Buffer():
                return self._number(part), part.dtype, part.size, part.array is None
            case IndexCheck():
                return self._number(part)
            case Expr():
                return self._of_expression(part)
            case tuple():
                return tuple(map(self._of, part))
            case View() | Product() | Order() | Kernel():
                names = (field.name for field in dataclasses.fields(part) if field.name != "sources")
                return type(part).__name__, self._of(tuple(getattr(part, name) for name in names))
        return part

    def _number(self, address: Buffer | IndexCheck) -> int:
        return self.addresses.setdefault(address, len(self.addresses))

    def _of_expression(self, root: Expr) -> Hashable:
        numbers = {part: number for number, part in enumerate(scalar.walk(root))}
        rows = [(part.op, part.dtype, self._of(part.data), *map(numbers.get, part.args)) for part in numbers]
        quantizes = any(part.op == "quantize" for part in numbers)
        return *rows, *(is_finite(part) for part in numbers if quantizes and part.op == "load")
