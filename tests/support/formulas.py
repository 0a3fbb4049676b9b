"""Random size formulas, each with its value."""

import operator

from ulna.ir import dims
from ulna.ir.dims import Symbol

N, M, SIGNED = Symbol("n"), Symbol("m"), Symbol("signed", -20, 20)

OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (dims.minimum, min),
    (dims.maximum, max),
    (operator.floordiv, operator.floordiv),
    (operator.floordiv, operator.floordiv),
    (operator.mod, operator.mod),
    (lambda a, b: dims.if_negative(a, b, 3), lambda a, b: b if a < 0 else 3),
    (lambda a, b: dims.if_zero(a, 5, b), lambda a, b: 5 if a == 0 else b),
]


def random_formula(rng, values, depth):
    """A formula, and what plain arithmetic gives for it at `values`."""
    if depth == 0 or rng.random() < 0.15:
        leaf = rng.choice([*values, rng.randint(-6, 9), rng.randint(2, 4)])
        return (leaf.dim, values[leaf]) if isinstance(leaf, Symbol) else (leaf, leaf)
    (a, a_value), (b, b_value) = (
        random_formula(rng, values, depth - 1),
        random_formula(rng, values, rng.randrange(depth)),
    )
    symbolic, plain = rng.choice(OPERATIONS if b_value else OPERATIONS[:5])
    return symbolic(a, b), plain(a_value, b_value)
