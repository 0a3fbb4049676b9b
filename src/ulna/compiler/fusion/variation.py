"""Which parts of a kernel's expression change inside a loop, and which can be computed before it."""

from __future__ import annotations

from collections.abc import Iterator

from ulna.compiler.fusion.kernels import is_fold, parts_of
from ulna.ir import scalar
from ulna.ir.scalar import Expr


def varying_along_row(root: Expr) -> set[Expr]:
    varying: set[Expr] = set()
    for expr in scalar.walk(root):
        if (
            expr.op == "product"
            or (expr.op == "index" and expr.data.strides[-1] != 0)
            or not varying.isdisjoint(expr.args)
        ):
            varying.add(expr)
    return varying


def varying_with_counters(root: Expr) -> set[Expr]:
    varying: set[Expr] = set()
    for expr in scalar.walk(root):
        if (expr.op == "index" and expr.data.inner) or not (is_fold(expr) or varying.isdisjoint(expr.args)):
            varying.add(expr)
    return varying


def _largest_outside(root: Expr, varying: set[Expr]) -> Iterator[Expr]:
    return (part for part in scalar.walk(root, stop=lambda part: part not in varying) if part not in varying)


def fixed_along_row(root: Expr) -> Iterator[Expr]:
    return _largest_outside(root, varying_along_row(root) | varying_with_counters(root))


def fixed_in_fold(fold: Expr) -> Iterator[Expr]:
    return _largest_outside(fold.args[0], varying_with_counters(fold.args[0]))


def shares_a_fold(root: Expr) -> bool:
    """Whether all of a row needs the result of one fold, as in a softmax."""
    return not varying_along_row(root).issuperset(parts_of(root, "fold"))


def address_terms(load: Expr) -> Iterator[Expr]:
    """The terms whose sum is a load's address."""
    terms = [load.args[0]]
    while terms:
        term = terms.pop()
        if term.op == "add":
            terms += term.args
        else:
            yield term


def is_scattered(load: Expr, varying: set[Expr]) -> bool:
    """Whether neighbours in a row read from places that no stride describes."""
    return any(term in varying and term.op != "index" for term in address_terms(load))
