"""Converts the elements of a left operand to the type that a dot takes."""

from __future__ import annotations

from ulna.backends.cpu_acc.codegen import elements
from ulna.backends.cpu_acc.codegen.arithmetic import lowered, storage_of
from ulna.backends.cpu_acc.codegen.frame import Frame
from ulna.backends.cpu_acc.target.isa import Dot
from ulna.compiler.fusion.kernels import Product
from ulna.ir import scalar
from ulna.ir.scalar.dtypes import FLOAT32, bfloat16
from ulna.native.ir_builder import Value


def staged_zero_point(product: Product, dot: Dot) -> int:
    """What stands for zero in a staged row. Widened values are centred, but bytes can only change their sign."""
    if dot.left.itemsize > 1:
        return 0
    return product.op.zero_point + {"u": 128, "i": -128}[dot.left.kind] * (dot.left != product.left.buffer.dtype)


def converted(code: Frame, x: Value, product: Product, dot: Dot) -> Value:
    """Elements of the left operand as the dot takes them."""
    source = product.left.buffer.dtype
    if dot.left == source:
        return x
    if dot.is_half:
        return code.convert("bitcast", code.convert("fptrunc", x, "half"), "i16")
    if dot.is_rounded:
        return _bfloat_bits(code, x)
    if dot.left.itemsize == 1:
        return code.binary("xor", x, code.constant(0x80, "i8"))
    wide = code.convert("sext" if source.kind == "i" else "zext", x, storage_of(dot.left))
    return code.binary("sub", wide, code.number(product.op.zero_point, wide.element))


def _bfloat_bits(code: Frame, x: Value) -> Value:
    if "bf16" in code.isa.features:
        return code.convert("bitcast", code.convert("fptrunc", x, "bfloat"), "i16")
    if "avx512bf16" not in code.isa.features:
        element = scalar.operand(0, FLOAT32)
        return elements.apply(code, lowered(scalar.cast(element, bfloat16()), code.isa), {element: x})
    pieces = (code.call("llvm.x86.avx512bf16.cvtneps2bf16.512", "bfloat", 16, each) for each in code.pieces(x, 16))
    return code.resized(code.joined([code.convert("bitcast", each, "i16") for each in pieces]), x.lanes)
