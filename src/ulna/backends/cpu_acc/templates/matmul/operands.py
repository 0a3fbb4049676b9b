"""Converts the elements of a left operand to the type that a dot takes."""

from __future__ import annotations

from ulna.backends.cpu_acc.codegen import elements
from ulna.backends.cpu_acc.codegen.arithmetic import storage_of
from ulna.backends.cpu_acc.codegen.bfloats import bfloat_bits
from ulna.backends.cpu_acc.codegen.frame import Frame
from ulna.backends.cpu_acc.target.isa import Dot
from ulna.compiler.fusion.kernels import Product
from ulna.ir.scalar.dtypes import DType, is_bfloat16, is_float
from ulna.native.ir_builder import Value


def staged_zero_point(product: Product, dot: Dot) -> int:
    """What stands for zero in a staged row. Widened values are centred, but bytes can only change their sign."""
    if dot.left.itemsize > 1:
        return 0
    return product.op.zero_point + {"u": 128, "i": -128}[dot.left.kind] * (dot.left != product.left.buffer.dtype)


def converted(code: Frame, x: Value, product: Product, dot: Dot) -> Value:
    """Elements of the left operand as the dot takes them."""
    source = product.left.buffer.dtype
    if takes_as_stored(dot, source):
        return x
    if dot.is_half:
        return code.convert("bitcast", code.convert("fptrunc", x, "half"), "i16")
    if is_float(source):
        return bfloat_bits(code, x) if dot.is_rounded else elements.widened(code, x, source)
    if dot.left.itemsize == 1:
        return code.binary("xor", x, code.constant(0x80, "i8"))
    wide = code.convert("sext" if source.kind == "i" else "zext", x, storage_of(dot.left))
    return code.binary("sub", wide, code.number(product.op.zero_point, wide.element))


def takes_as_stored(dot: Dot, dtype: DType) -> bool:
    return is_bfloat16(dtype) if dot.is_rounded and not dot.is_half else dot.left == dtype
