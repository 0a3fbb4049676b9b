"""Looking at what the passes make of a model."""

from collections import Counter

from tests.support.onnx import assert_agrees
from tests.support.targets import Target
from ulna.compiler.pipeline import optimize
from ulna.importers.model_file import ModelFile
from ulna.ir import ops


def optimized(model, *runs):
    """The optimized graph, once CpuRef has shown that it still gives ONNX Runtime's answers to these feeds."""
    assert_agrees(Target("CpuRef"), model, *runs)
    return optimize(ModelFile(model).read())


def nodes_of(graph, kind):
    return [node for node in graph.nodes if isinstance(node.op, kind)]


def census(graph):
    """How many nodes of each kind do work. A Map goes by the last operation of its expression."""
    working = (node.op for node in graph.nodes if not isinstance(node.op, ops.Input | ops.Const))
    return Counter(op.expr.op if isinstance(op, ops.Map) else type(op).__name__ for op in working)
