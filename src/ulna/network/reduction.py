"""Layers that combine the elements along some axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from ulna.errors import ModelError
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import INT32, INT64
from ulna.ir.types import Quantization
from ulna.layers.tensor import reduction
from ulna.network.arguments import ElementType, Operand, element_type
from ulna.network.operands import Operands
from ulna.network.recorder import layer
from ulna.network.tensor import Tensor, Value

_REDUCTIONS: dict[str, Callable[..., Node]] = {
    "sum": partial(reduction.reduce, "add"),
    "prod": partial(reduction.reduce, "mul"),
    "max": partial(reduction.reduce, "max"),
    "min": partial(reduction.reduce, "min"),
    "mean": reduction.mean,
}


class Reduction(Operands):
    """Reductions"""

    @layer
    def reduce(
        self,
        x: Operand,
        operation: Literal["sum", "prod", "max", "min", "mean"],
        axes: int | Sequence[int] | None = None,
        *,
        keep_dims: bool = False,
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Combines the elements along `axes`, by default all of them. With `keep_dims` those stay, with size 1."""
        finish = self._compute if operation in ("sum", "prod") else self._move
        return finish(lambda y: _REDUCTIONS[operation](y, _axes(y, axes), keep_axes=keep_dims), [x], quantization)

    @layer
    def mean(
        self,
        x: Operand,
        axes: int | Sequence[int] | None = None,
        *,
        keep_dims: bool = False,
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """`reduce` by `"mean"`. A mean of plain integers rounds towards zero."""
        return self._move(lambda y: reduction.mean(y, _axes(y, axes), keep_axes=keep_dims), [x], quantization)

    @layer
    def arg_min_max(
        self,
        x: Operand,
        function: Literal["min", "max"],
        *,
        axis: int = -1,
        dtype: ElementType = "int32",
        name: str | None = None,
    ) -> Tensor:
        """The first place along `axis`, which is dropped, of the least or the greatest element: int32 or int64."""
        if element_type(dtype) not in (INT32, INT64):
            raise ModelError(f"the result must be int32 or int64, not {element_type(dtype)}")
        places = reduction.arg_reduce(function, self._value(x).real(), axis, element_type(dtype), keep_axis=False)
        return self._give(Value(places))


def _axes(x: Node, axes: int | Sequence[int] | None) -> Sequence[int]:
    if axes == ():
        # To Arm NN an empty list means every axis, and to NumPy none.
        raise ModelError("axes cannot be empty; None stands for all of them")
    return range(x.rank) if axes is None else [axes] if isinstance(axes, int) else axes
