"""CpuAcc's random bits, and the rules about seeds that it shares with CpuRef."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.gpu_templates import load_on
from tests.support.onnx import Net, assert_same_bits
from tests.support.targets import model_on
from ulna.backends import open_backends
from ulna.backends.cpu_acc import CpuAcc
from ulna.backends.cpu_ref import CpuRef
from ulna.ir import ops
from ulna.ir.reference import host
from ulna.ir.scalar.dtypes import UINT32, UINT64
from ulna.ir.types import TensorType
from ulna.layers.builder import Builder, emit, input_port, output_port, size_scalar

on_both = pytest.mark.parametrize("backend", ["CpuAcc", "CpuRef"])


def drawing(backend, seed, change=lambda op: op):
    """Give a function that draws 8 words, from a model that has passed through bytes."""
    with Builder() as builder:
        draw = emit(change(ops.Host("next_draw", TensorType(UINT64, (3,)), {"seed": seed})), size_scalar(2))
        words = emit(ops.Host("philox", TensorType(UINT32, (2, 4))), draw, size_scalar(2))
        graph = builder.finish([], [output_port("y", words)])
    model = model_on(graph, open_backends([backend], threads=2), is_stored=True)
    return lambda *_: model.run({})["y"].tobytes()


@on_both
@pytest.mark.parametrize("seed", [0, 2**128 - 1])
def test_a_seeded_series_goes_on_from_run_to_run_and_starts_anew_with_each_load(backend, seed):
    draw, reference = drawing(backend, seed), drawing("CpuRef", seed)
    first, second = draw(), draw()
    assert first != second
    assert [first, second] == [reference(), reference()]


@on_both
def test_unseeded_draws_never_repeat(backend):
    assert len({draw() for draw in (drawing(backend, None), drawing(backend, None)) for _ in range(2)}) == 4


@on_both
@pytest.mark.parametrize("seed", [None, 7])
def test_a_fixed_draw_always_repeats(backend, seed):
    draw = drawing(backend, seed, host.with_fixed_draw)
    assert draw() == draw()


@on_both
def test_concurrent_runs_share_out_one_series(backend):
    with ThreadPoolExecutor(4) as pool:
        found = sorted(pool.map(drawing(backend, 7), range(400)))
    assert found == sorted(map(drawing(backend, 7), range(400)))


@pytest.mark.parametrize("threads", [1, 3])
def test_the_numbers_are_cpu_ref_s_on_any_number_of_threads(isa, threads):
    net = Net()
    x = net.input("x", ["length"])
    content = net.build(uniform=net.RandomUniformLike(x, seed=1.0), normal=net.RandomNormalLike(x, seed=2.0))
    model, reference = load_on(content, CpuAcc(threads, isa)), load_on(content, CpuRef())
    for length in [1, 0, 31, 70, 100_003]:
        found, expected = (each.run(np.zeros(length, np.float32)) for each in (model, reference))
        assert_same_bits(found["uniform"], expected["uniform"])
        np.testing.assert_allclose(found["normal"], expected["normal"], rtol=1e-6)


def test_blocks_stay_in_bounds_and_their_counter_carries(isa):
    with Builder() as builder:
        draw = input_port("draw", UINT64, [3])
        words = emit(ops.Host("philox", TensorType(UINT32, (37, 4))), draw.node, size_scalar(37))
        graph = builder.finish([draw], [output_port("y", words)])
    model, reference = model_on(graph, [CpuAcc(2, isa)]), model_on(graph, [CpuRef()])
    for position in [2**32 - 5, 2**64 - 5]:
        feed = np.array([2**64 - 3, 2**63 + 1, position], UINT64)
        assert_same_bits(model.run(feed)["y"], reference.run(feed)["y"])
