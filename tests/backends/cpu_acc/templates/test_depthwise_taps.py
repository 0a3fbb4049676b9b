"""The arithmetic of depthwise layers of bytes. `tests/aarch64` runs Arm's."""

import dataclasses
import platform

import numpy as np
import pytest

from benchmarks.arm_loops import assembly_of, layer
from tests.support.cpu import kernels_that_agree
from tests.support.depthwise import integer_layer
from tests.support.guards import guard_every_buffer
from tests.support.sampling import seeds
from ulna.backends.cpu_acc.target import dots
from ulna.backends.cpu_acc.target.isa import ISAS, runnable_isas


@pytest.mark.parametrize("seed", seeds(18, 150))
def test_any_window_gives_the_exact_sums(isa, seed):
    content, runs = integer_layer(seed)
    assert "depthwise" in kernels_that_agree(isa, content, *runs)


def plain_dot_of_bytes(code, kind, total, left, right):
    """What `vpdpbusd` does, in instructions that any CPU has."""
    left, right = (code.convert("bitcast", each, "i8", 4 * total.lanes) for each in (left, right))
    products = code.binary("mul", code.convert("zext", left, "i32"), code.convert("sext", right, "i32"))
    for first in range(4):
        total = code.binary("add", total, code.shuffle(products, range(first, products.lanes, 4)))
    return total


@pytest.mark.parametrize("seed", seeds(9, 60))
def test_the_code_round_a_dot_of_bytes_gives_the_exact_sums(monkeypatch, seed):
    guard_every_buffer(monkeypatch.setattr)
    monkeypatch.setattr(dots, "dot", plain_dot_of_bytes)
    isa = dataclasses.replace(ISAS[runnable_isas()[-1]], name="bytes", byte_dot=ISAS["avx2-vnni"].byte_dot)
    content, runs = integer_layer(seed)
    assert "depthwise" in kernels_that_agree(isa, content, *runs)


ON_X86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="this instruction set belongs to x86-64")
MULTIPLIES = "fmla", "vfmadd", "smlal", "sdot", "vpdpbusd", "vpdpwssd", "vpmaddwd"
"""The last comes last because LLVM may split a `vpdpwssd` into it and an addition."""


@pytest.mark.parametrize(
    ("name", "dtype", "dilation", "expected"),
    [
        ("neon", np.int8, 1, "smlal"),
        ("neon-dot", np.int8, 1, "sdot"),
        ("neon-dot", np.int8, 6, "sdot"),
        ("neon-dot", np.uint8, 1, "sdot"),
        ("neon-dot", np.uint8, 6, "smlal"),
        pytest.param("avx2", np.int8, 1, "vpmaddwd", marks=ON_X86),
        pytest.param("avx2", np.int8, 2, "vfmadd", marks=ON_X86),
        pytest.param("avx512-vnni", np.int8, 1, "vpdpbusd", marks=ON_X86),
        pytest.param("avx512-vnni", np.uint8, 1, "vpdpwssd", marks=ON_X86),
    ],
)
def test_a_layer_takes_the_multiply_that_suits_it(name, dtype, dilation, expected):
    content = layer("Conv", dtype, [1, 32, 20, 20], [32, 1, 3, 3], group=32, dilations=[dilation] * 2)
    assembly = assembly_of(content, name)
    assert next(each for each in MULTIPLIES if each in assembly) == expected
