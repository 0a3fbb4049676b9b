import numpy as np
import pytest

from ulna.ir import scalar
from ulna.ir.scalar import meaning
from ulna.ir.scalar.dtypes import FLOAT32
from ulna.layers.builder import Builder, constant
from ulna.layers.quantized import reproducible

RANDOM = np.random.default_rng(0)
WIDE = np.float32(RANDOM.choice([-1, 1], 20_000) * 2 ** RANDOM.uniform(-40, 40, 20_000))
MODEST = np.float32(RANDOM.uniform(-9, 9, 20_000))
SPECIAL = np.float32([0, -0.0, 1, -1, 2, -3, 0.5, np.inf, -np.inf, np.nan])


def computed(op, *arrays):
    """By the reproducible formula, and by NumPy in float64."""
    expr = reproducible.expression(scalar.call(op, *(scalar.operand(i, FLOAT32) for i in range(len(arrays)))))
    assert not {part.op for part in scalar.walk(expr)} & meaning.INEXACT.keys()
    return scalar.evaluate(expr, arrays), meaning.compute(op, FLOAT32, [np.float64(each) for each in arrays])


@pytest.mark.parametrize(("op", "operands"), [("div", [WIDE, WIDE[::-1]]), ("sqrt", [abs(WIDE)])])
def test_quotients_and_roots_round_as_ieee_does(op, operands):
    np.testing.assert_array_equal(*computed(op, *operands))


def test_a_whole_quotient_is_exact():
    a, b = np.float32(np.indices((300, 300)) + 1)
    np.testing.assert_array_equal(computed("div", a * b, b)[0], a)


@pytest.mark.parametrize(
    ("op", "x"),
    [
        *((op, MODEST) for op in ("exp", "expm1", "log", "log1p", "tanh", "erf")),
        *((op, WIDE) for op in ("log", "log1p", "tanh", "erf")),
        ("expm1", WIDE[WIDE < 80]),
    ],
)
def test_functions_are_within_a_few_units_in_the_last_place(op, x):
    np.testing.assert_allclose(*computed(op, x), rtol=6e-7)


def test_a_power_loses_only_what_its_logarithm_does():
    np.testing.assert_allclose(*computed("pow", MODEST, np.round(MODEST[::-1]) / 2), rtol=6e-6)


@pytest.mark.parametrize("op", ["sqrt", "log", "log1p", "exp", "expm1", "tanh", "erf", "div"])
def test_zeros_infinities_and_nan_keep_their_meaning(op):
    operands = np.meshgrid(SPECIAL, SPECIAL) if op == "div" else [SPECIAL]
    np.testing.assert_allclose(*computed(op, *operands), rtol=6e-7)


def total(rows):
    with Builder():
        return reproducible.total(constant(rows, FLOAT32), [1]).array[:, 0]


def test_a_total_is_accurate_and_the_same_in_any_order():
    rows = MODEST.reshape(20, -1) * np.float32(2.0 ** np.arange(-80, 120, 10))[:, None]
    np.testing.assert_array_equal(total(rows), total(RANDOM.permuted(rows, axis=1)))
    assert np.all(abs(total(rows) - np.float64(rows).sum(1)) <= 1e-8 * abs(np.float64(rows)).sum(1))


def test_totals_of_zeros_infinities_and_nothing():
    rows = [[0, 0], [1, np.inf], [-np.inf, 1], [np.inf, -np.inf], [np.nan, 1], [3e38, -3e38]]
    np.testing.assert_array_equal(total(rows), [0, np.inf, -np.inf, np.nan, np.nan, 0])
    np.testing.assert_array_equal(total([[], []]), [0, 0])


def test_the_largest_term_fits_its_fixed_point():
    almost_two = np.nextafter(np.float32(2), 0)
    np.testing.assert_array_equal(total([[almost_two, 0], [-almost_two, 0]]), [almost_two, -almost_two])
