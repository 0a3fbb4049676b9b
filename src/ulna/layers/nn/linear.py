"""Matrix products and convolutions."""

from __future__ import annotations

from ulna.errors import ModelError, UnsupportedError
from ulna.ir import dims, ops
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import is_float, is_integer
from ulna.layers.builder import emit, require_equal
from ulna.layers.tensor.elementwise import add, cast, widened
from ulna.layers.tensor.movement import broadcast_to, expand_dims, reshape, squeeze, with_common_batch


def _check_types(x: Node, weights: Node) -> None:
    if x.dtype != weights.dtype:
        raise ModelError(f"{x.dtype} cannot be multiplied by {weights.dtype}")
    if not (is_float(x.dtype) or (is_integer(x.dtype) and x.dtype.itemsize >= 4)):
        raise UnsupportedError(f"products of unquantized {x.dtype} are not supported")


def matmul(a: Node, b: Node) -> Node:
    """Multiply matrices as `numpy.matmul` does."""
    _check_types(a, b)
    if 0 in (a.rank, b.rank):
        raise ModelError("a matrix product needs operands of rank 1 or more")
    if a.rank == 1:
        return squeeze(matmul(expand_dims(a, [0]), b), [-2 if b.rank > 1 else -1])
    if b.rank == 1:
        return squeeze(matmul(a, expand_dims(b, [1])), [-1])
    require_equal(a.shape[-1], b.shape[-2], "rows of {} elements cannot be multiplied by columns of {}")
    return cast(emit(ops.MatMul(), *with_common_batch(widened(a), widened(b))), a.dtype)


def conv(x: Node, weights: Node, bias: Node | None, window: ops.Window, groups: int = 1) -> Node:
    """Convolves `[batch, spatial..., channels]` with `[window..., channels / groups, outputs]`."""
    _check_types(x, weights)
    if weights.shape[:-2] != window.size:
        raise ModelError(f"weights {weights.type} do not suit a window of size {list(window.size)}")
    depth, outputs = weights.shape[-2:]
    if not (isinstance(depth, int) and isinstance(outputs, int)):
        raise UnsupportedError("the weights of a convolution must have a constant shape")
    if groups < 1 or outputs % groups:
        raise ModelError(f"{outputs} outputs do not fall into {groups} groups")
    require_equal(x.shape[-1], depth * groups, "the input has {} channels, but the weights are for {}")
    x = reshape(x, (*x.shape[:-1], depth * groups))
    if depth == 1 < groups < outputs:
        # With each channel repeated, a depthwise layer has one output for each input.
        repeated = broadcast_to(expand_dims(x, [-1]), (*x.shape, outputs // groups))
        x, groups = reshape(repeated, (*x.shape[:-1], outputs)), outputs
    result = emit(ops.Conv(window, groups), widened(x), widened(weights))
    if bias is not None:
        require_equal(dims.product(bias.shape), outputs, "a bias of {} elements does not suit {} outputs")
        result = add(result, widened(reshape(bias, [outputs])))
    return cast(result, x.dtype)
