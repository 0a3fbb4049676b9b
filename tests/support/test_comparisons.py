"""The helpers that judge answers fail on wrong ones."""

from types import SimpleNamespace

import numpy as np
import pytest

import ulna
from tests.support import onnx, tflite
from tests.support.onnx_cases import cases
from tests.support.onnx_node_cases import cases_of, surprises
from tests.support.targets import Target

REFERENCE = Target("CpuRef")


def answering(array):
    """A target whose models all give this one output."""
    return SimpleNamespace(load=lambda _: SimpleNamespace(run=lambda _: {"y0": array}))


def refuse(_):
    raise ulna.UnsupportedError("no")


def test_a_newly_refused_node_case_is_a_surprise():
    assert surprises(cases_of("abs"), REFERENCE.load, "CpuRef") == {}
    assert surprises(cases_of("abs"), refuse, "CpuRef")["test_abs"] == ("refused", "no")


def test_a_node_case_that_needs_a_cpu_may_be_refused_only_without_one():
    assert surprises(cases_of("topk"), refuse, "GpuAcc") == {}
    assert len(surprises(cases_of("topk"), refuse, "CpuRef")) == len(cases_of("topk"))


def test_a_node_case_that_is_no_longer_refused_is_a_surprise():
    assert surprises(cases_of("topk"), REFERENCE.load, "GpuAcc")["test_top_k"] == ("passed", "")


@cases(
    {
        "a step too high": lambda x: np.rint(x) + 1,
        "a quarter of a step too low": lambda x: np.rint(x - 0.25),
        "rounded down": np.floor,
        "rounded towards zero": np.trunc,
        "one is two steps off": lambda x: np.rint(x) + 2 * (x == x.max()),
    }
)
def test_quantized_results_that_are_rounded_wrongly_disagree_with_litert(row):
    x = 20 * onnx.floats(200)
    result = tflite.op("QUANTIZE", tflite.feed(x), dtype=np.int8, quantization=ulna.Quantization(1.0))
    tflite.assert_agrees(answering(np.rint(x).astype(np.int8)), result)
    with pytest.raises(AssertionError):
        tflite.assert_agrees(answering(row(x).astype(np.int8)), result)


def assert_negates_as_onnxruntime(target, x):
    onnx.assert_agrees(target, onnx.one_node("Neg", x), onnx.feeds_for(x))


def assert_negates_as_litert(target, x):
    tflite.assert_agrees(target, tflite.op("NEG", tflite.feed(x)))


@pytest.mark.parametrize("check", [assert_negates_as_onnxruntime, assert_negates_as_litert])
@pytest.mark.parametrize("factor", [0, 1.001])
def test_small_floats_must_be_as_accurate_as_others(check, factor):
    x = 1e-7 * onnx.floats(20)
    check(answering(-x * np.float32(1.000001)), x)
    with pytest.raises(AssertionError):
        check(answering(-x * np.float32(factor)), x)
