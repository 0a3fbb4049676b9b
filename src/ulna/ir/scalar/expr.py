"""Typed expressions for one element of a tensor.

Expressions are immutable and interned, so equal ones are the same object and shared parts are computed once.
`==` is therefore identity; `equal` compares elements.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from ulna.errors import ModelError, UnsupportedError
from ulna.ir.scalar import meaning
from ulna.ir.scalar.dtypes import (
    BOOL,
    FLOAT32,
    Array,
    DType,
    integer_limits,
    is_arithmetic,
    is_float,
    is_half,
    is_integer,
)

_COMPARISONS = frozenset(["lt", "le", "eq", "ne"])
_BITWISE = frozenset(["and", "or", "xor", "not", "shl", "shr"])
_ROUNDINGS = frozenset(["floor", "ceil", "trunc", "rint"])
_FLOAT_ONLY = frozenset(meaning.INEXACT) - {"div", "rem"}
_ON_BOOLEANS = frozenset(["and", "or", "xor", "not", "eq", "ne", "min", "max"])


class Expr:
    """An operation of `meaning` on `args`, or a leaf whose `data` says what it is. Build one with `make`."""

    __slots__ = ("__weakref__", "_below", "args", "data", "dtype", "op")

    def __init__(self, op: str, dtype: DType, args: tuple[Expr, ...], data: Any) -> None:
        self.op, self.dtype, self.args, self.data = op, dtype, args, data
        self._below: tuple[Expr, ...] | None = None
        """Its parts, once it has been walked. It is not among them, as a cycle would keep its buffers alive."""

    @property
    def value(self) -> Any:
        """A literal's number, and None for anything else."""
        return np.frombuffer(self.data, self.dtype)[0] if self.op == "literal" else None

    def __add__(self, other: Term) -> Expr:
        return call("add", self, other)

    def __radd__(self, other: Term) -> Expr:
        return call("add", other, self)

    def __sub__(self, other: Term) -> Expr:
        return call("sub", self, other)

    def __rsub__(self, other: Term) -> Expr:
        return call("sub", other, self)

    def __mul__(self, other: Term) -> Expr:
        return call("mul", self, other)

    def __rmul__(self, other: Term) -> Expr:
        return call("mul", other, self)

    def __truediv__(self, other: Term) -> Expr:
        return call("div", self, other)

    def __rtruediv__(self, other: Term) -> Expr:
        return call("div", other, self)

    def __neg__(self) -> Expr:
        return call("neg", self)

    def __abs__(self) -> Expr:
        return call("abs", self)

    def __lt__(self, other: Term) -> Expr:
        return call("lt", self, other)

    def __le__(self, other: Term) -> Expr:
        return call("le", self, other)

    def __gt__(self, other: Term) -> Expr:
        return call("lt", other, self)

    def __ge__(self, other: Term) -> Expr:
        return call("le", other, self)

    def __and__(self, other: Term) -> Expr:
        return call("and", self, other)

    def __or__(self, other: Term) -> Expr:
        return call("or", self, other)

    def __xor__(self, other: Term) -> Expr:
        return call("xor", self, other)

    def __invert__(self) -> Expr:
        return call("not", self)

    def __lshift__(self, other: Term) -> Expr:
        return call("shl", self, other)

    def __rshift__(self, other: Term) -> Expr:
        return call("shr", self, other)

    def __repr__(self) -> str:
        names: dict[Expr, str] = {}
        steps: list[str] = []
        for part in walk(self):
            if part.op in ("literal", "operand"):
                names[part] = str(part.value) if part.op == "literal" else f"x{part.data}"
                continue
            details = [names[arg] for arg in part.args] + ([] if part.data is None else [str(part.data)])
            names[part] = f"t{len(steps)}"
            steps.append(f"{names[part]} = {part.op}.{part.dtype}({', '.join(details)})")
        return "; ".join(steps) or names[self]


Term: TypeAlias = Expr | float
"""An expression, or a Python number that takes the type of the expressions beside it."""

_interned: weakref.WeakValueDictionary[Hashable, Expr] = weakref.WeakValueDictionary()


def make(op: str, dtype: DType, args: Sequence[Expr] = (), data: Hashable = None) -> Expr:
    """The expression with these parts, or a simpler one that gives the same bits. Types are not checked."""
    args = tuple(args)
    simpler = _simplified(op, dtype, args, data) if op in meaning.OPERATIONS else None
    key = op, dtype, args, data
    return simpler or _interned.get(key) or _interned.setdefault(key, Expr(op, dtype, args, data))


def _simplified(op: str, dtype: DType, args: tuple[Expr, ...], data: Hashable) -> Expr | None:
    first, last = args[0], args[-1]
    if first.op == last.op == "literal" and all(arg.op == "literal" for arg in args):
        return literal(meaning.compute(op, dtype, [np.asarray(arg.value) for arg in args], data), dtype)
    if op in ("cast", "bitcast") and first.dtype == dtype:
        return first
    if op == "cast" and first.op == "cast" and _is_lossless(first.args[0].dtype, first.dtype):
        source = first.args[0]
        if is_float(source.dtype) == is_float(first.dtype) or is_float(dtype):
            return make("cast", dtype, [source])
    if op in ("add", "mul", "min", "max") and first.op == "literal":
        return make(op, dtype, [last, first])
    if op == "select" and first.op == "literal":
        return args[1] if first.value else args[2]
    if last.op == "literal":
        is_zero = not any(last.data)
        if (op in ("mul", "div") and last.value == 1) or (
            is_zero and (op == "sub" or (op == "add" and is_integer(dtype)))
        ):
            return first
    return None


def _is_lossless(source: DType, target: DType) -> bool:
    if is_float(target) and not is_float(source):
        return target.itemsize > max(source.itemsize, 2)
    return (is_half(source) and target == FLOAT32) or np.can_cast(source, target)


def literal(value: Any, dtype: DType) -> Expr:
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise ModelError(f"the number {value} does not fit in 64 bits")
    array = np.asarray(value)
    if array.dtype != dtype:
        with np.errstate(all="ignore"):
            array = array.astype(dtype)
    return make("literal", dtype, data=array.tobytes())


@functools.lru_cache(64)
def operand(position: int, dtype: DType) -> Expr:
    """The element of a Map's input."""
    return make("operand", dtype, data=position)


def _typed(op: str, terms: Sequence[Term]) -> list[Expr]:
    dtypes = {term.dtype for term in terms if isinstance(term, Expr)}
    if len(dtypes) != 1:
        raise ModelError(f"{op} needs operands of one type, not {' and '.join(sorted(map(str, dtypes)))}")
    (dtype,) = dtypes
    return [term if isinstance(term, Expr) else literal(term, dtype) for term in terms]


def call(op: str, *terms: Term) -> Expr:
    """Apply an operation of `meaning` to operands of one type. Half floats are computed in float32."""
    args = _typed(op, terms)
    dtype = args[0].dtype
    if op in _ROUNDINGS and is_integer(dtype):
        return args[0]
    takes_type = (
        op not in _BITWISE if is_float(dtype) else op in _ON_BOOLEANS if dtype == BOOL else op not in _FLOAT_ONLY
    )
    if not (is_arithmetic(dtype) and takes_type):
        raise UnsupportedError(f"{op} of {dtype} is not supported")
    if is_half(dtype):
        result = call(op, *(cast(arg, FLOAT32) for arg in args))
        return result if op in _COMPARISONS else cast(result, dtype)
    return make(op, BOOL if op in _COMPARISONS else dtype, args)


def select(condition: Expr, if_true: Term, if_false: Term) -> Expr:
    if condition.dtype != BOOL:
        raise ModelError(f"a condition must be bool, not {condition.dtype}")
    choices = _typed("select", [if_true, if_false])
    return make("select", choices[0].dtype, [condition, *choices])


def cast(x: Expr, dtype: DType) -> Expr:
    """Convert by value. Floats become integers by truncation, saturated, with NaN as zero."""
    if x.dtype != dtype and not (is_arithmetic(x.dtype) and is_arithmetic(dtype)):
        raise UnsupportedError(f"a cast from {x.dtype} to {dtype} is not supported")
    return make("cast", dtype, [x])


def bitcast(x: Expr, dtype: DType) -> Expr:
    assert x.dtype.itemsize == dtype.itemsize
    return make("bitcast", dtype, [x])


def quantize(x: Expr, dtype: DType, zero_point: int = 0, within: tuple[int, int] | None = None) -> Expr:
    """`rint(x) + zero_point` of a float32, saturated to `within`, by default the range of `dtype` (8 or 16 bits)."""
    assert x.dtype == FLOAT32 and dtype.itemsize <= 2
    return make("quantize", dtype, [x], (zero_point, *(within or integer_limits(dtype))))


def walk(*roots: Expr, stop: Callable[[Expr], bool] | None = None) -> Iterator[Expr]:
    """Each distinct part once, operands first. The parts of an expression that `stop` picks are left out."""
    if stop is not None or len(roots) != 1:
        return _walk(roots, stop)
    (root,) = roots
    if root._below is None:
        root._below = tuple(_walk(root.args, None))
    return iter((*root._below, root))


def _walk(roots: Sequence[Expr], stop: Callable[[Expr], bool] | None) -> Iterator[Expr]:
    seen: set[Expr] = set()
    path: list[tuple[Expr | None, Iterator[Expr]]] = [(None, iter(roots))]
    while path:
        for expr in path[-1][1]:
            if expr not in seen:
                seen.add(expr)
                if (stop is None or not stop(expr)) and expr.args:
                    path.append((expr, iter(expr.args)))
                    break
                yield expr
        else:
            finished, _ = path.pop()
            if finished is not None:
                yield finished


def transform(root: Expr, rule: Callable[[Expr], Expr | None], stop: Callable[[Expr], bool] | None = None) -> Expr:
    """Rebuild from the leaves up. `rule` sees each part with its new operands, and may give a replacement."""
    done: dict[Expr, Expr] = {}
    for expr in walk(root, stop=stop):
        if stop is not None and stop(expr):
            done[expr] = expr
            continue
        args = expr.args and tuple(map(done.__getitem__, expr.args))
        rebuilt = expr if args == expr.args else make(expr.op, expr.dtype, args, expr.data)
        done[expr] = rule(rebuilt) or rebuilt
    return done[root]


def substitute(root: Expr, operands: Sequence[Expr]) -> Expr:
    return transform(root, lambda expr: operands[expr.data] if expr.op == "operand" else None)


def evaluate(root: Expr, operands: Sequence[Array]) -> Array:
    values: dict[Expr, Array] = {}
    for expr in walk(root):
        if expr.op in ("literal", "operand"):
            values[expr] = np.asarray(expr.value) if expr.op == "literal" else operands[expr.data]
        else:
            values[expr] = meaning.compute(expr.op, expr.dtype, [values[arg] for arg in expr.args], expr.data)
    return values[root]
