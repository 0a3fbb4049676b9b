"""One description of an element, which NumPy evaluates and the backends print as code."""

from ulna.ir.scalar.expr import (
    Expr,
    Term,
    bitcast,
    call,
    cast,
    evaluate,
    literal,
    make,
    operand,
    quantize,
    select,
    substitute,
    transform,
    walk,
)

__all__ = [
    "Expr",
    "Term",
    "bitcast",
    "call",
    "cast",
    "evaluate",
    "literal",
    "make",
    "operand",
    "quantize",
    "select",
    "substitute",
    "transform",
    "walk",
]
