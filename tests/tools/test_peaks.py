import numpy as np
import pytest

import ulna
from tests.support.onnx import Net, floats
from tests.support.sampling import IS_FULL
from ulna.tools import peaks
from ulna.tools.peaks import Peaks


@pytest.mark.parametrize(
    ("product_type", "bound"),
    [("float32", "float32"), ("uint8", "int8"), ("float16", None), ("float64", None)],
)
def test_the_cpu_has_a_peak_for_each_type_that_it_multiplies(product_type, bound):
    peak = Peaks("CpuAcc", threads=1, seconds=0).arithmetic(product_type)
    assert (peak and peak.bound) == bound


@pytest.mark.parametrize("product_type", ["float16", *(["float32", "int8"] if IS_FULL else [])])
def test_a_gpu_has_its_own_peaks(gpu, monkeypatch, product_type):
    monkeypatch.setattr(peaks, "_SIDES", [32])
    monkeypatch.setattr(peaks, "_TRAFFIC", [2**12])
    device = Peaks("GpuAcc", threads=1, seconds=0)
    assert device.share(10**9, 1, product_type, 1)[1] == product_type
    assert [each.bound for each in device.measured] == [product_type, "memory"]


@pytest.mark.parametrize(("rate", "sides"), [(1e9, [256]), (1e11, [256, 1024]), (1e13, [256, 4096])])
def test_a_gpu_multiplies_squares_that_suit_its_speed(monkeypatch, rate, sides):
    tried = []
    monkeypatch.setattr(Peaks, "_product_rate", lambda _, __, side, *___: tried.append(side) or rate)
    assert Peaks("GpuAcc", threads=1).arithmetic("float32").rate == rate
    assert tried == sides


@pytest.mark.parametrize(
    ("operations", "traffic", "expected"),
    [
        (50, 10, (0.5, "float32")),
        (1, 40, (1.0, "memory")),  # the second size's rate, which is the best
        (1, 2**21, (2**21 / 30, "memory")),
        (1, 2**40, (2**40 / 5, "memory")),
    ],
)
def test_a_share_is_of_whichever_peak_needs_longer(monkeypatch, operations, traffic, expected):
    rates = iter([8, 40, 30, 20, 10, 5])
    monkeypatch.setattr(Peaks, "_product_rate", lambda *_: 100)
    monkeypatch.setattr(Peaks, "_bandwidth", lambda *_: next(rates))
    assert Peaks("CpuAcc", threads=1).share(operations, traffic, None, 1) == expected


@pytest.mark.parametrize(
    ("build", "elements"),
    [
        (lambda net, table, ids: net.Gather(table, ids), 2 * 4 * 32),
        (lambda net, table, ids: net.ReduceSum(net.Gather(table, ids), [1]), 4 * 32 + 4),
        (lambda net, table, _: net.Neg(net.Slice(table, [0], [4])), 2 * 4 * 32),
        (lambda net, table, _: net.MatMul(net.Slice(table, [0], [4]), floats(32, 32)), 2 * 4 * 32 + 32 * 32),
    ],
    ids=["gather", "gather in a sum", "slice", "slice in a product"],
)
def test_traffic_counts_only_the_part_of_a_tensor_that_is_read(build, elements):
    net = Net()
    model = ulna.load(net.build(y=build(net, net.input("table", [1000, 32]), net.input("ids", [4], np.int64))))
    with model.profile() as profile:
        model.run({"table": floats(1000, 32), "ids": np.arange(4)})
    (event,) = profile.events
    assert event.bytes - 4 * elements in (0, 4 * 8), "with or without the indices"


def test_a_profile_counts_no_load_conversion_or_address_as_an_operation():
    net = Net()
    x = net.Cast(net.input("x", [1, 8, 6, 6], np.int8), to=1)
    model = ulna.load(net.build(y=net.Neg(net.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4))))
    with model.profile() as profile:
        model.run(np.ones((1, 8, 6, 6), np.int8))
    for_each_tap = 2  # a choice between the element and the padding, and a maximum
    assert sum(event.operations for event in profile.events) == 8 * 6 * 6 * (9 * for_each_tap + 1)
