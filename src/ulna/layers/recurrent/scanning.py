"""Runs a cell along a sequence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from ulna.ir import dims, scalar
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import INT64
from ulna.layers import control
from ulna.layers.builder import constant, size_scalar
from ulna.layers.tensor.elementwise import add, apply, multiply
from ulna.layers.tensor.indexing import gather
from ulna.layers.tensor.movement import concat, reshape, stack

_LONGEST_UNROLLED = 64
"""Unrolled steps share their kernels and run in one native call, but each adds to the time to load."""

_MOST_COPIED_BYTES = 32 << 20
"""An unrolled step may pack its own copy of the weights. Steps this large hide the cost of a loop."""

_LONGEST_BLOCK = 16
_BLOCK_BYTES = 8 << 20
"""A round of a loop costs about as much as reading 400 kB of weights, so it takes a block of steps that read these."""

_Step: TypeAlias = Callable[..., Sequence[Node]]


def scan(
    step: _Step,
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

    step_bytes = sum(each.array.nbytes for each in weights if each.array is not None)
    if isinstance(length, int) and 0 < length <= _LONGEST_UNROLLED and (length - 1) * step_bytes <= _MOST_COPIED_BYTES:
        return _unrolled(at, constant(0, INT64), length, initial)
    block = min(_LONGEST_BLOCK, _BLOCK_BYTES // step_bytes) if step_bytes else 1
    if block <= 1 or dims.bounds(length)[1] < block:
        return _one_by_one(at, 0, length, initial)
    if isinstance(length, int):
        return _in_blocks(at, length, initial, min(range(block, block // 2, -1), key=lambda each: length % each))
    is_long = apply(lambda steps: steps >= block, size_scalar(length))
    return control.branch(
        is_long, lambda: _in_blocks(at, length, initial, block), lambda: _one_by_one(at, 0, length, initial)
    )


def _unrolled(at: _Step, first: Node, count: int, initial: Sequence[Node]) -> list[Node]:
    states, outputs = list(initial), []
    for offset in range(count):
        results = at(add(first, constant(offset, INT64)), *states)
        states = list(results[: len(states)])
        outputs.append(results[len(states) :])
    return states + [stack(each, 0) for each in zip(*outputs, strict=True)]


def _one_by_one(at: _Step, first: Dim, count: Dim, initial: Sequence[Node]) -> list[Node]:
    def round_(number: Node, *states: Node) -> list[Node]:
        return [constant(True), *at(add(number, size_scalar(first)) if first else number, *states)]

    return control.loop(size_scalar(count), None, initial, round_)


def _in_blocks(at: _Step, length: Dim, initial: Sequence[Node], block: int) -> list[Node]:
    """Run a loop whose rounds each take a block of steps, and then the steps that are left."""

    def round_(number: Node, *states: Node) -> list[Node]:
        return [constant(True), *_unrolled(at, multiply(number, constant(block, INT64)), block, states)]

    carried, done = len(initial), length // block * block
    results = control.loop(size_scalar(length // block), None, initial, round_)
    states, stacks = results[:carried], [reshape(each, (done, *each.shape[2:])) for each in results[carried:]]
    if done == length:
        return states + stacks
    rest = _one_by_one(at, done, length - done, states)
    joined = (concat(pair, 0) for pair in zip(stacks, rest[carried:], strict=True))
    return rest[:carried] + [reshape(each, (length, *each.shape[1:])) for each in joined]


def reversed_within(x: Node, lengths: Node, times: Node) -> Node:
    """`[batch, time, ...]` with the first `lengths[b]` steps of each sequence reversed. `times` counts the steps."""
    return gather(x, apply(lambda t, n: scalar.select(t < n, n - 1 - t, t), times, lengths), 1, batch_rank=1)
