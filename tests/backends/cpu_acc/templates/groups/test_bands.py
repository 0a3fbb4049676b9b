"""Chains of layers that run a band at a time."""

import dataclasses
import tracemalloc

import numpy as np
import pytest

import ulna
from tests.support.cpu import kernels_that_agree
from tests.support.gpu_templates import load_on
from tests.support.guards import guard_every_buffer
from tests.support.onnx import Net, floats, integers
from tests.support.tile_unit import PlainTileUnit, stand_in_isa
from ulna.backends.cpu_acc import CpuAcc
from ulna.backends.cpu_acc.target import amx
from ulna.backends.cpu_acc.target.isa import chosen_isa
from ulna.backends.cpu_acc.templates.groups import choice
from ulna.native.topology import Caches
from ulna.runtime.model import time_steps

WIDE = 40


@pytest.fixture
def small(monkeypatch):
    """Group even the smallest tensors, and give an instruction set a cache so small that they take several bands."""
    guard_every_buffer(monkeypatch.setattr)
    monkeypatch.setattr(choice, "_LEAST_INNER_BYTES", 0)
    monkeypatch.setattr(choice, "_WEIGHTS_SHARE", 0)
    return lambda isa: dataclasses.replace(isa, caches=Caches(second=4096))


def conv(net, x, *shape, is_quantized=False, **options):
    if not is_quantized:
        return net.Relu(net.Conv(x, floats(*shape), floats(shape[0]), **options))
    y = net.Conv(x, net.DequantizeLinear(integers(np.int8, *shape), 0.01), **options)
    return net.DequantizeLinear(net.QuantizeLinear(y, 0.1, np.int8(3)), 0.1, np.int8(3))


def inverted_residual(shape, size=3, *, is_quantized=False, **window):
    net, channels = Net(), shape[1]
    x = net.input("x", shape, np.int8 if is_quantized else np.float32)
    x = net.DequantizeLinear(x, 0.02, np.int8(-5)) if is_quantized else x
    y = conv(net, x, WIDE, channels, 1, 1, is_quantized=is_quantized)
    y = conv(net, y, WIDE, 1, size, size, is_quantized=is_quantized, group=WIDE, **window)
    return net.build(y=conv(net, y, 17, WIDE, 1, 1, is_quantized=is_quantized))


def links_in(names):
    """The most in one kernel, not counting the copy that puts an input's channels last."""
    return max(name.count(" > ") + 1 - name.startswith("copy") for name in names.split(" | "))


@pytest.mark.parametrize(
    "window",
    [
        {"pads": [1] * 4},
        {},
        {"strides": [2, 2], "pads": [0, 0, 1, 1]},
        {"strides": [4, 1]},
        {"size": 5, "pads": [2] * 4},
        {"size": 5, "strides": [2, 2], "pads": [1, 1, 2, 2]},
        {"dilations": [2, 2], "pads": [2] * 4},
        {"pads": [9, 1, 9, 1]},
    ],
    ids=str,
)
def test_the_halo_is_carried_from_band_to_band(small, window):
    shape = 2, 8, 41, 7
    content = inverted_residual(shape, **window)
    assert links_in(kernels_that_agree(small(chosen_isa()), content, {"x": floats(*shape)})) == 3


@pytest.mark.parametrize("is_quantized", [False, True])
def test_a_picture_may_have_any_size(small, isa, is_quantized):
    content = inverted_residual(["batch", 8, "height", "width"], is_quantized=is_quantized, pads=[1] * 4)
    shapes = [(2, 8, 23, 9), (1, 8, 1, 1), (1, 8, 2, 30), (0, 8, 3, 3)]
    runs = [{"x": integers(np.int8, *shape) if is_quantized else floats(*shape)} for shape in shapes]
    assert links_in(kernels_that_agree(small(isa), content, *runs)) == 3


def test_bands_run_on_the_tile_unit(small, monkeypatch):
    monkeypatch.setattr(amx, "TileUnit", PlainTileUnit)
    net, shape = Net(), (2, 64, 19, 5)
    y = conv(net, net.DequantizeLinear(net.input("x", shape, np.int8), 0.02), 128, 64, 1, 1, is_quantized=True)
    y = conv(net, y, 128, 1, 3, 3, is_quantized=True, group=128, pads=[1] * 4)
    content = net.build(y=conv(net, y, 24, 128, 1, 1, is_quantized=True))
    names = kernels_that_agree(small(stand_in_isa()), content, {"x": integers(np.int8, *shape)})
    assert (links_in(names), names.count("in 32x32")) == (3, 2)


def after_a_stem(net):
    y = conv(net, net.input("x", [1, 3, 45, 22]), WIDE, 3, 3, 3, strides=[2, 2])
    return conv(net, conv(net, y, WIDE, 1, 3, 3, group=WIDE, pads=[1] * 4), 8, WIDE, 1, 1)


def with_a_norm(net):
    y = net.Transpose(
        conv(net, net.input("x", [1, WIDE, 21, 6]), WIDE, 1, 7, 7, group=WIDE, pads=[3] * 4), perm=[0, 2, 3, 1]
    )
    return net.MatMul(net.Relu(net.MatMul(net.LayerNormalization(y, floats(WIDE)), floats(WIDE, 64))), floats(64, 9))


def perceptron(net):
    x = net.input("x", [301, 24])
    return net.Add(net.MatMul(net.Tanh(net.MatMul(x, floats(24, 64))), floats(64, 24)), x)


def with_a_second_reader(net):
    wide = conv(net, net.input("x", [1, 8, 20, 6]), WIDE, 8, 1, 1)
    return net.Add(conv(net, wide, WIDE, 1, 3, 3, group=WIDE, pads=[1] * 4), wide)


def with_a_narrow_waist(net):
    return net.MatMul(net.Relu(net.MatMul(net.input("x", [301, 64]), floats(64, 8))), floats(8, 64))


@pytest.mark.parametrize(
    ("form", "links"),
    [(after_a_stem, 3), (with_a_norm, 4), (perceptron, 2), (with_a_second_reader, 1), (with_a_narrow_waist, 1)],
)
def test_which_chains_are_grouped(small, form, links):
    net = Net()
    content = net.build(y=form(net))
    feeds = {"x": floats(*ulna.load(content, backends=["CpuRef"]).inputs[0].shape)}
    assert links_in(kernels_that_agree(small(chosen_isa()), content, feeds)) == links


def test_bands_give_the_very_bits_of_separate_layers(small, monkeypatch):
    content, x = inverted_residual((1, 8, 41, 7), pads=[1] * 4), floats(1, 8, 41, 7)
    together = load_on(content, CpuAcc(3, small(chosen_isa()))).run(x)["y"]
    monkeypatch.setattr(choice, "suits_chain", lambda *_: False)
    assert together.tobytes() == load_on(content, CpuAcc(3)).run(x)["y"].tobytes()


def test_a_large_expanded_tensor_is_never_stored_whole():
    x = floats(1, 8, 1000, 100)
    model = load_on(inverted_residual(x.shape, strides=[2, 2]), CpuAcc(1))
    tracemalloc.start()
    try:
        model.run(x)
        assert tracemalloc.get_traced_memory()[1] < WIDE * x[0, 0].nbytes * 0.7
    finally:
        tracemalloc.stop()


def test_small_layers_stay_apart():
    x = floats(1, 8, 14, 14)
    steps = time_steps(load_on(inverted_residual(x.shape), CpuAcc(1)), x)
    assert links_in(" | ".join(str(each.step.kernel) for each in steps)) == 1
