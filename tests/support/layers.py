"""Runs layer functions that no file format reaches."""

import numpy as np

from tests.support.onnx import assert_close
from ulna.layers.builder import Builder, input_port, output_port


def graph_of(layers, *arrays, dynamic=False):
    """`layers` takes a node for each array, and gives a list of nodes."""
    with Builder() as builder:
        inputs = [input_port(f"x{i}", x.dtype, [None] * x.ndim if dynamic else x.shape) for i, x in enumerate(arrays)]
        with builder.layer("layers", "Test"):
            results = layers(*(port.node for port in inputs))
        builder.raise_refusals()
        return builder.finish(inputs, [output_port(f"y{i}", node) for i, node in enumerate(results)])


def assert_computes(target, layers, arrays, answers, *, dynamic=False):
    """Each result is its answer. One that was worked out in float64 stands for float32."""
    model = target.compile(graph_of(layers, *arrays, dynamic=dynamic))
    results = model.run({f"x{i}": x for i, x in enumerate(arrays)})
    for found, answer in zip(results.values(), answers, strict=True):
        assert_close(found, answer.astype(np.float32) if answer.dtype == np.float64 else answer)
