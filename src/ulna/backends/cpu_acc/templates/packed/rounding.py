"""Rounds a product's activations to 8 bits, in a kernel of its own that all products of the same rows share.

It writes `[runs][rows]` *entries*. A run is a block, or 32 elements of a longer one. An entry holds the run's bytes in
the order in which the weights' words give up their codes, then the block's scale as float32, and then a multiple of the
bytes' sum as int32, which takes the weights' zero point out of a dot.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, field, replace

from ulna.backends.cpu_acc.codegen.frame import Frame, Routine
from ulna.backends.cpu_acc.codegen.vectors import combined_lanes
from ulna.compiler.fusion import kernels
from ulna.compiler.fusion.affine import row_major
from ulna.compiler.fusion.kernels import Buffer, Kernel, Program, View
from ulna.ir import dims, ops
from ulna.ir.dims import Dim
from ulna.ir.labels import label
from ulna.ir.packing import Layout
from ulna.ir.reference.packed import LEAST_ROUNDED, RUN
from ulna.ir.scalar.approximations import ROUNDER
from ulna.ir.scalar.dtypes import UINT8
from ulna.native.ir_builder import Value

_CYCLES_A_RUN = 20


@dataclass(frozen=True)
class Entries:
    """The form of the entries that some weights need."""

    block: int
    bits: int
    factor: int
    """Of the sum."""

    @property
    def run(self) -> int:
        return min(self.block, RUN)

    @property
    def size(self) -> int:
        return self.run + 8


def entries_for(layout: Layout) -> Entries:
    return Entries(layout.block, layout.bits, -layout.zero_point if isinstance(layout.zero_point, int) else -1)


@dataclass(frozen=True)
class Rounding(Kernel):
    """Fills its target with the entries for `rows`."""

    rows: View = field(kw_only=True)
    entries: Entries = field(kw_only=True)

    @property
    def reads(self) -> list[Buffer]:
        return [self.rows.buffer]

    @property
    def operations(self) -> Dim:
        return 4 * dims.product(self.rows.shape)

    @property
    def overhead(self) -> Dim:
        return 0

    @property
    def bytes(self) -> Dim:
        return 4 * dims.product(self.rows.shape) + self.target.buffer.bytes


def with_roundings(program: Program) -> Program:
    """Give each product that rounds its activations their entries as its left operand."""
    listed: list[Kernel] = []
    made: dict[tuple[View, Entries], View] = {}
    for kernel in program.kernels:
        product = kernel.product
        if product and isinstance(product.op, ops.PackedMatMul) and product.op.rounds:
            rows, entries = key = product.left, entries_for(product.op.layout)
            if key not in made:
                shape = product.op.layout.depth // entries.run, rows.shape[0], entries.size
                made[key] = target = View(Buffer(UINT8, dims.product(shape)), shape, row_major(shape))
                listed.append(Rounding(target, kernels.load(target), kernel.sources, rows=rows, entries=entries))
            kernel = replace(kernel, product=replace(product, left=made[key]))
        listed.append(kernel)
    return replace(program, kernels=tuple(listed))


def rounding_routine(code: Frame, kernel: Rounding) -> Routine:
    rows, entries, (runs, count, _) = kernel.rows, kernel.entries, kernel.shape
    each = entries.block // entries.run
    parts = dims.minimum(code.parts_for(runs * count * _CYCLES_A_RUN), runs // each)
    with code.loop(*code.share(code.task, parts, runs // each)) as block, code.loop(0, code.size(count)) as row:
        first = code.dot([row, block * entries.block], rows.address.strides, rows.address.offset)
        source = code.offset(code.address(rows.buffer), "float", first)
        largest = _largest(code, source, entries.block)
        top = code.constant(127, "float")
        is_usable = code.compare("oge", largest, code.constant(LEAST_ROUNDED, "float"))
        inverse = code.select(is_usable, code.binary("fdiv", top, largest), code.constant(0, "float"))
        scale = code.binary("fadd", code.binary("fdiv", largest, top), code.binary("fsub", largest, largest))
        with code.loop(0, each) as run:
            place = code.dot([block * each + run, row, 0], kernel.target.address.strides)
            entry = code.offset(code.address(kernel.target.buffer), "i8", place)
            scaled = code.binary("fmul", code.load(source, "float", run * entries.run, entries.run), inverse)
            _write_entry(code, entries, entry, scaled, scale)
    return Routine(label("round to int8 {}", rows.shape), code, parts)


def _largest(code: Frame, source: Value, count: int) -> Value:
    """Find the largest magnitude. As an integer, that of a NaN is larger than any other."""
    width = min(count, RUN)
    largest = [code.constant(0, "i32", width)]
    with code.loop(0, count, width, carry=largest) as at:
        magnitudes = code.binary("and", code.load(source, "i32", at, width), code.constant(2**31 - 1, "i32"))
        largest[0] = code.intrinsic("smax", largest[0], magnitudes)
    return code.convert("bitcast", combined_lanes(code, functools.partial(code.intrinsic, "smax"), largest[0]), "float")


def _write_entry(code: Frame, entries: Entries, entry: Value, scaled: Value, scale: Value) -> None:
    rounder = code.constant(ROUNDER, "float")
    bits = code.convert("bitcast", code.binary("fadd", scaled, rounder), "i32")
    integers = code.binary("sub", bits, code.convert("bitcast", rounder, "i32"))
    total = combined_lanes(code, functools.partial(code.binary, "add"), integers)
    # These bounds change nothing, but let the narrowing be a saturating pack.
    bounded = code.intrinsic(
        "smin", code.intrinsic("smax", integers, code.constant(-128, "i32")), code.constant(127, "i32")
    )
    fields = 8 // entries.bits
    starts = range(0, entries.run, 4 * fields)
    order = [start + byte * fields + each for start in starts for each in range(fields) for byte in range(4)]
    code.store(code.shuffle(code.convert("trunc", bounded, "i8"), order), entry)
    tail = code.offset(entry, "i8", entries.run)
    code.store(scale, tail)
    code.store(code.binary("mul", total, code.constant(entries.factor, "i32")), tail, 1)
