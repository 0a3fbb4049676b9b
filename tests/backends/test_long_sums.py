"""Long sums against float64. Their terms are nearly equal, which is the worst case for one float32 total."""

from collections.abc import Callable
from dataclasses import dataclass, field
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

from tests.support.gpu_templates import gpu_with, load_on
from tests.support.onnx import Constant, Net, feeds_for, one_node
from tests.support.sampling import IS_FULL
from tests.support.targets import Target
from ulna.backends.gpu_acc.codegen import dots
from ulna.backends.gpu_acc.templates.matmul import schedules
from ulna.backends.gpu_acc.templates.matmul.gemm import Direct, Staged
from ulna.backends.gpu_acc.templates.matmul.sums import Tile

LONG = 300_007
SIDE = 547
SUMS, PRODUCTS = 1e-6, 4e-6


def bright(*shape, dtype=np.float32):
    return (200.1 + np.random.default_rng(0).uniform(-0.01, 0.01, shape)).astype(dtype)


def tenths(*shape, dtype=np.float32):
    return np.full(shape, 0.1, dtype)


@dataclass
class Case:
    """`answer` takes the first operand in float64."""

    op: str
    operands: list
    answer: Callable
    attributes: dict = field(default_factory=dict)
    tolerance: float = SUMS

    def model(self, dynamic=False):
        return one_node(self.op, *self.operands, dynamic=dynamic, **self.attributes)

    def check(self, model):
        found = model.run(feeds_for(*self.operands))["y0"]
        expected = self.answer(self.operands[0].astype(np.float64))
        assert (found.dtype, found.shape) == (self.operands[0].dtype, expected.shape)
        np.testing.assert_allclose(found.astype(np.float64), expected, rtol=self.tolerance)


def reduction(op, x, axes, answer, tolerance=SUMS):
    return Case(op, [x, list(axes)], lambda x: answer(x, axis=axes, keepdims=True), tolerance=tolerance)


def product(x, weights, *, is_constant=False):
    operands = [x, Constant(weights) if is_constant else weights]
    return Case("MatMul", operands, lambda x: x @ weights.astype(np.float64), tolerance=PRODUCTS)


def whole_window(x, outputs, group=1):
    weights = tenths(outputs, x.shape[1] // group, *x.shape[2:])
    return Case(
        "Conv",
        [x, Constant(weights)],
        lambda x: np.full((1, outputs, 1, 1), x.sum() / group * float(weights.flat[0])),
        {"group": group},
        PRODUCTS,
    )


def scatter(data, count):
    """Updates that go to the first three rows in turn."""
    updates = tenths(3 * count, *data.shape[1:], dtype=data.dtype)

    def answer(x):
        x[:3] += count * float(updates.flat[0])
        return x

    rows = np.indices(updates.shape)[0] % 3
    return Case(
        "ScatterElements", [data, rows, updates], answer, {"reduction": "add"}, max(np.finfo(data.dtype).eps, SUMS)
    )


def softmax(x):
    return np.exp(x - 200) / np.exp(x - 200).sum(0)


ORDERED = {
    "running total": lambda: Case("CumSum", [bright(LONG, 2), 0], lambda x: x.cumsum(0)),
    "scatter": lambda: scatter(bright(4, 2), 30_000),
    "scatter into a large tensor": lambda: scatter(bright(100_000), 3000),
}
CASES = ORDERED | {
    "sum along rows": lambda: reduction("ReduceSum", tenths(2, LONG), (1,), np.sum),
    "sum down columns": lambda: reduction("ReduceSum", tenths(LONG // 10, 20), (0,), np.sum),
    "sum of many short runs": lambda: reduction("ReduceSum", tenths(LONG // 10, 2, 5), (0, 2), np.sum),
    "sum of many long runs": lambda: reduction("ReduceSum", tenths(90, 2, 3001), (0, 2), np.sum),
    "sum of float64": lambda: reduction(
        "ReduceSum", tenths(LONG, 2, dtype=np.float64), (0,), lambda x, **_: x[:1] * LONG, 1e-14
    ),
    "softmax": lambda: Case("Softmax", [bright(LONG, 2)], softmax, {"axis": 0}),
    "global pool": lambda: Case(
        "GlobalAveragePool", [bright(1, 3, SIDE, SIDE)], lambda x: x.mean((2, 3), keepdims=True)
    ),
    "large window": lambda: Case(
        "AveragePool", [tenths(1, 2, 91, 90)], lambda x: x[..., :2, :1], {"kernel_shape": [90, 90]}
    ),
    "scatter of float16": lambda: scatter(bright(4, dtype=np.float16), 3000),
    "product of inputs": lambda: product(bright(3, LONG // 3), tenths(LONG // 3, 5)),
    "product by weights": lambda: product(tenths(1, LONG), tenths(LONG, 2), is_constant=True),
    "convolution": lambda: whole_window(tenths(1, 16, 60, 60), 3),
}
if IS_FULL:
    CASES |= {
        "ones beyond 2**24": lambda: reduction("ReduceSum", np.ones((2**24 + 2**20, 2), np.float32), (0,), np.sum, 0),
        "L2 norm": lambda: reduction("ReduceL2", bright(LONG, 3), (0,), np.linalg.norm),
        "mean of float16": lambda: reduction("ReduceMean", tenths(LONG, 3, dtype=np.float16), (0,), np.mean),
        "mean of bfloat16": lambda: reduction("ReduceMean", tenths(LONG, 3, dtype=ml_dtypes.bfloat16), (0,), np.mean),
        "log-sum-exp": lambda: reduction("ReduceLogSumExp", tenths(LONG, 3), (0,), np.logaddexp.reduce),
        "unit norm": lambda: Case(
            "LpNormalization", [bright(LONG, 3)], lambda x: x / np.linalg.norm(x, axis=0), {"axis": 0}
        ),
        "dot product": lambda: product(tenths(1, 10**7), tenths(10**7, 1)),
        "tall depthwise convolution": lambda: whole_window(tenths(1, 4, 20_000, 2), 4, group=4),
    }


@pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "dynamic"])
@pytest.mark.parametrize("name", CASES)
def test_a_long_sum_is_as_accurate_as_a_pairwise_one(target, name, dynamic):
    case = CASES[name]()
    case.check(target.load(case.model(dynamic)))


def test_a_bright_frame_is_standardized_after_a_convolution(target):
    """The convolution puts the channels last, so the sums go down columns."""
    net, gains = Net(), np.linspace(0.5, 2, 8, dtype=np.float32).reshape(8, 1, 1, 1)
    features = net.Conv(net.input("x", [1, 1, None, None]), gains)
    model = net.build(y=net.InstanceNormalization(features, np.ones(8, np.float32), np.zeros(8, np.float32)))
    x = np.random.default_rng(0).normal(200, 2, (1, 1, SIDE, SIDE)).astype(np.float32)
    exact = x.astype(np.float64) * gains.reshape(8, 1, 1)
    expected = (exact - exact.mean((2, 3), keepdims=True)) / np.sqrt(exact.var((2, 3), keepdims=True) + 1e-5)
    np.testing.assert_allclose(target.load(model).run({"x": x})["y"], expected, atol=5e-5)


def test_a_variance_that_the_file_takes_in_one_pass_survives_equal_rows(target):
    """Flax's layer norms are exported so. Over padding, each rounding of a plain sum errs the same way."""
    net, x = Net(), np.tile(np.linspace(1, 2, 32, dtype=np.float32), (512, 1))
    x[:50] *= np.float32(0.5)
    rows = net.input("x", x.shape)
    mean = net.ReduceMean(rows, [0])
    model = target.load(net.build(y=net.Sub(net.ReduceMean(net.Mul(rows, rows), [0]), net.Mul(mean, mean))))
    error = model.run({"x": x})["y"][0] - x.var(0, np.float64)
    np.testing.assert_array_less(abs(error), 3 * SUMS * np.square(x).mean(0))  # one sum, and the square of another


@pytest.mark.parametrize("op", ["LayerNormalization", "InstanceNormalization"])
def test_equal_numbers_are_standardized_to_zero(target, op):
    net, levels = Net(), np.array([0.1, -3.3, 200.1, 10_000.1, 1e20], np.float32).reshape(5, 1, 1)
    x = net.input("x", [5, 1, None])
    model = target.load(net.build(y=net.node(op, x, np.ones(1, np.float32), np.zeros(1, np.float32))))
    for length in (1, 24, 768, 100_003):
        np.testing.assert_array_equal(model.run({"x": np.tile(levels, length)})["y"], 0)


def test_attention_over_many_equal_keys_gives_their_value(target):
    net, count = Net(), 50_000
    queries, keys, values = net.input("q", [None, 4]), net.input("k", [4, None]), net.input("v", [None, 4])
    model = target.load(net.build(y=net.MatMul(net.Softmax(net.MatMul(queries, keys)), values)))
    found = model.run({"q": tenths(50, 4), "k": tenths(4, count), "v": tenths(count, 4)})["y"]
    np.testing.assert_allclose(found, tenths(50, 4), rtol=PRODUCTS)


def test_every_term_counts_once_at_any_length(target):
    net = Net()
    x = net.input("x", [None, None])
    sums = {"rows": net.ReduceSum(x, [1], keepdims=0), "columns": net.ReduceSum(net.Transpose(x), [1], keepdims=0)}
    model = target.load(net.build(**sums, gram=net.MatMul(x, net.Transpose(x))))
    for shape in [(2, n) for n in (0, 1, 65, 257, 2047, 2049, 4096, 4097, 4355, 8192)] + [(64, 3), (65, 3), (97, 40)]:
        x = np.random.default_rng(0).integers(-9, 10, shape).astype(np.float32)
        np.testing.assert_equal(model.run({"x": x}), {"rows": x.sum(1), "columns": x.sum(0), "gram": x @ x.T})


def with_extremes():
    """Columns with an infinity, both infinities, a NaN, an overflow, and nothing odd."""
    x = np.ones((5000, 5), np.float32)
    x[7, :3], x[3000, 1], x[:, 3] = (np.inf, -np.inf, np.nan), np.inf, 1e36
    return x, np.array([np.inf, np.nan, np.nan, np.inf, 5000], np.float32)


@pytest.mark.parametrize(("op", "operand"), [("ReduceSum", [0]), ("CumSum", 0)])
def test_a_long_sum_keeps_infinities_and_nan(target, op, operand):
    x, expected = with_extremes()
    np.testing.assert_equal(target.load(one_node(op, x, operand)).run({"x0": x})["y0"][-1], expected)


@pytest.mark.parametrize("count", [64, 65, 5000])
def test_a_running_total_has_the_same_bits_everywhere(target, count):
    """Quantized layers rely on that."""
    x = np.random.default_rng(0).integers(-100, 128, count).astype(np.float32) * np.float32(0.1)
    model = one_node("CumSum", x, 0, dynamic=True)
    np.testing.assert_equal(target.load(model).run({"x0": x}), Target("CpuRef").load(model).run({"x0": x}))


@pytest.mark.parametrize("name", ORDERED)
def test_ordered_sums_need_no_float64(gpu, name):
    case = ORDERED[name]()
    case.check(load_on(case.model(), gpu_with(extensions=frozenset())))


def test_a_running_total_without_float64_keeps_infinities_and_nan(gpu):
    x, expected = with_extremes()
    model = load_on(one_node("CumSum", x, 0), gpu_with(extensions=frozenset()))
    np.testing.assert_equal(model.run({"x0": x})["y0"][-1], expected)


TILE = Tile(dots.FLOATS, 4, 2, 2, 2)


@pytest.mark.parametrize("schedule", [Direct(TILE, 1, 2), Direct(TILE, 2), Staged(TILE, 2, 2)], ids=repr)
def test_each_gpu_template_sums_in_blocks(gpu, schedule):
    case = CASES["convolution"]()
    with mock.patch.object(schedules, "schedules", return_value=[schedule]):
        case.check(gpu.load(case.model()))
