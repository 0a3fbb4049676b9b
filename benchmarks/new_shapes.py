"""Time Ulna beside ONNX Runtime on shapes that neither has seen, each run once, and print a Markdown table.

Each engine runs in a process of its own, in three alternating rounds, and the best round's total counts. A round
loads the model and runs its stored input before the clock starts. Every answer is checked afterwards.

A second table has what a length costs when it is new, beyond what it costs when it is run again, on one layer of
GroupQueryAttention. That is what a language model pays for each token that it decodes.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

from benchmarks import engines
from benchmarks.agreement import Reference, reference_for
from benchmarks.engines import Feeds, Outputs
from benchmarks.models import find_model, stored_feeds
from benchmarks.report import table
from benchmarks.timing import ROUNDS, Opener, WrongAnswerError, in_own_process


def sentences(stored: Feeds) -> list[Feeds]:
    """Make 60 odd lengths from 5 to 123 tokens, in no order."""
    lengths = np.random.default_rng(0).permutation(range(5, 125, 2))
    return [{name: np.resize(array, (1, length)) for name, array in stored.items()} for length in lengths]


def pictures(stored: Feeds) -> list[Feeds]:
    """Make 20 sizes from 192x256 to 448x640, in no order."""
    ((name, page),) = stored.items()
    sizes = [(height, width) for height in range(192, 449, 64) for width in range(256, 641, 128)]
    large = np.tile(page, (2, 2))
    return [{name: large[..., :height, :width].copy()} for height, width in np.random.default_rng(0).permutation(sizes)]


SUITES: dict[str, Callable[[Feeds], list[Feeds]]] = {"minilm": sentences, "ocr_detect": pictures}

PAST_LENGTHS = range(16, 216)
_HEADS, _SHARED_HEADS, _HEAD_SIZE = 9, 3, 64
_OPENERS: list[Opener] = [partial(engines.open_ulna, backends=["CpuAcc"]), engines.open_peer]


def attention_layer() -> bytes:
    floats = {"query": [1, "new", _HEADS * _HEAD_SIZE]}
    floats |= {name: [1, "new", _SHARED_HEADS * _HEAD_SIZE] for name in ("key", "value")}
    floats |= {name: [1, _SHARED_HEADS, "past", _HEAD_SIZE] for name in ("past_key", "past_value")}
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in floats.items()]
    inputs += [helper.make_tensor_value_info(name, TensorProto.INT32, [1]) for name in ("last", "total")]
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("mixed", "keys", "values")]
    names = ([each.name for each in ports] for ports in (inputs, outputs))
    heads = {"num_heads": _HEADS, "kv_num_heads": _SHARED_HEADS}
    node = helper.make_node("GroupQueryAttention", *names, domain="com.microsoft", **heads)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "attention", inputs, outputs)
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def one_token(past: int) -> Feeds:
    shapes = {"query": (1, 1, _HEADS * _HEAD_SIZE)}
    shapes |= dict.fromkeys(["key", "value"], (1, 1, _SHARED_HEADS * _HEAD_SIZE))
    shapes |= dict.fromkeys(["past_key", "past_value"], (1, _SHARED_HEADS, past, _HEAD_SIZE))
    random = np.random.default_rng(past)
    feeds = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    return feeds | {"last": np.int32([past]), "total": np.int32([past + 1])}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.new_shapes", description=__doc__)
    parser.add_argument("folder", type=Path, help=f"holds {' and '.join(SUITES)}, each with its .npz")
    parser.add_argument("--threads", type=int, default=2, help="for both engines (default: 2)")
    options = parser.parse_args(arguments)
    rows = []
    for name, suite in SUITES.items():
        try:
            model = find_model(options.folder, name)
            cases = suite(stored_feeds(model))
            ours, theirs = best_totals(model, cases, options.threads)
        except (FileNotFoundError, WrongAnswerError) as error:
            print(f"{name}: {error}", file=sys.stderr)
            return 1
        rows.append([f"`{name}`", str(len(cases)), f"{ours * 1e3:.0f}", f"{theirs * 1e3:.0f}", f"{ours / theirs:.2f}x"])
    print(table(["Model", "Shapes", "Ulna, ms", "ONNX Runtime, ms", "Ulna's time over the peer's"], rows))
    try:
        costs = new_length_costs(PAST_LENGTHS, options.threads)
    except WrongAnswerError as error:
        print(f"GroupQueryAttention: {error}", file=sys.stderr)
        return 1
    rows = [
        [name, *(f"{seconds * 1e3:.3f}" for seconds in each)]
        for name, each in zip((engines.ULNA, engines.ONNX_RUNTIME), costs, strict=True)
    ]
    print("\n" + table(["GroupQueryAttention", "A length run again, ms", "Extra for a new one, ms"], rows))
    return 0


def new_length_costs(lengths: Sequence[int], threads: int) -> list[tuple[float, float]]:
    """Return for Ulna, and then for the peer, the median seconds of a repeated length and the extra for a new one."""
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "attention.onnx")
        model.write_bytes(attention_layer())
        references = in_own_process(_references, model, [one_token(past) for past in lengths])
        rounds = [
            [in_own_process(_time_lengths, opener, model, lengths, references, threads) for opener in _OPENERS]
            for _ in range(ROUNDS)
        ]
    return [min(costs, key=sum) for costs in zip(*rounds, strict=True)]


def _time_lengths(
    opener: Opener, model: Path, lengths: Sequence[int], references: Sequence[Reference], threads: int
) -> tuple[float, float]:
    run = opener(model, one_token(1), threads)
    run(one_token(1))
    again, extra = [], []
    for past, reference in zip(lengths, references, strict=True):
        feeds, start = one_token(past), time.perf_counter()
        outputs, between = run(feeds), time.perf_counter()
        run(feeds)
        again.append(time.perf_counter() - between)
        extra.append(between - start - again[-1])
        _check(feeds, reference, outputs)
    return statistics.median(again), statistics.median(extra)


def best_totals(model: Path, cases: Sequence[Feeds], threads: int) -> list[float]:
    """Return Ulna's seconds for all the cases, and then the peer's."""
    references = in_own_process(_references, model, cases)
    rounds = [
        [in_own_process(_time_round, opener, model, cases, references, threads) for opener in _OPENERS]
        for _ in range(ROUNDS)
    ]
    return [min(totals) for totals in zip(*rounds, strict=True)]


def _references(model: Path, cases: Sequence[Feeds]) -> list[Reference]:
    return [reference_for(model, feeds) for feeds in cases]


def _time_round(
    opener: Opener, model: Path, cases: Sequence[Feeds], references: Sequence[Reference], threads: int
) -> float:
    stored = stored_feeds(model)
    run = opener(model, stored, threads)
    run(stored)
    start = time.perf_counter()
    answers = [run(feeds) for feeds in cases]
    seconds = time.perf_counter() - start
    for feeds, reference, outputs in zip(cases, references, answers, strict=True):
        _check(feeds, reference, outputs)
    return seconds


def _check(feeds: Feeds, reference: Reference, outputs: Outputs) -> None:
    if complaints := reference.disagreements(outputs):
        shapes = [list(array.shape) for array in feeds.values()]
        raise WrongAnswerError(f"the answer for {shapes} is wrong: {'; '.join(complaints)}")


if __name__ == "__main__":
    sys.exit(main())
