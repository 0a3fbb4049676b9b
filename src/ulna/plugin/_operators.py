"""Lowers a layer whose operator is the user's function.

A node is one tensor, so the call gives a scalar that holds the list of its results, and further nodes take each out.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ulna.errors import Error, UnsupportedError
from ulna.importers.custom import CustomLayer, Declared
from ulna.ir import dims, ops
from ulna.ir.dims import Dim
from ulna.ir.graph import Node, describe
from ulna.ir.scalar.dtypes import INT64, Array, DType, is_arithmetic
from ulna.ir.types import TensorType
from ulna.layers.builder import current_builder, emit, sizes_in
from ulna.plugin import Operator, Tensor
from ulna.plugin._border import blaming, fault_in, listed, read_only, tensor_of

_HOLDER = TensorType(np.dtype(object), ())
_HIGHEST_RANK = 64
"""NumPy's."""
_RULE = "ulna.plugin.Operator(function, results=...)"

_Expected: TypeAlias = tuple[DType, Sequence[Dim | None]]
"""A result's type and shape. A size that is None is measured once the function has returned."""


def lower(operator: Operator, layer: CustomLayer) -> list[Node]:
    name = describe(current_builder().sources)
    _require_signature(operator.function, layer, name)
    is_guess = operator.results is None and any(each.dtype is None or each.shape is None for each in layer.outputs)
    if operator.results is not None:
        expected, origin = _by_rule(operator.results, layer, name), "as its `results` said"
    else:
        expected = [_by_declaration(each, layer) for each in layer.outputs]
        origin = "like its first input where the file does not say" if is_guess else "as the file declares"
        origin += f"; {_RULE} can say otherwise"
    given = [each for each in layer.inputs if each is not None]
    call = _Call(operator.function, layer.attributes, [each is not None for each in layer.inputs], name, origin)
    # Sizes that are formulas come in as a last input, so that the results can be checked against them.
    wanted = [-1 if dim is None else dim for _, shape in expected for dim in shape]
    sizes = emit(ops.DimValue(tuple(wanted), (len(wanted),), INT64))
    function = functools.partial(call.run, [(dtype, len(shape)) for dtype, shape in expected])
    holder = emit(ops.Custom("call", _HOLDER, function=function), *given, sizes)
    return [_result(holder, position, *each, is_guess=is_guess) for position, each in enumerate(expected)]


def _require_signature(function: Callable[..., Any], layer: CustomLayer, name: str) -> None:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return  # native functions may have none
    try:
        signature.bind(*layer.inputs, **layer.attributes)
    except TypeError as error:
        given = f"{len(layer.inputs)} inputs and the attributes {list(layer.attributes)}"
        raise Error(f"the function for {name} must take {given}: {error}") from None


def _by_declaration(declared: Declared, layer: CustomLayer) -> _Expected:
    if declared.dtype is not None and declared.shape is not None:
        return declared.dtype, declared.shape
    first = next(filter(None, layer.inputs), None)
    if first is None:
        raise UnsupportedError(f"the file does not give its results' types and shapes; use {_RULE}")
    dtype = first.dtype if declared.dtype is None else declared.dtype
    return dtype, first.shape if declared.shape is None else declared.shape


def _by_rule(rule: Callable[..., Any], layer: CustomLayer, name: str) -> list[_Expected]:
    """Ask the user's rule for the results' types and shapes.

    A tensor that the rule hands back as it is keeps the formulas of its dynamic sizes.
    """
    inputs = [None if each is None else tensor_of(each.dtype, each.shape, each.array) for each in layer.inputs]
    shapes = {tensor: node.shape for tensor, node in zip(inputs, layer.inputs, strict=True) if node is not None}
    with blaming(f"`results` for {name}", Error):
        results = listed(rule(*inputs, **_fresh(layer.attributes)))
    if len(results) != len(layer.outputs) or not all(isinstance(each, Tensor) for each in results):
        raise Error(f"`results` for {name} must give {len(layer.outputs)} of ulna.plugin.Tensor, not {results}")
    for each in results:
        if not (is_arithmetic(each.dtype) or each.dtype in (np.complex64, np.complex128)):
            raise Error(f"`results` for {name} gave the type {each.dtype}, but a tensor holds numbers or booleans")
        if len(each.shape) > _HIGHEST_RANK or math.prod(filter(None, each.shape)) > dims.LARGEST_SIZE:
            raise Error(f"`results` for {name} gave the shape {list(each.shape)}, which no array can have")
    return [(each.dtype, shapes.get(each, each.shape)) for each in results]


def _result(holder: Node, position: int, dtype: DType, shape: Sequence[Dim | None], *, is_guess: bool) -> Node:
    """Take one result out of a call's list.

    A guessed shape is measured too. That has the function run, and checked, even if only the shape is read.
    """
    measured: Sequence[Dim] = [0] * len(shape)
    if is_guess or None in shape:
        shape_of = functools.partial(_shape_at, position)
        measured = sizes_in(
            emit(ops.CustomResult("shape", TensorType(INT64, (len(shape),)), function=shape_of), holder)
        )
    sizes = (
        dims.clamp(each, 0, dims.LARGEST_SIZE) if dim is None else dim
        for dim, each in zip(shape, measured, strict=True)
    )
    array_of = functools.partial(_array_at, position)
    return emit(ops.CustomResult("array", TensorType(dtype, tuple(sizes)), function=array_of), holder)


def _array_at(position: int, holder: Array) -> Array:
    array: Array = holder.item()[position]
    return array


def _shape_at(position: int, holder: Array) -> Array:
    return np.array(_array_at(position, holder).shape, INT64)


@dataclass(frozen=True)
class _Call:
    function: Callable[..., Any]
    attributes: dict[str, Any]
    is_given: Sequence[bool]
    name: str
    origin: str
    """Where the expected types and shapes came from."""

    def run(self, types_and_ranks: Sequence[tuple[DType, int]], *arrays: Array) -> Array:
        given, sizes = iter(arrays), (None if size < 0 else size for size in arrays[-1].tolist())
        inputs = [read_only(next(given)) if is_given else None for is_given in self.is_given]
        expected = [Tensor(dtype, tuple(next(sizes) for _ in range(rank))) for dtype, rank in types_and_ranks]
        with blaming(f"the function for {self.name}", Error):
            results = listed(self.function(*inputs, **_fresh(self.attributes)))
        if fault := fault_in(results, expected):
            raise Error(f"the function for {self.name} {fault}, {self.origin}")
        holder = np.empty((), object)
        holder[()] = [np.array(each) for each in results]  # copies, since the next call may write the same buffer
        return holder


def _fresh(value: Any) -> Any:
    """Copy attributes, so that one call cannot change them for the next."""
    if isinstance(value, dict):
        return {name: _fresh(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_fresh(each) for each in value]
    return read_only(value) if isinstance(value, np.ndarray) else value
