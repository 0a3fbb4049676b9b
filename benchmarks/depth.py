"""Time the load of models with 1,000 and 10,000 layers, beside ONNX Runtime's, and print a Markdown table.

Each load has a process of its own and no disk cache. There are three alternating rounds, and the best counts. Every
answer is checked.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.engines import ONNX_RUNTIME, ULNA
from benchmarks.report import table
from benchmarks.timing import ROUNDS, WrongAnswerError, in_own_process

_WIDTH = 8


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._random = np.random.default_rng(0)

    def add(self, op: str, *inputs: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(op, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def weights(self, *shape: int) -> str:
        """Make weights so small that no depth magnifies a rounding."""
        array = self._random.uniform(-0.1, 0.1, shape).astype(np.float32)
        self.constants.append(numpy_helper.from_array(array, f"w{len(self.constants)}"))
        return self.constants[-1].name


def elementwise(graph: Graph, layers: int) -> str:
    x = "x"
    for _ in range(layers // 2):
        x = graph.add("Tanh", graph.add("Add", x, graph.weights(_WIDTH)))
    return x


def convolutions(graph: Graph, layers: int) -> str:
    x = "x"
    for _ in range(layers // 2):
        x = graph.add("Tanh", graph.add("Conv", x, graph.weights(_WIDTH, _WIDTH, 1, 1), graph.weights(_WIDTH)))
    return x


def long_skips(graph: Graph, layers: int) -> str:
    """Build a model in which half of the tensors are alive at once."""
    kept = ["x"]
    for _ in range(layers // 2):
        kept.append(graph.add("MatMul", kept[-1], graph.weights(_WIDTH, _WIDTH)))
    x = kept.pop()
    while kept:
        x = graph.add("Add", x, kept.pop())
    return x


CASES: dict[str, Callable[[Graph, int], str]] = {
    "Elementwise": elementwise,
    "Convolutions": convolutions,
    "Products with long skips": long_skips,
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.depth", description=__doc__)
    parser.add_argument("--layers", type=int, default=1000, help="of the smaller model (default: 1000)")
    small, rows = parser.parse_args(arguments).layers, []
    for case in CASES:
        loads = [(engine, case, layers) for layers in (small, 10 * small) for engine in (ULNA, ONNX_RUNTIME)]
        rounds = [[in_own_process(_load, *each) for each in loads] for _ in range(ROUNDS)]
        answers = [answer for _, answer in rounds[0]]
        if not np.allclose(answers[0::2], answers[1::2], atol=1e-4):
            raise WrongAnswerError(f"Ulna's answer to {case} is wrong")
        seconds = np.min([[each for each, _ in times] for times in rounds], axis=0).reshape(2, 2).T
        rows.append([case, *(text for a, b in seconds for text in (f"{a:.2f}", f"{b:.2f}", f"{b / a:.1f}x"))])
    sizes = f"{small:,} layers, s", f"{10 * small:,}, s", "Growth"
    print(table(["Model", *sizes, f"ONNX Runtime: {sizes[0]}", *sizes[1:]], rows))
    return 0


def _model(case: str, layers: int) -> bytes:
    graph = Graph()
    output = onnx.ValueInfoProto(name=CASES[case](graph, layers))
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", *[_WIDTH] * 3])
    whole = helper.make_graph(graph.nodes, case, [x], [output], graph.constants)
    return helper.make_model(whole, opset_imports=[helper.make_opsetid("", 17)], ir_version=9).SerializeToString()


def _load(engine: str, case: str, layers: int) -> tuple[float, np.ndarray]:
    """A model of two layers goes first, so that imports are not timed."""
    os.environ["ULNA_CACHE_MB"] = "0"
    if engine == ULNA:
        from ulna import load
    else:
        from onnxruntime import InferenceSession as load  # noqa: N813
    load(_model(case, 2))
    content, feeds = _model(case, layers), {"x": np.random.default_rng(1).random([1, *[_WIDTH] * 3], np.float32)}
    start = time.perf_counter()
    model = load(content)
    seconds = time.perf_counter() - start
    (answer,) = model.run(feeds).values() if engine == ULNA else model.run(None, feeds)
    return seconds, answer


if __name__ == "__main__":
    sys.exit(main())
