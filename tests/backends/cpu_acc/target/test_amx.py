import logging
import platform

import ml_dtypes
import numpy as np
import pytest

import ulna
from benchmarks.agreement import relative_error
from benchmarks.arm_loops import assembly_of
from tests.support.cpu import kernels_that_agree
from tests.support.gpu_templates import load_on
from tests.support.guards import guard_every_buffer
from tests.support.onnx import Net, assert_close, floats, integers
from tests.support.tile_unit import PlainTileUnit, stand_in_isa
from ulna.backends.cpu_acc import CpuAcc
from ulna.backends.cpu_acc.target import amx
from ulna.backends.cpu_acc.target.isa import ISAS, runnable_isas
from ulna.backends.cpu_acc.templates.matmul.padded import PaddedImages
from ulna.native import cpu
from ulna.runtime.model import time_steps


def isas(*names):
    """Make a fixture of the stand-in, and those of these instruction sets that this CPU has."""

    @pytest.fixture(params=["stand-in", *(name for name in names if name in runnable_isas())])
    def fixture(request, monkeypatch):
        guard_every_buffer(monkeypatch.setattr)
        if request.param != "stand-in":
            return ISAS[request.param]
        monkeypatch.setattr(amx, "TileUnit", PlainTileUnit)
        return stand_in_isa()

    return fixture


tiled, with_bfloats = isas("amx"), isas("amx", "avx512-bf16")


def quantized(op, dtype, shape, weights_shape, **attributes):
    net = Net()
    x = net.DequantizeLinear(net.input("x", shape, dtype), 0.02, dtype(9))
    y = net.node(op, x, net.DequantizeLinear(integers(np.int8, *weights_shape), 0.01), **attributes)
    return net.build(y=net.QuantizeLinear(y, 0.4, dtype(20)))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(
    "sizes", [(64, 128, 64), (49, 256, 40), (17, 100, 33), (300, 1024, 32), (None, 192, 70)], ids=str
)
def test_a_product_of_bytes_gives_the_same_integers(tiled, dtype, sizes):
    rows, depth, _ = sizes
    runs = [{"x": integers(dtype, count, depth)} for count in ([rows] if rows else [70, 1, 32, 0])]
    assert "in 32x32" in kernels_that_agree(tiled, quantized("MatMul", dtype, sizes[:2], sizes[1:]), *runs)


@pytest.mark.parametrize(("weights", "options"), [((40, 24, 3, 3), {"pads": [1] * 4}), ((64, 12, 3, 3), {"group": 2})])
def test_a_convolution_of_bytes_gives_the_same_integers(tiled, weights, options):
    content = quantized("Conv", np.uint8, (2, 24, 9, 7), weights, **options)
    assert "in 32x32" in kernels_that_agree(tiled, content, {"x": integers(np.uint8, 2, 24, 9, 7)})


@pytest.mark.parametrize(
    ("shape", "size", "options"),
    [
        ((1, 64, 14, 14), (3, 3), {"pads": [1] * 4}),
        ((3, 128, 7, 7), (3, 3), {"pads": [1] * 4}),
        ((1, 64, 30, 21), (3, 2), {}),
        ((2, 64, 20, 19), (3, 3), {"pads": [2, 0, 1, 3], "dilations": [2, 1]}),
        ((1, 64, 30, 30), (1, 3), {"pads": [2, 4, 0, 0]}),
        ((2, 512, 90), (5,), {"pads": [2, 2]}),
        ((None, 64, None, None), (3, 3), {"pads": [1] * 4}),
    ],
    ids=str,
)
def test_a_convolution_reads_its_padded_images(tiled, shape, size, options, monkeypatch):
    staged, block = [], PaddedImages.block
    monkeypatch.setattr(PaddedImages, "block", lambda *given: staged.append(1) or block(*given))
    shapes = [shape] if shape[0] else [(2, 64, 9, 11), (1, 64, 1, 1), (0, 64, 3, 3)]
    content = quantized("Conv", np.uint8, shape, (40, shape[1], *size), **options)
    kernels_that_agree(tiled, content, *({"x": integers(np.uint8, *each)} for each in shapes))
    assert staged


@pytest.mark.parametrize("threads", [4, 16])
@pytest.mark.parametrize("size", [1, 3])
def test_many_threads_share_the_squares(tiled, threads, size):
    content = quantized("Conv", np.int8, (1, 256, 14, 14), (150, 256, size, size), pads=[size // 2] * 4)
    x = integers(np.int8, 1, 256, 14, 14)
    found = load_on(content, CpuAcc(threads, tiled)).run(x)["y"]
    np.testing.assert_array_equal(found, ulna.load(content, backends=["CpuRef"]).run(x)["y"])


def halved(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float64)


def dense(weights, rows="rows"):
    net = Net()
    return net.build(y=net.Add(net.MatMul(net.input("x", [rows, len(weights)]), weights), weights[0]))


@pytest.mark.parametrize(("depth", "columns"), [(64, 32), (75, 50), (1024, 33)])
def test_bfloat16_rounds_the_operands_and_sums_in_float32(with_bfloats, depth, columns):
    weights = floats(depth, columns)
    model = load_on(dense(weights), CpuAcc(2, with_bfloats, precision="bfloat16"))
    model.run(np.full((70, depth), np.nan, np.float32))  # so that what is left in the scratch would show
    for x in (floats(rows, depth) for rows in (70, 1, 32)):
        assert_close(model.run(x)["y"], (halved(x) @ halved(weights) + weights[0]).astype(np.float32))


def test_bfloat16_reaches_convolutions(with_bfloats):
    net, weights, x = Net(), floats(40, 35, 3, 3), floats(1, 35, 20, 20)
    content = net.build(y=net.Conv(net.input("x", x.shape), weights))
    windows = np.lib.stride_tricks.sliding_window_view(halved(x), (3, 3), (2, 3))
    found = load_on(content, CpuAcc(2, with_bfloats, precision="bfloat16")).run(x)["y"]
    assert_close(found, np.einsum("nchwij,ocij->nohw", windows, halved(weights)).astype(np.float32))


def test_bfloat16_is_stored_between_products(with_bfloats):
    net, first, second, x = Net(), floats(64, 96), floats(96, 32), floats(70, 64)
    content = net.build(y=net.MatMul(net.Relu(net.MatMul(net.input("x", x.shape), first)), second))
    model = load_on(content, CpuAcc(2, with_bfloats, precision="bfloat16"))
    assert [each.step.product_type for each in time_steps(model, x)] == ["float32", "bfloat16"]
    expected = halved(np.maximum(halved(x) @ halved(first), 0)) @ halved(second)
    assert relative_error(model.run(x)["y"], expected) < 1e-3  # a sum that is nearly a tie may round either way


@pytest.mark.parametrize("is_causal", [0, 1])
@pytest.mark.parametrize(
    ("queries", "keys", "depth", "width"), [(64, 96, 64, 64), (49, 49, 32, 32), (70, 201, 40, 24), (None, None, 33, 50)]
)
def test_attention_is_made_in_bfloat16(tiled, queries, keys, depth, width, is_causal):
    net = Net(opset=23)
    shapes = {"q": (1, 4, queries, depth), "k": (1, 2, keys, depth), "v": (1, 2, keys, width)}
    lengths = {"q": "queries", "k": "keys", "v": "keys"}
    operands = [net.input(name, [size or lengths[name] for size in shape]) for name, shape in shapes.items()]
    content = net.build(y=net.Attention(*operands, is_causal=is_causal))
    model, reference = load_on(content, CpuAcc(2, tiled, precision="bfloat16")), ulna.load(content, backends=["CpuRef"])
    for counts in [(queries, keys)] if queries else [(130, 97), (64, 1), (20, 33), (3, 70)]:
        feeds = {name: floats(*shape[:2], counts[name != "q"], shape[3]) for name, shape in shapes.items()}
        model.run({name: np.full_like(x, np.nan) for name, x in feeds.items()})  # so that old scratch would show
        error = relative_error(model.run(feeds)["y"], reference.run(feeds)["y"])
        assert (1e-4 if counts[0] >= 32 else 0) <= error < 1e-2


def test_attention_reads_and_writes_bfloat16_between_products(with_bfloats):
    net = Net(opset=23)
    x = net.input("x", [1, "tokens", 64])
    mixed = net.Attention(*(net.MatMul(x, floats(64, 64) / 8) for _ in range(3)), q_num_heads=2, kv_num_heads=2)
    content = net.build(y=net.MatMul(mixed, floats(64, 40)))
    model, reference = (
        load_on(content, CpuAcc(2, with_bfloats, precision="bfloat16")),
        ulna.load(content, backends=["CpuRef"]),
    )
    for x in (floats(1, tokens, 64) for tokens in (100, 20, 3)):
        assert relative_error(model.run(x)["y"], reference.run(x)["y"]) < 2e-2


def test_floats_stay_in_float32_unless_asked(tiled):
    steps = time_steps(load_on(dense(floats(64, 32)), CpuAcc(1, tiled)), floats(70, 64))
    assert "32x32" not in str(steps[0].step.kernel)


def test_a_cpu_without_bfloat16_computes_in_float32_and_says_so(monkeypatch, caplog):
    monkeypatch.setenv("ULNA_CPU_ISA", "portable")
    content, x = dense(floats(64, 32)), floats(70, 64)
    with caplog.at_level(logging.INFO, "ulna"):
        found = ulna.load(content, precision="bfloat16").run(x)["y"]
    assert "CpuAcc computes in float32" in caplog.text
    np.testing.assert_array_equal(found, ulna.load(content).run(x)["y"])


@pytest.mark.parametrize(("answer", "kept"), [(0, {"avx2", "amx-tile", "amx-int8"}), (-1, {"avx2"})])
def test_amx_is_used_only_if_the_system_allows_it(answer, kept):
    calls = []
    found = cpu.permitted({"avx2", "amx-tile", "amx-int8"}, "linux", lambda *given: calls.append(given) or answer)
    assert (found, calls) == (kept, [(158, 0x1023, 18)])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="this instruction set belongs to x86-64")
@pytest.mark.parametrize(("dtype", "instruction"), [(np.int8, "tdpbssd"), (np.uint8, "tdpbusd")])
def test_the_real_instructions_compile(dtype, instruction):
    assembly = assembly_of(quantized("MatMul", dtype, (64, 256), (256, 64)), "amx")
    assert [assembly.count(each) for each in ("ldtilecfg", instruction, "tilerelease")] == [1, 4, 1]
