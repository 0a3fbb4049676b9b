"""Time Ulna beside ONNX Runtime on shapes that neither has seen, each run once, and print a Markdown table.

Each engine runs in a process of its own, in three alternating rounds, and the best round's total counts. A round
loads the model and runs its stored input before the clock starts. Every answer is checked afterwards.
"""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import engines
from benchmarks.agreement import Reference, reference_for
from benchmarks.engines import Feeds
from benchmarks.models import find_model, stored_feeds
from benchmarks.report import table
from benchmarks.timing import ROUNDS, Opener, WrongAnswerError, in_own_process


def sentences(stored: Feeds) -> list[Feeds]:
    """60 odd lengths from 5 to 123 tokens, in no order."""
    lengths = np.random.default_rng(0).permutation(range(5, 125, 2))
    return [{name: np.resize(array, (1, length)) for name, array in stored.items()} for length in lengths]


def pictures(stored: Feeds) -> list[Feeds]:
    """20 sizes from 192x256 to 448x640, in no order."""
    ((name, page),) = stored.items()
    sizes = [(height, width) for height in range(192, 449, 64) for width in range(256, 641, 128)]
    large = np.tile(page, (2, 2))
    return [{name: large[..., :height, :width].copy()} for height, width in np.random.default_rng(0).permutation(sizes)]


SUITES: dict[str, Callable[[Feeds], list[Feeds]]] = {"minilm": sentences, "ocr_detect": pictures}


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
    return 0


def best_totals(model: Path, cases: Sequence[Feeds], threads: int) -> list[float]:
    """Ulna's seconds, then the peer's."""
    references = in_own_process(_references, model, cases)
    openers: list[Opener] = [partial(engines.open_ulna, backends=["CpuAcc"]), engines.open_peer]
    rounds = [
        [in_own_process(_time_round, opener, model, cases, references, threads) for opener in openers]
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
        if complaints := reference.disagreements(outputs):
            shapes = [list(array.shape) for array in feeds.values()]
            raise WrongAnswerError(f"the answer for {shapes} is wrong: {'; '.join(complaints)}")
    return seconds


if __name__ == "__main__":
    sys.exit(main())
