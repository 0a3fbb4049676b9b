"""The template for attention with no local memory. A work-item takes one query, and a slice of its results.

Neighbouring work-items have neighbouring queries, so they read the same keys and values at once. Each slice computes
the scores again, which costs less than spilling a whole row of sums would.
"""

from __future__ import annotations

from dataclasses import dataclass

from ulna.backends.gpu_acc.codegen.dots import FLOATS, VECTOR
from ulna.backends.gpu_acc.codegen.source import KernelBuilder, Routine
from ulna.backends.gpu_acc.templates.attention.heads import Head, features_of
from ulna.backends.gpu_acc.templates.attention.softmax import Softmax, over_keys
from ulna.backends.gpu_acc.templates.schedules import BuildContext
from ulna.compiler.fusion.kernels import Kernel
from ulna.compiler.fusion.online_attention import AttentionKernel
from ulna.ir import dims


@dataclass(frozen=True)
class Streamed:
    """The schedule in which a slice has `vectors` of features, and takes so many `keys` at a time."""

    vectors: int
    keys: int

    def routines(self, context: BuildContext, *kernels: Kernel) -> list[Routine]:
        (kernel,) = kernels
        assert isinstance(kernel, AttentionKernel)
        code, features = KernelBuilder(context.limits, kernel.target.buffer), self.vectors * VECTOR
        (depth, width), (*front, steps, _) = features_of(kernel), kernel.space
        space = [*front, -(-width // features), steps]
        batch, number, part, step = map(code.named, code.unravel(code.begin(dims.product(space))[0], space))
        head, is_ragged = Head(code, kernel, batch, number), width % features != 0
        query = head.query(step, may_overhang=False)
        softmax, start = Softmax(head, query, features), head.row(kernel.queries, step)
        with over_keys(head, [softmax], query.first, query.stop, self.keys) as block:
            keys = [head.within(block + each, 0, query.stop) for each in range(self.keys)]
            rows, dots = [head.row(kernel.keys, each) for each in keys], [code.let("float", 0) for _ in keys]
            with code.loop(0, depth, VECTOR, unroll=1) as at:
                left = head.floats(kernel.queries, start, at, VECTOR, may_overhang=depth % VECTOR != 0)
                for dot, row in zip(dots, rows, strict=True):
                    right = head.floats(kernel.keys, row, at, VECTOR, may_overhang=depth % VECTOR != 0)
                    FLOATS.accumulate(code, [[dot]], [left], [[each] for each in right])
            head.score([dots], [query], block, self.keys, range(self.keys))
            softmax.weigh(dots, softmax.highest(dots))
            for weight, key in zip(dots, keys, strict=True):
                row = head.row(kernel.values, key)
                for at in range(0, features, VECTOR):
                    values = head.floats(kernel.values, row, part * features + at, VECTOR, may_overhang=is_ragged)
                    FLOATS.accumulate(code, [softmax.sums[at : at + VECTOR]], [[weight]], [values])
        results = softmax.results(softmax.total)
        for at in range(0, features, VECTOR):
            head.store(results[at : at + VECTOR], query, part * features + at, may_overhang=is_ragged)
        return [head.routine(self)]

    def __repr__(self) -> str:
        return f"streamed {self.vectors * VECTOR} by {self.keys}"
