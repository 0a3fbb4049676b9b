"""Time layers that only move or round data, beside a plain copy, NumPy and ONNX Runtime, and print a Markdown table.

Each layer gives a float32 result of the same size, which every engine but ONNX Runtime writes into a given array, and
ONNX Runtime into memory that it keeps. Each engine runs in a process of its own, in three alternating rounds, and the
best round's median counts. Every answer is checked. Ulna and ONNX Runtime use one thread unless told otherwise; the
copy and NumPy always do.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.engines import ONNX_RUNTIME, ULNA
from benchmarks.report import table
from benchmarks.timing import ROUNDS, WrongAnswerError, in_own_process

COPY, NUMPY = "Copy", "NumPy"
_RUNS = 7


@dataclass(frozen=True)
class Layer:
    op: str
    feeds: dict[str, np.ndarray]
    by_numpy: Callable[[np.ndarray | None], np.ndarray]
    """Takes the array to write into."""
    constants: Sequence[Sequence[int]] = ()


def _floats(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).random(shape, np.float32) * 200 - 100


def gather(count: int, row: int) -> Layer:
    x, picks = _floats(count // row, *[row] * (row > 1)), np.random.default_rng(1).permutation(count // row)
    return Layer("Gather", {"x": x, "picks": picks}, lambda out: np.take(x, picks, 0, out, "wrap"))


def gather_nd(count: int, row: int) -> Layer:
    x = _floats(count // row // 64, 64, *[row] * (row > 1))
    picks = np.stack(np.divmod(np.random.default_rng(1).permutation(count // row), 64), axis=-1)
    rows = x.reshape(-1, *x.shape[2:])
    return Layer("GatherND", {"x": x, "picks": picks}, lambda out: np.take(rows, picks @ [64, 1], 0, out, "wrap"))


def strided_slice(count: int, row: int) -> Layer:
    x = _floats(2 * count // row, *[row] * (row > 1))
    return Layer("Slice", {"x": x}, lambda out: np.positive(x[1::2], out), [[1], [len(x)], [0], [2]])


def floor(count: int, row: int) -> Layer:
    x = _floats(count)
    return Layer("Floor", {"x": x}, lambda out: np.floor(x, out))


CASES = {
    f"{name}, {f'rows of {4 * row} bytes' if row > 1 else 'single elements'}": (build, row)
    for row in (64, 1024, 1)
    for name, build in (("Gather", gather), ("GatherNd", gather_nd), ("StridedSlice", strided_slice))
} | {"Floor": (floor, 1)}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.movement", description=__doc__)
    parser.add_argument("--megabytes", type=int, default=64, help="the size of each result (default: 64)")
    parser.add_argument("--threads", type=int, default=1, help="for Ulna and ONNX Runtime (default: 1)")
    parser.add_argument("--only", default="", metavar="TEXT", help="run only the cases whose names hold this")
    options = parser.parse_args(arguments)
    count, engines, rows = options.megabytes * 2**18, (ULNA, COPY, NUMPY, ONNX_RUNTIME), []
    for case in (each for each in CASES if options.only in each):
        rounds = [
            [in_own_process(_time, each, case, count, options.threads) for each in engines] for _ in range(ROUNDS)
        ]
        ours, copy, *others = map(min, zip(*rounds, strict=True))
        rows.append([case, f"{ours * 1e3:.1f}", f"{copy / ours:.0%}", *(f"{each / ours:.2f}x" for each in others)])
    print(table(["Layer", "Ulna, ms", "Of a copy's bandwidth", "Speed against NumPy", "Against ONNX Runtime"], rows))
    return 0


def _time(engine: str, case: str, count: int, threads: int) -> float:
    build, row = CASES[case]
    layer = build(count, row)
    expected = layer.by_numpy(None)
    run = _open(engine, layer, expected, threads)
    if not np.array_equal(run(), expected):
        raise WrongAnswerError(f"{engine}'s answer to {case} is wrong")
    seconds = []
    for _ in range(_RUNS):
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def _open(engine: str, layer: Layer, expected: np.ndarray, threads: int) -> Callable[[], np.ndarray]:
    out = np.zeros_like(expected)
    if engine == COPY:
        return lambda: np.copyto(out, expected) or out
    if engine == NUMPY:
        return lambda: layer.by_numpy(out)
    if engine == ULNA:
        import ulna

        model = ulna.load(onnx_model(layer), backends=["CpuAcc"], threads=threads)
        return lambda: model.run(layer.feeds, out={"y": out})["y"]
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(onnx_model(layer), options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, layer.feeds)[0]


def onnx_model(layer: Layer) -> bytes:
    constants = [numpy_helper.from_array(np.array(each), f"c{i}") for i, each in enumerate(layer.constants)]
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in layer.feeds.items()
    ]
    node = helper.make_node(layer.op, [*layer.feeds, *(each.name for each in constants)], ["y"])
    output = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph([node], layer.op, inputs, [output], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9).SerializeToString()


if __name__ == "__main__":
    sys.exit(main())
