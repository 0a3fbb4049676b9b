"""Random graphs with extreme values and sizes, against float64 NumPy."""

from unittest import mock

import numpy as np
import pytest

from tests.support.bounds import Bounded
from tests.support.extreme_graphs import KINDS, SMALL_KINDS
from tests.support.onnx import Constant, feeds_for, floats, one_node, run_onnxruntime
from tests.support.onnx_cases import cases
from tests.support.oracle import assert_within_bounds, bounded_outputs
from tests.support.sampling import seeds
from tests.support.targets import Target
from ulna.importers.model_file import ModelFile


def assert_runs_within_bounds(target, graph, **options):
    loaded = target.load(graph.model, **options)
    with mock.patch.object(ModelFile, "read", side_effect=AssertionError("a run imported the model again")):
        for feeds in graph.runs:
            assert_within_bounds(loaded.run(feeds), graph.model, feeds)


@pytest.mark.parametrize("seed", seeds(3, 24))
@pytest.mark.parametrize("kind", KINDS)
def test_the_kernels_stay_within_the_bounds(target, kind, seed):
    assert_runs_within_bounds(target, kind(seed), threads=1 + seed % 3)


@pytest.mark.parametrize("seed", seeds(30, 400))
@pytest.mark.parametrize("kind", SMALL_KINDS)
def test_the_passes_stay_within_the_bounds(kind, seed):
    """Every backend shares the passes, and CpuRef tries them at a tenth of the cost."""
    assert_runs_within_bounds(Target("CpuRef"), kind(seed))


@pytest.mark.parametrize("kind", KINDS)
def test_most_bounds_are_tight(kind):
    graphs = [kind(seed) for seed in seeds(3, 24)]
    outputs = [each for graph in graphs for each in bounded_outputs(graph.model, graph.runs[0]).values()]
    shares = [
        np.mean(~(each.error > np.abs(each.value) / 100)) if isinstance(each, Bounded) and each.value.size else 1
        for each in outputs
    ]
    assert np.mean(shares) > 0.5


X, ONES = floats(4, 4), np.ones((4, 4), np.float32)
OUTLIERS = np.diag(np.float32([1e9, np.inf, np.nan, 1e-30])) + X * np.float32(1e-30)


@cases(
    {
        "an error that goes by another row": (("MatMul", OUTLIERS, X), lambda y: y + np.float32(1e-30)),
        "a NaN that spreads": (("MatMul", OUTLIERS, X), lambda y: y * np.nan),
        "a NaN that is lost": (("MatMul", OUTLIERS, X), lambda y: np.where(np.isnan(y), 0, y)),
        "an infinity that is clipped": (("Neg", OUTLIERS), lambda y: y.clip(-3e38, 3e38)),
        "whole numbers that are a rounding off": (("MatMul", ONES, ONES), lambda y: np.nextafter(y, 0)),
        "small chances as zeros": (("Softmax", 20 * X), lambda y: np.where(y < 1e-9, 0, y)),
        "a bias of a step": (("QuantizeLinear", X, Constant(0.1), Constant(np.int8(0))), lambda y: y + 1),
    }
)
def test_the_bounds_hold_onnxruntimes_answer_but_not_a_wrong_one(row):
    (op, *operands), spoil = row
    model, feeds = one_node(op, *operands), feeds_for(*operands)
    right = run_onnxruntime(model, feeds)
    assert_within_bounds(right, model, feeds)
    with pytest.raises(AssertionError, match="out of bounds"):
        assert_within_bounds({"y0": spoil(right["y0"])}, model, feeds)
