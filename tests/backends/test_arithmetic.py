"""Every scalar operation, on awkward values, against its NumPy meaning."""

import itertools

import numpy as np
import pytest

from ulna.ir import scalar
from ulna.ir.scalar import meaning
from ulna.ir.scalar.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, bfloat16, is_float
from ulna.layers import builder
from ulna.layers.tensor import elementwise

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
TYPES = [BOOL, *INTEGERS, FLOAT16, bfloat16(), FLOAT32, FLOAT64]
UNARY = {"neg", "abs", "not", "floor", "ceil", "trunc", "rint"}
BINARY = {*meaning.EXACT, "div", "rem"} - UNARY - {"select"}


def awkward(dtype):
    if not is_float(dtype):
        values = [0, 1, 2, 3, 7, 8, 31, 32, 63, 64, 100, -1, -3, -7, *(2**n - d for n in (7, 15, 31) for d in (0, 1))]
        return np.array([*values, 2**63 - 1, -(2**63)]).astype(dtype)
    values = [
        0,
        0.5,
        1,
        1.5,
        2.5,
        0.3,
        127.5,
        255.9,
        65504,
        65520,
        2**31,
        2**63,
        1e30,
        6e-8,
        1 + 2**-11 + 2**-40,
        np.inf,
    ]
    with np.errstate(over="ignore"):
        return np.array([*values, *(-value for value in values), -0.0, np.nan]).astype(dtype)


def compute(target, functions, *arrays):
    """Each function of the arrays, on the target and by its meaning."""
    with builder.Builder() as graph:
        ports = [builder.input_port(f"x{i}", x.dtype, x.shape) for i, x in enumerate(arrays)]
        nodes = {name: elementwise.apply(each, *(port.node for port in ports)) for name, each in functions.items()}
        model = target.compile(graph.finish(ports, [builder.output_port(*each) for each in nodes.items()]))
    found = model.run({port.name: x for port, x in zip(ports, arrays, strict=True)})
    operands = [scalar.operand(i, x.dtype) for i, x in enumerate(arrays)]
    return [(name, found[name], scalar.evaluate(each(*operands), arrays)) for name, each in functions.items()]


def assert_equal(results):
    for name, found, expected in results:
        assert found.dtype == expected.dtype
        wide = FLOAT64 if is_float(found.dtype) else found.dtype
        np.testing.assert_array_equal(found.astype(wide), expected.astype(wide), name)


@pytest.mark.parametrize("dtype", [*INTEGERS, FLOAT32, FLOAT64], ids=str)
def test_exact_operations(target, dtype):
    a, b = np.array(list(itertools.product(awkward(dtype), repeat=2)), dtype).T
    ops = (UNARY | BINARY) - ({"and", "or", "xor", "not", "shl", "shr"} if is_float(dtype) else set())
    functions = {op: lambda *x, op=op: scalar.call(op, *x[: 1 if op in UNARY else 2]) for op in sorted(ops)}
    assert_equal(compute(target, functions, a, b))


@pytest.mark.parametrize("source", TYPES, ids=str)
def test_casts(target, source):
    assert_equal(compute(target, {str(to): lambda x, to=to: scalar.cast(x, to) for to in TYPES}, awkward(source)))


@pytest.mark.parametrize("dtype", [FLOAT16, bfloat16()], ids=str)
def test_every_half_float_converts_both_ways(target, dtype):
    halves = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        ties = (halves.astype(FLOAT32) + np.roll(halves, 1).astype(FLOAT32)) / 2
        functions = {"up": lambda x, _: scalar.cast(x, FLOAT32), "down": lambda _, y: scalar.cast(y, dtype)}
        assert_equal(compute(target, functions, halves, ties))


@pytest.mark.parametrize("count", [3, 37])
def test_quantizing_rounds_to_even_and_saturates(target, count):
    cases = [("i1", -128, None), ("i1", 5, (5, 90)), ("u1", 131, None), ("u1", 0, (9, 200)), ("i2", -7, None)]
    functions = {str(case): lambda x, case=case: scalar.quantize(x, np.dtype(case[0]), *case[1:]) for case in cases}
    and_back = {f"{name} and back": lambda x, f=f: scalar.cast(f(x), FLOAT32) - 5 for name, f in functions.items()}
    x = np.concatenate([awkward(FLOAT32), np.arange(-300, 300, 0.5, FLOAT32)])
    rows = np.resize(x, (len(x), count))
    assert_equal(compute(target, functions | and_back, rows[:1] if count == 3 else rows))


def test_other_functions_are_within_a_few_units_in_the_last_place(target):
    grid = np.geomspace(1e-6, 200, 4000)
    x = np.concatenate([grid, -grid, [0, 88.7, 88.8, np.inf, -np.inf, np.nan]]).astype(FLOAT32)
    ops = sorted(set(meaning.INEXACT) - {"div", "rem", "muladd", "pow", "atan2"})
    for name, found, _ in compute(target, {op: lambda x, op=op: scalar.call(op, x) for op in ops}, x):
        with np.errstate(over="ignore"):
            expected = meaning.compute(name, FLOAT64, [x.astype(FLOAT64)]).astype(FLOAT32)
        np.testing.assert_allclose(found, expected, rtol=6e-7, atol=3e-38, err_msg=name)


def test_logarithms_and_sines_keep_their_precision_at_their_roots_and_for_any_magnitude(target):
    roots = np.arange(1, 2**22, 997) * (np.pi / 2)
    x = np.concatenate([roots, -roots, 1 + np.arange(-500, 500) * 2.0**-20, np.geomspace(2e-38, 3e38, 3000)])
    x = np.random.default_rng(0).permutation(x.astype(FLOAT32))
    functions = {op: lambda x, op=op: scalar.call(op, x) for op in ["log", "log1p", "sin", "cos"]}
    for name, found, _ in compute(target, functions, x):
        expected = meaning.compute(name, FLOAT64, [x.astype(FLOAT64)])
        np.testing.assert_allclose(found, expected, rtol=6e-7, err_msg=name)
