"""The most arithmetic that one core can do, and the least time that a model's products would take at that rate."""

import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import ulna
from benchmarks.models import stored_feeds
from ulna.runtime.model import time_steps

_ROWS, _DEPTH, _COLUMNS = 240, 384, 192
"""Whole tiles on every instruction set, with long sums, and small enough for the second-level cache."""

_SECONDS = 0.5


def peak_rates() -> dict[str, float]:
    """Operations a second, for floats and for bytes: the best that the matrix product reaches on operands in cache."""
    return {"float": _rate("MatMul", np.float32, np.float32), "byte": _rate("MatMulInteger", np.uint8, np.int8)}


def _rate(op: str, left: type, right: type) -> float:
    random = np.random.default_rng(0)
    x, weights = random.integers(0, 99, (_ROWS, _DEPTH)).astype(left), random.integers(0, 99, (_DEPTH, _COLUMNS))
    declared = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    constants = [numpy_helper.from_array(weights.astype(right), "w")]
    nodes = [helper.make_node(op, ["x", "w"], ["y"])]
    graph = helper.make_graph(nodes, op, [declared], [onnx.ValueInfoProto(name="y")], constants)
    content = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()
    model, seconds, deadline = ulna.load(content, backends=["CpuAcc"], threads=1), [], time.perf_counter() + _SECONDS
    while time.perf_counter() < deadline:
        seconds.append(sum(step.seconds for step in time_steps(model, x)))
    return 2 * _ROWS * _DEPTH * _COLUMNS / min(seconds)


def floor_seconds(model: Path, rates: dict[str, float]) -> float:
    """On one core, with each convolution counted as the plain method does it."""
    steps = time_steps(ulna.load(model, threads=1), stored_feeds(model))
    kinds = "conv", "matmul", "depthwise", "winograd", "attention"
    products = (each for each in steps if each.step.kernel.startswith(kinds))
    return sum(each.operations / rates["float" if "float32" in each.step.kernel else "byte"] for each in products)
