import random

import pytest

from tests.support.formulas import SIGNED, M, N, random_formula
from tests.support.sampling import seeds
from ulna.ir import dims
from ulna.ir.size_program import SizeAssembler, interpreted
from ulna.native.sizes import evaluator

pytestmark = pytest.mark.parametrize("link", [interpreted, evaluator])


def results_of(link, formulas, values):
    assembler = SizeAssembler()
    return list(link(assembler.finish(map(assembler.value, formulas), list(values)))(list(values.values())))


@pytest.mark.parametrize("seed", seeds(3, 50))
def test_a_program_gives_what_plain_arithmetic_does(link, seed):
    rng = random.Random(seed)
    for _ in range(20):
        values = {N: rng.randint(0, 40), M: rng.randint(0, 3), SIGNED: rng.randint(-20, 20)}
        formulas, expected = zip(*(random_formula(rng, values, 4) for _ in range(10)), strict=True)
        assert results_of(link, formulas, values) == list(expected)


WIDE = dims.Symbol("wide", -(2**63), 2**64)


@pytest.mark.parametrize(
    ("formula", "wide", "signed", "expected"),
    [
        (WIDE.dim * WIDE.dim, 2**40, 0, 2**80),
        (dims.minimum(WIDE.dim * WIDE.dim, 7), 2**40, 0, 7),
        (WIDE.dim + 1, 2**63 - 1, 0, 2**63),
        (WIDE.dim // SIGNED.dim, -(2**63), -1, 2**63),
        (WIDE.dim // SIGNED.dim, 5, 0, 0),
        (WIDE.dim - 1, 2**64 - 1, 0, 2**64 - 2),
        (WIDE.dim * 2**70, 3, 0, 3 * 2**70),
        (dims.broadcast(WIDE.dim, SIGNED.dim), 1, 9, 9),
    ],
    ids=str,
)
def test_results_are_exact_at_the_edges(link, formula, wide, signed, expected):
    assert results_of(link, [formula], {WIDE: wide, SIGNED: signed}) == [expected]
