"""Prints the operations of `scalar.meaning` as LLVM instructions, on scalars or on vectors of any width."""

from __future__ import annotations

import functools
import math

import numpy as np

from ulna.backends.cpu_acc.codegen.frame import Frame
from ulna.backends.cpu_acc.target import neon
from ulna.backends.cpu_acc.target.isa import Isa
from ulna.ir import scalar
from ulna.ir.scalar import Expr
from ulna.ir.scalar.approximations import APPROXIMATIONS, ROUNDER, SINE_REACH, SINES
from ulna.ir.scalar.dtypes import BOOL, FLOAT32, FLOAT64, INT32, DType, integer_limits
from ulna.ir.scalar.halves import expand_cast
from ulna.native.ir_builder import Value

_INSTRUCTIONS = {"add": "add", "sub": "sub", "mul": "mul", "and": "and", "or": "or", "xor": "xor"}
_FLOAT_INSTRUCTIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "rem": "frem"}
_FLOAT_INTRINSICS = {"abs": "fabs", "muladd": "fmuladd"} | {op: op for op in ("floor", "ceil", "trunc", "rint", "sqrt")}
_PREDICATES = {
    "f": {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"},
    "i": {"lt": "slt", "le": "sle", "eq": "eq", "ne": "ne"},
    "u": {"lt": "ult", "le": "ule", "eq": "eq", "ne": "ne"},
}


def storage_of(dtype: DType) -> str:
    """The LLVM type of an element in memory. Types that are only moved or converted are integers of their size."""
    return "float" if dtype == FLOAT32 else "double" if dtype == FLOAT64 else f"i{8 * dtype.itemsize}"


def element_of(dtype: DType) -> str:
    return "i1" if dtype == BOOL else storage_of(dtype)


def lowered(root: Expr, isa: Isa) -> Expr:
    """Rewrites what the instruction set lacks, or does slowly, in terms of what it has."""

    def lower(expr: Expr) -> Expr | None:
        if expr.op in APPROXIMATIONS and expr.dtype == FLOAT32:
            return APPROXIMATIONS[expr.op](expr.args[0])
        if expr.op in SINES and expr.dtype == FLOAT32:
            return scalar.make("within_reach", FLOAT32, [expr.args[0], SINES[expr.op](expr.args[0])], expr.op)
        return expand_cast(expr.args[0], expr.dtype, has_float16=isa.has_float16) if expr.op == "cast" else None

    return scalar.transform(scalar.transform(root, _stay_in_floats), lower)


def _stay_in_floats(expr: Expr) -> Expr | None:
    """Drop the trip through narrow integers where a value is quantized and at once dequantized, as in fused layers."""
    if expr.op == "cast" and expr.dtype == FLOAT32 and expr.args[0].op == "quantize":
        zero_point, low, high = map(int, expr.args[0].data)
        x: Expr = expr.args[0].args[0]
        x = scalar.select(x > low - zero_point, x, low - zero_point)
        x = scalar.select(x < high - zero_point, x, high - zero_point)
        return x + ROUNDER - (ROUNDER - zero_point)
    if expr.op == "sub" and expr.args[0].op == "sub" and expr.dtype == FLOAT32:
        (rounded, first), second = expr.args[0].args, expr.args[1]
        is_rounding = rounded.op == "add" and rounded.args[1].value == ROUNDER and rounded.args[0].op == "select"
        if is_rounding and first.op == second.op == "literal" and float(first.value) + float(second.value) == ROUNDER:
            return rounded - ROUNDER
    return None


def literal(code: Frame, expr: Expr) -> Value:
    if expr.dtype == FLOAT32 and _is_parameter(expr):
        return code.number(float(expr.value), "float")
    if expr.dtype in (FLOAT32, FLOAT64):
        if not np.isnan(expr.value):
            return code.constant(float(expr.value), element_of(expr.dtype))
        bits = code.constant(int.from_bytes(expr.data, "little"), f"i{8 * expr.dtype.itemsize}")
        return code.convert("bitcast", bits, element_of(expr.dtype))
    return code.constant(int.from_bytes(expr.data, "little"), element_of(expr.dtype))


def _is_parameter(number: Expr) -> bool:
    """Tell whether a float is likely to differ between layers. LLVM must see a power of two, to divide by it fast."""
    value = float(number.value)
    return math.isfinite(value) and abs(math.frexp(value)[0]) != 0.5 and number not in _coefficients()


@functools.cache
def _coefficients() -> frozenset[Expr]:
    approximations = (each(scalar.operand(0, FLOAT32)) for each in (APPROXIMATIONS | SINES).values())
    return frozenset(scalar.walk(scalar.literal(ROUNDER, FLOAT32), *approximations))


def compute(code: Frame, expr: Expr, args: list[Value]) -> Value:
    source = expr.args[0].dtype
    match expr.op:
        case "select":
            return code.select(*args)
        case "cast":
            return _cast(code, args[0], source, expr.dtype)
        case "bitcast":
            return code.convert("bitcast", args[0], element_of(expr.dtype))
        case "within_reach":
            return _within_reach(code, expr.data, *args)
        case "from_float16":
            return code.convert("fpext", code.convert("bitcast", args[0], "half"), "float")
        case "to_float16":
            return code.convert("bitcast", code.convert("fptrunc", args[0], "half"), "i16")
        case "quantize" if code.isa.is_neon and expr.dtype.itemsize == 1 and args[0].lanes > 1:
            return _quantize_on_neon(code, args[0], expr)
        case "quantize":
            return _quantize(code, args[0], expr.dtype, *expr.data)
        case "lt" | "le" | "eq" | "ne":
            return code.compare(_PREDICATES.get(source.kind, _PREDICATES["u"])[expr.op], *args)
        case "min" | "max" if source.kind == "f" and not code.isa.is_neon and _is_number(expr.args[1]):
            x, bound = args  # in this order it is one instruction, and a NaN comes through
            return code.select(code.compare("olt" if expr.op == "min" else "ogt", bound, x), bound, x)
    return operate(code, expr.op, source, *args)


def _within_reach(code: Frame, function: str, x: Value, approximation: Value) -> Value:
    """Take the approximation of a sine or a cosine, but the C library's result in lanes whose angle is too large."""
    is_beyond = code.compare("ogt", code.intrinsic("fabs", x), code.constant(SINE_REACH, "float"))
    mask = code.convert("bitcast", is_beyond, f"i{x.lanes}", 1)
    angles, results = code.stack("float", x.lanes), code.stack("float", x.lanes)
    chosen, has_any = [approximation], code.compare("ne", mask, code.constant(0, mask.element))
    with code.loop(0, code.convert("zext", has_any, "i64"), carry=chosen):  # a branch cannot pass on registers
        code.store(x, angles)
        with code.loop(0, x.lanes) as lane:
            code.store(code.call(f"{function}f", "float", 1, code.load(angles, "float", lane)), results, lane)
        chosen[0] = code.select(is_beyond, code.load(results, "float", 0, x.lanes), approximation)
    return chosen[0]


def _is_number(expr: Expr) -> bool:
    return expr.op == "literal" and not np.isnan(expr.value)


def operate(code: Frame, op: str, dtype: DType, *args: Value) -> Value:
    """An operation whose operands and result are all of `dtype`."""
    return _on_floats(code, op, *args) if dtype.kind == "f" else _on_integers(code, op, dtype, *args)


def _on_floats(code: Frame, op: str, *args: Value) -> Value:
    x = args[0]
    if op in _FLOAT_INSTRUCTIONS:
        return code.binary(_FLOAT_INSTRUCTIONS[op], *args)
    if op in _FLOAT_INTRINSICS:
        return code.intrinsic(_FLOAT_INTRINSICS[op], *args)
    if op == "neg":
        return code.emit(x.element, x.lanes, f"fneg {x}")
    if op in ("min", "max") and code.isa.is_neon:
        return code.intrinsic(f"{op}imum", *args)  # one instruction, and a NaN comes through from either side
    if op in ("min", "max"):
        better = code.select(code.compare("olt" if op == "min" else "ogt", *args), *args)
        return code.select(code.compare("uno", x, x), x, better)
    # The rest are rare, and have the names of the C library's functions.
    name, vectors = op + "f" * (x.element == "float"), code.matched(*args)
    calls = (code.call(name, x.element, 1, *(code.lane(each, i) for each in vectors)) for i in range(vectors[0].lanes))
    return code.from_lanes(list(calls))


def _on_integers(code: Frame, op: str, dtype: DType, *args: Value) -> Value:
    x, y = args[0], args[-1]
    sign = "s" if dtype.kind == "i" else "u"
    zero, one, all_ones = (code.constant(n, x.element) for n in (0, 1, -1))
    match op:
        case "min" | "max":
            return code.intrinsic(sign + op, x, y)
        case "neg":
            return code.binary("sub", zero, x)
        case "abs":
            return code.intrinsic("smax", x, code.binary("sub", zero, x)) if sign == "s" else x
        case "not":
            return code.binary("xor", x, all_ones)
        case "shl" | "shr":
            last = code.constant(8 * dtype.itemsize - 1, x.element)
            shifted = code.binary(
                "shl" if op == "shl" else "ashr" if sign == "s" else "lshr", x, code.intrinsic("umin", y, last)
            )
            return shifted if (op, sign) == ("shr", "s") else code.select(code.compare("ule", y, last), shifted, zero)
        case "div" | "rem":
            # The CPU traps on a divisor of 0, and on the least integer over -1.
            is_zero = code.compare("eq", y, zero)
            is_minus_one = code.compare("eq", y, all_ones) if sign == "s" else code.constant(0, "i1")
            result = code.binary(sign + op, x, code.select(code.binary("or", is_zero, is_minus_one), one, y))
            if op == "rem":
                return result
            return code.select(is_zero, zero, code.select(is_minus_one, code.binary("sub", zero, x), result))
    return code.binary(_INSTRUCTIONS[op], x, y)


def _cast(code: Frame, x: Value, source: DType, target: DType) -> Value:
    element = element_of(target)
    if target == BOOL:
        return code.compare("une" if source.kind == "f" else "ne", x, code.constant(0, x.element))
    is_wider = source == BOOL or target.itemsize > source.itemsize
    if source.kind == "f" and target.kind == "f":
        return code.convert("fpext" if is_wider else "fptrunc", x, element)
    if source == FLOAT32 and np.can_cast(target, INT32) and not code.isa.is_neon:
        return code.convert("trunc", _truncated(code, x, *integer_limits(target)), element)
    if source.kind == "f":
        name = f"llvm.fpto{'s' if target.kind == 'i' else 'u'}i.sat.{Value('', element, x.lanes).suffix}.{x.suffix}"
        return code.call(name, element, x.lanes, x)
    if target.kind == "f":
        return code.convert("sitofp" if source.kind == "i" else "uitofp", x, element)
    return code.convert("trunc" if not is_wider else "sext" if source.kind == "i" else "zext", x, element)


def _truncated(code: Frame, x: Value, low: int, high: int) -> Value:
    """Cast float32 to a range within int32. On x86, LLVM's own saturating cast takes one lane at a time."""
    bottom, beyond = code.constant(low, "float"), code.constant(high + 1, "float")
    fits = code.compare("olt", x, beyond)
    inside = code.select(fits, code.select(code.compare("ogt", x, bottom), x, bottom), code.constant(0, "float"))
    return code.select(
        code.compare("oge", x, beyond), code.constant(high, "i32"), code.convert("fptosi", inside, "i32")
    )


def _quantize(code: Frame, x: Value, dtype: DType, zero_point: int, low: int, high: int) -> Value:
    top, bottom = (code.number(end - zero_point, "float") for end in (high, low))
    x = code.select(code.compare("olt", top, x), top, x)
    if not code.isa.round_to_int or dtype.itemsize > 1 or x.lanes < 4:
        x = code.select(code.compare("ogt", x, bottom), x, bottom)
        bits = code.convert("bitcast", code.binary("fadd", x, code.constant(ROUNDER, "float")), "i32")
        return code.convert("trunc", code.binary("add", bits, code.number(zero_point, "i32")), element_of(dtype))
    rounded = [_round_to_int(code, piece) for piece in code.pieces(x, code.isa.lanes)]
    fours = (rounded[at : at + 4] for at in range(0, len(rounded), 4))
    result = code.joined([_packed_to_bytes(code, each, dtype, zero_point) for each in fours])
    if low > integer_limits(dtype)[0]:
        result = operate(code, "max", dtype, result, code.number(low, "i8"))
    return code.resized(result, x.lanes)


def _quantize_on_neon(code: Frame, x: Value, expr: Expr) -> Value:
    """Quantize to bytes.

    Every step saturates, so the bounds are applied to bytes, sixteen at a time. But Arm rounds NaN to 0.
    """
    (zero_point, low, high), (least, most) = expr.data, integer_limits(expr.dtype)
    may_be_nan = not (expr.args[0].op == "mul" and all(map(is_finite, expr.args[0].args)))
    if may_be_nan:
        x = code.intrinsic("maximumnum", x, code.constant(low - zero_point, "float"))
    result = neon.rounded_to_bytes(code, x, expr.dtype, zero_point)
    if low > least and not may_be_nan:
        result = operate(code, "max", expr.dtype, result, code.constant(low, "i8"))
    if high < most:
        result = operate(code, "min", expr.dtype, result, code.constant(high, "i8"))
    return neon.first_bytes(code, result, x.lanes)


def is_finite(expr: Expr) -> bool:
    """Tell whether a value is surely finite, as both factors are when sums are rescaled."""
    if expr.op == "cast":
        return expr.dtype == FLOAT32 and expr.args[0].dtype.kind in "iu"
    values = expr.value if expr.op == "literal" else expr.data.array if expr.op == "load" else None
    return values is not None and bool(np.isfinite(values).all())


def _round_to_int(code: Frame, x: Value) -> Value:
    # The AVX-512 form also takes what masked-off lanes keep, the mask, and "the current rounding mode".
    extras = [code.constant(0, "i32", x.lanes), code.constant(-1, "i16"), code.constant(4, "i32")]
    return code.call(code.isa.round_to_int, "i32", x.lanes, x, *(extras if ".mask." in code.isa.round_to_int else []))


def _packed_to_bytes(code: Frame, vectors: list[Value], dtype: DType, zero_point: int) -> Value:
    """Narrow up to four vectors of int32, and add the zero point. Each step saturates, which bounds the low end.

    x86 packs each 16 bytes by themselves, so one shuffle at the end puts all in order.
    """
    lanes = vectors[0].lanes
    name = "llvm.x86.avx512.pack{}.512" if lanes == 16 else "llvm.x86.avx2.pack{}"
    pairs = (vectors[at : at + 2] for at in range(0, len(vectors), 2))
    halves = (code.call(name.format("ssdw"), "i16", 2 * lanes, pair[0], pair[-1]) for pair in pairs)
    shifted = [code.intrinsic("sadd.sat", each, code.number(zero_point, "i16")) for each in halves]
    packed = code.call(name.format("sswb" if dtype.kind == "i" else "uswb"), "i8", 4 * lanes, shifted[0], shifted[-1])
    order = [quad + vector for vector in range(4) for quad in range(0, lanes, 4)]
    words = code.shuffle(code.convert("bitcast", packed, "i32", lanes), order)
    return code.resized(code.convert("bitcast", words, "i8", 4 * lanes), lanes * len(vectors))
