"""Time Ulna's first load, and its warm start beside each format's own runtime, and print a Markdown table.

A first load is `import ulna` and `ulna.load` with an empty cache. A warm start is all the time from launching Python to
the first answer. Each is a new process, in alternating rounds, of which the fastest counts. Every answer is checked.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import engines, report
from benchmarks.agreement import Reference, reference_for
from benchmarks.models import DEFAULT_NAMES, find_model, stored_feeds
from benchmarks.timing import ROUNDS, WrongAnswerError, add_mark_option, in_own_process

_HEADER = ("Model", "First load, s", "Its peak, MB", "Warm start, s", "Own runtime, s", "Time", "Peak memory")


@dataclass(frozen=True)
class Start:
    load_seconds: float
    answer_seconds: float
    peak_memory_mb: float
    disagreements: list[str]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds NAME.tflite or NAME.onnx, and its inputs in NAME.npz")
    parser.add_argument("names", nargs="*", default=DEFAULT_NAMES, help=f"default: {' '.join(DEFAULT_NAMES)}")
    parser.add_argument("--threads", type=int, default=2, help="for every engine (default: 2)")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help=f"default: {ROUNDS}")
    add_mark_option(parser)
    options = parser.parse_intermixed_args(arguments)
    try:
        models = [find_model(options.folder, name) for name in options.names]
    except FileNotFoundError as error:
        parser.error(str(error))

    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for model in models:
            try:
                rows.append(
                    _row(model, options.threads, options.rounds, Path(scratch), is_marked=model.stem in options.mark)
                )
            except WrongAnswerError as error:
                print(f"No table, because of {model.stem}: {error}", file=sys.stderr)
                return 1
            print(*rows[-1], file=sys.stderr)
    used = dict.fromkeys([engines.ULNA, *map(engines.peer_of, models)])
    versions = ", ".join(f"{name} {engines.version(name)}" for name in used)
    print(
        f"{report.table(_HEADER, rows)}\n\n"
        "Time and peak memory are those of Ulna's warm start over those of the format's own runtime.\n"
        f"{report.cpu_name()}; threads: {options.threads}; {versions}."
    )
    return 0


def _row(model: Path, threads: int, rounds: int, scratch: Path, *, is_marked: bool) -> list[str]:
    reference = in_own_process(reference_for, model, stored_feeds(model))

    def one_round() -> list[Start]:
        with tempfile.TemporaryDirectory(dir=scratch) as cache:
            # An installed package has its bytecode, which a checkout may lack.
            settings = {"PYTHONPYCACHEPREFIX": str(scratch / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
            settings |= {"ULNA_CACHE_DIR": cache, "ULNA_CACHE_MB": ""}
            order = (engines.ULNA, engines.ULNA, engines.peer_of(model))
            return [_start(engine, model, threads, reference, settings, scratch / "answers.npz") for engine in order]

    one_round()  # writes the bytecode, and brings every file into memory
    colds, warms, peers = zip(*(one_round() for _ in range(rounds)), strict=True)
    wrong = [each for start in (*colds, *warms) for each in start.disagreements]
    if wrong and not is_marked:
        raise WrongAnswerError(f"Ulna's answer is wrong: {wrong[0]}")
    cold = min(colds, key=lambda start: start.load_seconds)
    warm, peer = (min(starts, key=lambda start: start.answer_seconds) for starts in (warms, peers))
    return [
        f"`{model.stem}`" + " (disagrees)" * bool(wrong),
        f"{cold.load_seconds:.2f}",
        f"{cold.peak_memory_mb:.0f}",
        f"{warm.answer_seconds:.2f}",
        f"{peer.answer_seconds:.2f}",
        f"{warm.answer_seconds / peer.answer_seconds:.2f}x",
        f"{warm.peak_memory_mb / peer.peak_memory_mb:.2f}x",
    ]


def _start(
    engine: str, model: Path, threads: int, reference: Reference, settings: Mapping[str, str], answers: Path
) -> Start:
    command = [sys.executable, "-m", "benchmarks.first_answer", engine, model.absolute(), str(threads), answers]
    launched = time.clock_gettime(time.CLOCK_MONOTONIC)
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[1], env={**os.environ, **settings}, text=True)
    load_seconds, answered, peak_bytes = map(float, printed.split()[-3:])
    with np.load(answers) as archive:
        disagreements = reference.disagreements(list(archive.values()))
    return Start(load_seconds, answered - launched, peak_bytes / 1e6, disagreements)


if __name__ == "__main__":
    sys.exit(main())
