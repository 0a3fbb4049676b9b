"""Drops the copy that comes before a scatter, where nothing else needs the tensor as it was."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from ulna.compiler.fusion.kernels import Buffer, Kernel, Program, as_view
from ulna.ir import ops
from ulna.ir.graph import Node


def donated_inputs(inputs: Sequence[Node], program: Program) -> list[Buffer]:
    """List the buffers of a partition's inputs that it may overwrite."""
    pairs = zip(inputs, program.inputs, strict=True)
    return [buffer for node, buffer in pairs if isinstance(node.op, ops.Input) and node.op.is_donated]


def with_updates_in_place(program: Program, donated: Collection[Buffer]) -> Program:
    """Make one buffer of each such pair. A `donated` input may be overwritten, and may then be an output too."""
    updated = {kernel.target.buffer for kernel in program.kernels if kernel.order}
    if not updated:
        return program
    last_uses = {each: i for i, kernel in enumerate(program.kernels) for each in (*kernel.reads, kernel.target.buffer)}
    lasting = {*program.inputs, *program.outputs} - set(donated)
    renamed: dict[Buffer, Buffer] = {}
    kept = []
    for position, kernel in enumerate(program.kernels):
        target = kernel.target.buffer
        source = _copied_buffer(kernel) if target in updated else None
        if source and last_uses[source] == position and source not in lasting and source.array is None:
            renamed[target] = renamed.get(source, source)
        else:
            kept.append(kernel)
    kernels = (each.moved(renamed) if renamed.keys() & {*each.reads, each.target.buffer} else each for each in kept)
    return replace(program, kernels=tuple(kernels), outputs=tuple(renamed.get(each, each) for each in program.outputs))


def _copied_buffer(kernel: Kernel) -> Buffer | None:
    view = None if kernel.order or kernel.is_opaque else as_view(kernel.expr, kernel.shape)
    return view.buffer if view and view.is_whole and kernel.target.is_whole else None
