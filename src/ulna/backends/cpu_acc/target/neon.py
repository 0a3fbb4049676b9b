"""What NEON spells in its own way: rounding to bytes."""

from __future__ import annotations

from ulna.ir.scalar.dtypes import DType
from ulna.native.ir_builder import Function, Value

LANES = 4


def rounded_to_bytes(code: Function, x: Value, dtype: DType, zero_point: int) -> Value:
    """Round to even, and saturate. NaN gives the zero point. The result is filled out to a multiple of eight lanes."""
    whole = [code.call("llvm.aarch64.neon.fcvtns.v4i32.v4f32", "i32", LANES, each) for each in code.pieces(x, LANES)]
    words = [code.call("llvm.aarch64.neon.sqxtn.v4i16", "i16", LANES, each) for each in whole]
    words += [Value("poison", "i16", LANES)] * (len(words) % 2)
    shifted = code.intrinsic("sadd.sat", code.joined(words), code.constant(zero_point, "i16"))
    narrow = f"llvm.aarch64.neon.{'sqxtn' if dtype.kind == 'i' else 'sqxtun'}.v8i8"
    return code.joined([code.call(narrow, "i8", 8, each) for each in code.pieces(shifted, 8)])


def first_bytes(code: Function, x: Value, count: int) -> Value:
    """Cut a vector of bytes short.

    Four are taken as one word: LLVM would widen a vector of four bytes, only to narrow it again for the store.
    """
    if count != 4:
        return code.resized(x, count)
    return code.convert("bitcast", code.lane(code.convert("bitcast", x, "i32", x.lanes // 4), 0), "i8", count)
