"""The kernel of `ops.Attention`, whose softmax is taken as the keys go by, so that no scores are stored."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ulna.compiler.fusion.kernels import Buffer, Kernel, View, moved_loads, parts_of
from ulna.ir import dims
from ulna.ir.dims import Dim, Shape
from ulna.ir.scalar import Expr


@dataclass(frozen=True, kw_only=True)
class AttentionKernel(Kernel):
    """Its expressions are over `[batch, heads, queries, keys]`. `expr` gives a score, from a `product` that is the dot.

    The last axis of each view is contiguous.
    """

    queries: View
    keys: View
    values: View
    first: Expr
    stop: Expr
    sink: Expr
    drops_nan: bool

    is_opaque = True

    @property
    def space(self) -> Shape:
        return *self.queries.shape[:3], self.keys.shape[2]

    @property
    def reads(self) -> list[Buffer]:
        loads = (part for each in (self.expr, self.first, self.stop, self.sink) for part in parts_of(each, "load"))
        return list(dict.fromkeys([*(view.buffer for view in self._views), *(part.data for part in loads)]))

    @property
    def operations(self) -> Dim:
        """The arithmetic of its products, as if every query saw every key."""
        return 2 * dims.product(self.space) * (self.keys.shape[3] + self.values.shape[3])

    @property
    def overhead(self) -> Dim:
        return 0

    @property
    def bytes(self) -> Dim:
        return sum(dims.product(view.shape) * view.buffer.dtype.itemsize for view in (*self._views, self.target))

    @property
    def product_type(self) -> str | None:
        return "float32"

    def moved(self, buffers: Mapping[Buffer, Buffer]) -> AttentionKernel:
        parts: dict[str, Any] = {
            name: each.moved(buffers) for name, each in vars(self).items() if isinstance(each, View)
        }
        parts |= {name: moved_loads(each, buffers) for name, each in vars(self).items() if isinstance(each, Expr)}
        return replace(self, **parts)

    @property
    def _views(self) -> tuple[View, ...]:
        return self.queries, self.keys, self.values
