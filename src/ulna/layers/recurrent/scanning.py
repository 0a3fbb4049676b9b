"""Runs a cell along a sequence."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ulna.ir import scalar
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import INT64
from ulna.layers import control
from ulna.layers.builder import constant, size_scalar
from ulna.layers.tensor.elementwise import apply
from ulna.layers.tensor.indexing import gather
from ulna.layers.tensor.movement import stack

_LONGEST_UNROLLED = 64
"""Unrolled steps share their kernels and run in one native call, but each adds to the time to load."""

_MOST_COPIED_BYTES = 32 << 20
"""An unrolled step may pack its own copy of the weights. Steps this large hide the cost of a loop."""


def scan(
    step: Callable[..., Sequence[Node]],
    sequences: Sequence[Node],
    initial: Sequence[Node],
    weights: Sequence[Node] = (),
) -> list[Node]:
    """Run `step` along sequences.

    `step(position, *states, *elements)` gives the next states and then its outputs. Sequences run along axis 0.

    The results are the last states, then each output stacked. `weights` are the matrices that a step multiplies by.
    """
    length = sequences[0].shape[0]

    def at(position: Node, *states: Node) -> Sequence[Node]:
        return step(position, *states, *(gather(each, position) for each in sequences))

    if not isinstance(length, int) or not _is_worth_unrolling(length, weights):
        return control.loop(size_scalar(length), None, initial, lambda *carried: [constant(True), *at(*carried)])
    states, outputs = list(initial), []
    for position in range(length):
        results = at(constant(position, INT64), *states)
        states = list(results[: len(states)])
        outputs.append(results[len(states) :])
    return states + [stack(each, 0) for each in zip(*outputs, strict=True)]


def _is_worth_unrolling(length: int, weights: Sequence[Node]) -> bool:
    step_bytes = sum(each.array.nbytes for each in weights if each.array is not None)
    return 0 < length <= _LONGEST_UNROLLED and (length - 1) * step_bytes <= _MOST_COPIED_BYTES


def reversed_within(x: Node, lengths: Node, times: Node) -> Node:
    """`[batch, time, ...]` with the first `lengths[b]` steps of each sequence reversed. `times` counts the steps."""
    return gather(x, apply(lambda t, n: scalar.select(t < n, n - 1 - t, t), times, lengths), 1, batch_rank=1)
