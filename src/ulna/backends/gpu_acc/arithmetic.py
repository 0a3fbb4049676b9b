"""Prints the operations of `scalar.meaning` as OpenCL C, one scalar at a time."""

from __future__ import annotations

import numpy as np

from ulna import scalar
from ulna.backends.gpu_acc.device import Limits
from ulna.backends.gpu_acc.source import Source
from ulna.scalar import Expr
from ulna.scalar.dtypes import BOOL, FLOAT32, DType
from ulna.scalar.halves import expand_cast

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_RENAMED = {"abs": "fabs", "rem": "fmod", "muladd": "fma"}
"""The other functions of floats have their OpenCL names already."""


def preamble(limits: Limits) -> str:
    """What every program starts with. `DOT4` adds the four products of two words of signed bytes to a sum."""
    lines = ["#pragma OPENCL FP_CONTRACT OFF"]
    if limits.has_float64:
        lines.append("#pragma OPENCL EXTENSION cl_khr_fp64 : enable")
    if limits.nvidia_generation >= 61:
        body = 'asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b)); return sum;'
    elif "cl_arm_integer_dot_product_int8" in limits.extensions:
        lines.append("#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable")
        body = "return sum + arm_dot(as_char4(a), as_char4(b));"
    else:
        # The extension's functions exist only if the compiler also defines its macro.
        body = """
#ifdef __opencl_c_integer_dot_product_input_4x8bit_packed
  return sum + dot_4x8packed_ss_int(as_uint(a), as_uint(b));
#else
  int4 products = convert_int4(as_char4(a)) * convert_int4(as_char4(b));
  return sum + products.s0 + products.s1 + products.s2 + products.s3;
#endif
"""
    return "\n".join([*lines, f"int DOT4(int a, int b, int sum) {{ {body} }}"])


def lowered(root: Expr) -> Expr:
    def lower(expr: Expr) -> Expr | None:
        return expand_cast(expr.args[0], expr.dtype, has_float16=False) if expr.op == "cast" else None

    return scalar.transform(root, lower)


def literal(code: Source, expr: Expr) -> str:
    type_, size = code.type_of(expr.dtype), expr.dtype.itemsize
    if type_ in ("float", "double") and np.isfinite(expr.value):
        return f"({float(expr.value).hex()}{'f' * (expr.dtype == FLOAT32)})"
    if size == 16:
        return f"(ulong2)({', '.join(f'{word}UL' for word in np.frombuffer(expr.data, '<u8'))})"
    bits = f"{int.from_bytes(expr.data, 'little')}{'UL' if size == 8 else 'U'}"
    return f"as_{type_}({bits})" if size >= 4 else f"(({type_}){bits})"


def compute(code: Source, expr: Expr, args: list[str]) -> str:
    source, type_, x = expr.args[0].dtype, code.type_of(expr.dtype), args[0]
    match expr.op:
        case "select":
            return f"{x} ? {args[1]} : {args[2]}"
        case "cast" if expr.dtype == BOOL:
            return f"{x} != 0"
        case "cast" if source.kind == "f" and expr.dtype.kind != "f":
            return f"isnan({x}) ? 0 : convert_{type_}_sat({x})"
        case "cast":
            return f"({type_}){x}"
        case "bitcast":
            return f"as_{type_}({x})"
        case "quantize":
            zero_point, low, high = expr.data  # fmax drops a NaN, which so becomes `low`
            return (
                f"({type_})((int)rint(fmin(fmax({x}, {low - zero_point}.0f), {high - zero_point}.0f)) + {zero_point})"
            )
        case op if op in _COMPARISONS:
            return f"{x} {_COMPARISONS[op]} {args[1]}"
    return operate(code, expr.op, expr.dtype, *args)


def operate(code: Source, op: str, dtype: DType, *args: str) -> str:
    """An operation whose operands and result are all of `dtype`."""
    x, y = args[0], args[-1]
    if op in ("min", "max"):
        return f"({x} {'<' if op == 'min' else '>'} {y}{f' || isnan({x})' * (dtype.kind == 'f')}) ? {x} : {y}"
    if dtype.kind != "f":
        return f"({code.type_of(dtype)})({_on_integers(op, dtype, x, y)})"
    if op in ("add", "sub", "mul", "div"):
        return f"{x} {_OPERATORS[op]} {y}"
    return f"-{x}" if op == "neg" else f"{_RENAMED.get(op, op)}({', '.join(args)})"


def _on_integers(op: str, dtype: DType, x: str, y: str) -> str:
    """Signed overflow is undefined in C, so whatever may wrap is done unsigned."""
    unsigned, bits, is_signed = "(ulong)" if dtype.itemsize == 8 else "(uint)", 8 * dtype.itemsize, dtype.kind == "i"
    negated = f"0 - {unsigned}{x}"
    match op:
        case "neg":
            return negated
        case "abs":
            return f"{x} < 0 ? {negated} : {unsigned}{x}"
        case "not":
            return f"!{x}" if dtype == BOOL else f"~{x}"
        case "shl":
            return f"{unsigned}{y} < {bits} ? {unsigned}{x} << {y} : 0"
        case "shr":
            return f"{unsigned}{y} < {bits} ? {x} >> {y} : {f'{x} >> {bits - 1}' if is_signed else 0}"
        case "div" | "rem":
            by_minus_one = f"{y} == -1 ? {negated if op == 'div' else 0} : " * is_signed
            return f"{y} == 0 ? 0 : {by_minus_one}{x} {_OPERATORS[op]} {y}"
    return f"{unsigned}{x} {_OPERATORS[op]} {unsigned}{y}"
