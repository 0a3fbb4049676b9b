"""Ways of looking at a kernel's product that the templates of every backend need."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ulna.compiler.fusion.kernels import Kernel, Product, View, as_view
from ulna.ir import ops, scalar
from ulna.ir.dims import Shape
from ulna.ir.scalar.dtypes import FLOAT32, Array
from ulna.layers.nn.weights import has_exact_output, is_ordinary

_EXACT_BITS = 8
"""Few enough to leave out trained weights that were stored as float16."""


def is_depthwise(product: Product) -> bool:
    """Whether it is a two-dimensional convolution that keeps each channel to itself."""
    return isinstance(product.op, ops.Conv) and product.right.shape[2:] == (1, product.op.groups)


def is_pointwise(product: Product) -> bool:
    """Whether each row of the result comes from the same row of the left operand, and from nothing else."""
    if not isinstance(product.op, ops.Conv):
        return True
    window = product.op.window
    is_plain = set(window.size + window.strides) == {1} and set(window.before) == {0}
    return is_plain and window.output == product.left.shape[1:-1]


def as_matrices(product: Product, shape: Shape) -> tuple[View, Shape]:
    """The right operand as `[batch..., depth, columns]`, and the axes of the result that number the rows."""
    right = product.right
    if isinstance(product.op, ops.Conv):
        split = (product.depth, product.op.groups, right.shape[-1] // product.op.groups)
        address = right.address.reshaped(right.shape, split)
        assert address is not None
        return View(right.buffer, (split[1], split[0], split[2]), address.transposed([1, 0, 2])), shape[:-1]
    # Trailing batch axes that share one right operand are just more rows.
    batch_rank = max((axis + 1 for axis, stride in enumerate(right.address.strides[:-2]) if stride != 0), default=0)
    strides = right.address.strides[:batch_rank] + right.address.strides[-2:]
    matrices = View(right.buffer, shape[:batch_rank] + right.shape[-2:], replace(right.address, strides=strides))
    return matrices, shape[batch_rank:-1]


def split_bias(kernel: Kernel) -> tuple[Kernel, Array | None]:
    """Takes out of the expression a constant that is first added to each column, so that the sums can start from it."""
    users = [part for part in scalar.walk(kernel.expr) if any(arg.op == "product" for arg in part.args)]
    columns = kernel.shape[-1]
    if len(users) != 1 or users[0].op != "add" or not isinstance(columns, int):
        return kernel, None
    product, addend = sorted(users[0].args, key=lambda arg: arg.op != "product")
    view = as_view(addend, kernel.shape)
    bias: Array | None = None
    if addend.op == "literal":
        bias = np.full(columns, addend.value)
    elif view is not None and set(view.address.strides[:-1]) <= {0}:
        bias = replace(view, shape=(columns,), address=replace(view.address, strides=view.address.strides[-1:])).array
    if bias is None or (bias.dtype == FLOAT32 and not _may_come_first(bias, kernel.product)):
        return kernel, None
    return replace(kernel, expr=scalar.transform(kernel.expr, lambda part: product if part is users[0] else None)), bias


def _may_come_first(bias: Array, product: Product | None) -> bool:
    """Whether sums that start from a float bias are as accurate. It would round exact ones, and a large one any."""
    weights = product.right.array if product else None
    return weights is not None and is_ordinary(bias) and not has_exact_output(weights, _EXACT_BITS)
