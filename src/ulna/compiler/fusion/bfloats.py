"""Stores a program's activations as bfloat16, where products that are made in bfloat16 read them."""

from __future__ import annotations

from dataclasses import replace

from ulna.compiler.fusion.kernels import Buffer, Program, has_fold, parts_of
from ulna.compiler.fusion.online_attention import AttentionKernel
from ulna.ir.scalar.dtypes import FLOAT32, bfloat16


def with_bfloat_activations(program: Program) -> Program:
    """Halve the operands of attention and of products with constant weights, and results that only products read.

    Any other result keeps its precision for the work that follows, such as a norm or the decoding of boxes.
    """
    operands, passed, exact = set[Buffer](), set[Buffer](), {*program.inputs, *program.outputs}
    for kernel in program.kernels:
        product = kernel.product
        if isinstance(kernel, AttentionKernel):
            operands.update(view.buffer for view in (kernel.queries, kernel.keys, kernel.values))
        elif product and product.right.buffer.array is not None and product.right.buffer.dtype == FLOAT32:
            operands.add(product.left.buffer)
            passed.add(kernel.target.buffer)
        elif product or kernel.is_opaque or kernel.order:
            exact.update(kernel.reads, [kernel.target.buffer])
    passed -= {each for kernel in program.kernels if kernel.product is None for each in kernel.reads}
    # A norm's result that is also a residual would lose its precision once for every layer.
    added = {part.data for kernel in program.kernels for part in parts_of(kernel.expr, "load")}
    exact |= added & {
        kernel.target.buffer for kernel in program.kernels if kernel.product is None and has_fold(kernel.expr)
    }
    chosen = (each for each in (operands | passed) - exact if each.dtype == FLOAT32 and each.array is None)
    activations = {each: Buffer(bfloat16(), each.size) for each in chosen}
    touched = (not activations.keys().isdisjoint([each.target.buffer, *each.reads]) for each in program.kernels)
    kernels = (each.moved(activations) if is_so else each for each, is_so in zip(program.kernels, touched, strict=True))
    return replace(program, kernels=tuple(kernels))
