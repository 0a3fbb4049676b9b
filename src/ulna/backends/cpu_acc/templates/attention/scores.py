"""What both forms of attention share: where a head's rows lie, which keys a query sees, and the softmax's arithmetic.

A softmax that is under way is a *peak*, the largest score so far, and a *total* of `exp(score - peak)`. The peak starts
at the lowest float, so that scores of minus infinity count for nothing until they turn out to be the only ones.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ulna.backends.cpu_acc.codegen import elements
from ulna.backends.cpu_acc.codegen.arithmetic import lowered, storage_of
from ulna.backends.cpu_acc.codegen.bfloats import bfloat_bits
from ulna.backends.cpu_acc.codegen.elements import Point
from ulna.backends.cpu_acc.codegen.frame import Frame
from ulna.compiler.fusion.kernels import View, product_leaf
from ulna.compiler.fusion.online_attention import AttentionKernel
from ulna.ir import dims, scalar
from ulna.ir.labels import Label, label
from ulna.ir.scalar import Expr, approximations
from ulna.ir.scalar.dtypes import FLOAT32
from ulna.native.ir_builder import Index, Value

FEW_QUERIES = 15
"""One more fills the widest vector."""

LOWEST = float(np.finfo(FLOAT32).min)

_EXPONENT = scalar.operand(0, FLOAT32)
_POWER = approximations.exp_of_negative(_EXPONENT)


class Scores:
    def __init__(self, code: Frame, kernel: AttentionKernel) -> None:
        self.code, self.kernel = code, kernel
        self.batch, self.heads, self.steps, self.count = kernel.space
        group = dims.exact_quotient(self.heads, kernel.keys.shape[1])
        depth, width = kernel.keys.shape[3], kernel.values.shape[3]
        assert isinstance(group, int) and isinstance(depth, int) and isinstance(width, int)
        self.group, self.depth, self.width = group, depth, width

    @property
    def sizes(self) -> Label:
        sizes = self.batch * self.heads, [self.steps, self.depth], self.count, self.width
        return label("float32 {} x {} x {} x {}", *sizes)

    def row(self, view: View, *coordinates: Index) -> Value:
        start = self.code.dot([*coordinates, 0], view.address.strides, view.address.offset)
        return self.code.offset(self.code.address(view.buffer), storage_of(view.buffer.dtype), start)

    def load(self, view: View, row: Value, at: Index, lanes: int) -> Value:
        """Load from a row of queries, keys or values, as float32."""
        dtype = view.buffer.dtype
        return elements.widened(self.code, self.code.load(row, storage_of(dtype), at, lanes), dtype)

    def store(self, x: Value, row: Value, at: Index) -> None:
        """Store results in a row of the target."""
        buffer = self.kernel.target.buffer
        self.code.store_result(x if buffer.dtype == FLOAT32 else bfloat_bits(self.code, x), buffer, row, at)

    def evaluate(self, expr: Expr, point: Point, dots: Value | None = None) -> Value:
        if dots is not None:
            point.known[product_leaf(FLOAT32)] = dots
        return self.code.splat(elements.evaluate(self.code, lowered(expr, self.code.isa), point), point.lanes)

    def seen(self, ends: Sequence[Expr], point: Point) -> list[Value]:
        """Evaluate the ends of the range of keys, and bring them within the keys that there are."""
        code, count = self.code, self.code.value(self.code.size(self.count))
        return [
            code.intrinsic("smin", code.intrinsic("smax", self.evaluate(each, point), code.value(0)), count)
            for each in ends
        ]

    def unit(self) -> Value:
        """Return the power of two by which weights are scaled down, so that their total is at most 1.

        A sum of weighted values then overflows no sooner than the result would.
        """
        code = self.code
        count = code.convert("sitofp", code.value(code.size(self.count + 1)), "float")
        exponent = code.binary("and", code.convert("bitcast", count, "i32"), code.constant(0xFF << 23, "i32"))
        return code.convert("bitcast", code.binary("sub", code.constant(253 << 23, "i32"), exponent), "float")

    def higher(self, peak: Value, score: Value) -> Value:
        """Return the new peak. It ignores a NaN, which spoils the total in any case."""
        return self.code.select(self.code.compare("ogt", score, peak), score, peak)

    def power(self, score: Value, peak: Value) -> Value:
        return elements.apply(self.code, _POWER, {_EXPONENT: self.code.binary("fsub", score, peak)})

    def normalizer(self, peak: Value, total: Value, sink: Value | None, sees_any: Value) -> tuple[Value, Value]:
        """Return the factor that turns sums of weighted values into results, and whether to give zeros instead."""
        code, share = self.code, self.code.constant(1, "float")
        if sink is not None:
            top = self.higher(peak, sink)
            share = self.power(peak, top)
            total = code.intrinsic("fmuladd", total, share, code.binary("fmul", self.power(sink, top), self.unit()))
        is_kept = sees_any
        if self.kernel.drops_nan:
            is_kept = code.binary("and", is_kept, code.compare("ogt", total, code.constant(0, "float")))
        return code.binary("fdiv", share, total), is_kept

    @property
    def has_sink(self) -> bool:
        return bool(self.kernel.sink.value != -math.inf)

    def result(self, sums: Value, factor: Value, is_kept: Value) -> Value:
        return self.code.select(is_kept, self.code.binary("fmul", sums, factor), self.code.constant(0, "float"))
