"""Rounding to bfloat16, as `precision="bfloat16"` allows it."""

from __future__ import annotations

from ulna.backends.cpu_acc.codegen import elements
from ulna.backends.cpu_acc.codegen.arithmetic import lowered
from ulna.backends.cpu_acc.codegen.frame import Frame
from ulna.ir import scalar
from ulna.ir.scalar.dtypes import FLOAT32, bfloat16
from ulna.native.ir_builder import Value


def bfloat_bits(code: Frame, x: Value) -> Value:
    """Round float32 to bfloat16. Where the CPU has an instruction for that, subnormal numbers become zero."""
    if "bf16" in code.isa.features:
        return code.convert("bitcast", code.convert("fptrunc", x, "bfloat"), "i16")
    if "avx512bf16" not in code.isa.features:
        element = scalar.operand(0, FLOAT32)
        return elements.apply(code, lowered(scalar.cast(element, bfloat16()), code.isa), {element: x})
    pieces = (code.call("llvm.x86.avx512bf16.cvtneps2bf16.512", "bfloat", 16, each) for each in code.pieces(x, 16))
    return code.resized(code.joined([code.convert("bitcast", each, "i16") for each in pieces]), x.lanes)
