"""Show how time and memory grow with ten times the batch, sequence length or picture area, as a Markdown table.

Each size runs in a process of its own, in three alternating rounds, and the best round's median counts. Memory is what
a run allocates, its results included. Arithmetic is Ulna's own count of operations. Every answer is checked.
"""

import argparse
import statistics
import sys
import tracemalloc
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import ulna
from benchmarks.agreement import Reference, reference_for
from benchmarks.engines import Feeds
from benchmarks.models import find_model, stored_feeds
from benchmarks.report import table
from benchmarks.timing import ROUNDS, WrongAnswerError, in_own_process, latencies
from ulna.runtime.model import time_steps

Resize = Callable[[np.ndarray, int], np.ndarray]


def batch(x: np.ndarray, times: int) -> np.ndarray:
    return np.repeat(x, times, axis=0)


def length(x: np.ndarray, times: int) -> np.ndarray:
    return np.resize(x, (1, 48 * times))


def area(x: np.ndarray, times: int) -> np.ndarray:
    return np.tile(x, (2, 5)) if times > 1 else x


CASES: list[tuple[str, Resize]] = [
    ("resnet50", batch),
    ("resnet50_qdq", batch),
    ("minilm", batch),
    ("minilm", length),
    ("ocr_detect", area),
]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the models, each with its .npz")
    parser.add_argument("--threads", type=int, default=2, help="default: 2")
    options = parser.parse_args(arguments)
    rows = []
    for name, resize in CASES:
        try:
            ratios = growth(find_model(options.folder, name), resize, options.threads)
        except (FileNotFoundError, WrongAnswerError) as error:
            print(f"{name}: {error}", file=sys.stderr)
            return 1
        rows.append([f"`{name}`", resize.__name__, *(f"{each:.1f}x" for each in ratios)])
    print(table(["Model", "Ten times the", "Arithmetic", "Time", "Memory"], rows, text_columns=2))
    return 0


def growth(model: Path, resize: Resize, threads: int) -> list[float]:
    """Measure how the arithmetic, the time and the memory grow."""
    sizes = [{name: resize(x, times) for name, x in stored_feeds(model).items()} for times in (1, 10)]
    cases = [(feeds, in_own_process(reference_for, model, feeds)) for feeds in sizes]
    rounds = [[in_own_process(_measure, model, *case, threads) for case in cases] for _ in range(ROUNDS)]
    small, large = np.min(rounds, axis=0)
    return (large / small).tolist()


def _measure(path: Path, feeds: Feeds, reference: Reference, threads: int) -> tuple[int, float, int]:
    model = ulna.load(path, backends=["CpuAcc"], threads=threads)
    tracemalloc.start()
    outputs = list(model.run(feeds).values())
    _, memory = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    if complaints := reference.disagreements(outputs):
        raise WrongAnswerError("; ".join(complaints))
    seconds = statistics.median(latencies(model.run, feeds, 0.5, 3))
    return sum(step.operations for step in time_steps(model, feeds)), seconds, memory


if __name__ == "__main__":
    sys.exit(main())
