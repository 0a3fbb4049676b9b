"""Runs a model with two operators that Ulna does not have: python examples/custom_operator.py

The model cleans a signal with a running median, and then finds its peaks.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto, helper

import ulna
from ulna.plugin import Operator, Tensor


def median(x, *, width):
    """Its result is like its input, so it needs no rule. `width` is an attribute of the node."""
    return np.median(sliding_window_view(np.pad(x, width // 2, mode="edge"), width), axis=-1)


def peaks(x):
    """Where the signal stops rising, and how high it is there."""
    places = 1 + np.flatnonzero((x[1:-1] > x[:-2]) & (x[1:-1] >= x[2:]))
    return places.astype(np.int64), x[places]


def results_of_peaks(x):
    """How many there are depends on the data."""
    return Tensor(np.int64, (None,)), Tensor(x.dtype, (None,))


def build_model():
    nodes = [
        helper.make_node("Median", ["signal"], ["clean"], "denoise", domain="example", width=3),
        helper.make_node("Abs", ["clean"], ["level"], "rectify"),
        helper.make_node("Peaks", ["level"], ["places", "heights"], "find", domain="example"),
    ]
    inputs = [helper.make_tensor_value_info("signal", TensorProto.FLOAT, ["length"])]
    outputs = [helper.make_empty_tensor_value_info(name) for name in ("places", "heights")]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("example", 1)]
    graph = helper.make_graph(nodes, "peaks", inputs, outputs)
    return helper.make_model(graph, opset_imports=opsets).SerializeToString()


def main():
    model = ulna.load(build_model(), operators={"Median": median, "Peaks": Operator(peaks, results=results_of_peaks)})
    for layer in model.placement:
        print(f"{layer.name} runs on {', '.join(layer.backends)}")
    found = model.run(np.array([0, 1, 2, 2, 1, 0, 9, 0, 0, -3, -3, -1, 0], np.float32))
    print(f"peaks of {found['heights']} at {found['places']}")


if __name__ == "__main__":
    main()
