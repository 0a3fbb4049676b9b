"""Time Ulna's first load and its second start beside each format's own runtime, and print two Markdown tables.

A first load is `import ulna` and `ulna.load` with an empty cache. A second start is all the time from launching Python
to the first answer, after one load with another number of threads. Each is a new process, in alternating rounds, of
which the fastest counts. Peak memory is taken at the first answer, and every answer is checked.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import engines, report
from benchmarks.agreement import Reference, reference_for
from benchmarks.models import DEFAULT_NAMES, find_model, names_in, stored_feeds
from benchmarks.timing import ROUNDS, WrongAnswerError, add_mark_option, in_own_process

FIRST_LOAD_NAMES = (*DEFAULT_NAMES, "piper", "ocr_read")

_ROOT = Path(__file__).parents[1]
_BASELINE, _PEER = "Baseline", "Own runtime"


@dataclass(frozen=True)
class Start:
    load_seconds: float
    answer_seconds: float
    peak_memory_mb: float
    disagreements: list[str]


@dataclass(frozen=True)
class Figure:
    seconds: float
    peak_memory_mb: float
    agrees: bool


@dataclass(frozen=True)
class Bench:
    """The settings of a run. `checkouts` has the folder of Ulna and of any baseline, by the name of its column."""

    checkouts: dict[str, Path]
    threads: int
    rounds: int
    marked: Sequence[str]
    scratch: Path

    def first_load(self, model: Path) -> dict[str, Figure]:
        return self._fastest(model, lambda start: start.load_seconds, keeps_cache=False)

    def second_start(self, model: Path) -> dict[str, Figure]:
        return self._fastest(model, lambda start: start.answer_seconds, keeps_cache=True)

    def _fastest(self, model: Path, seconds: Callable[[Start], float], *, keeps_cache: bool) -> dict[str, Figure]:
        reference = in_own_process(reference_for, model, stored_feeds(model))
        starts: dict[str, list[Start]] = {name: [] for name in (*self.checkouts, _PEER)}
        with tempfile.TemporaryDirectory(dir=self.scratch) as caches:
            for name in starts:  # this also writes the bytecode, and brings every file into memory
                Path(caches, name).mkdir(0o700)
                self._start(name, model, 1 if self.threads > 1 else 2, reference, Path(caches, name))
            for name in [*starts] * self.rounds:
                with tempfile.TemporaryDirectory(dir=self.scratch) as cache:
                    if keeps_cache:
                        shutil.copytree(Path(caches, name), cache, dirs_exist_ok=True)
                    starts[name].append(self._start(name, model, self.threads, reference, Path(cache)))
        wrong = [each for start in starts[engines.ULNA] for each in start.disagreements]
        if wrong and model.stem not in self.marked:
            raise WrongAnswerError(f"Ulna's answer for {model.stem} is wrong: {wrong[0]}")
        best = {name: min(each, key=seconds) for name, each in starts.items()}
        figures = {name: Figure(seconds(start), start.peak_memory_mb, not wrong) for name, start in best.items()}
        print(
            model.stem, *(f"{name} {each.seconds:.2f} s" for name, each in figures.items()), sep=", ", file=sys.stderr
        )
        return figures

    def _start(self, name: str, model: Path, threads: int, reference: Reference, cache: Path) -> Start:
        engine, answers = engines.peer_of(model) if name == _PEER else engines.ULNA, self.scratch / "answers.npz"
        # An installed package has its bytecode, which a checkout may lack.
        settings = {"PYTHONPYCACHEPREFIX": str(self.scratch / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
        settings |= {"PYTHONPATH": str(self.checkouts.get(name, _ROOT) / "src")}
        settings |= {"ULNA_CACHE_DIR": str(cache), "ULNA_CACHE_MB": ""}
        command = [sys.executable, "-m", "benchmarks.first_answer", engine, model.absolute(), str(threads), answers]
        launched = time.clock_gettime(time.CLOCK_MONOTONIC)
        printed = subprocess.check_output(command, cwd=_ROOT, env={**os.environ, **settings}, text=True)
        load_seconds, answered, peak_bytes = map(float, printed.split()[-3:])
        with np.load(answers) as archive:
            disagreements = reference.disagreements(list(archive.values()))
        return Start(load_seconds, answered - launched, peak_bytes / 1e6, disagreements)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds NAME.tflite or NAME.onnx, and its inputs in NAME.npz")
    defaults = f"{' '.join(FIRST_LOAD_NAMES)} for the first load, and all in the folder for the second start"
    parser.add_argument("names", nargs="*", help=f"default: {defaults}")
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT", help="another checkout of Ulna, to time as well")
    parser.add_argument("--only", choices=["first", "second"], help="make only this table")
    parser.add_argument("--threads", type=int, default=2, help="for every engine (default: 2)")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help=f"default: {ROUNDS}")
    add_mark_option(parser)
    options = parser.parse_intermixed_args(arguments)
    if options.baseline and not (options.baseline / "src" / "ulna").is_dir():
        parser.error(f"{options.baseline} has no src/ulna")
    parts = {
        "first": ("First load", Bench.first_load, FIRST_LOAD_NAMES),
        "second": ("Second start", Bench.second_start, names_in(options.folder)),
    }
    try:
        models = {
            part: [find_model(options.folder, name) for name in options.names or names]
            for part, (_, _, names) in parts.items()
            if options.only in (None, part)
        }
    except FileNotFoundError as error:
        parser.error(str(error))

    checkouts = {engines.ULNA: _ROOT} | ({_BASELINE: options.baseline.absolute()} if options.baseline else {})
    tables = []
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(checkouts, options.threads, options.rounds, options.mark, Path(scratch))
        for part, chosen in models.items():
            title, measure, _ = parts[part]
            try:
                tables.append(_table(title, {model.stem: measure(bench, model) for model in chosen}))
            except WrongAnswerError as error:
                print(f"No table, because {error}", file=sys.stderr)
                return 1
    used = dict.fromkeys([engines.ULNA, *(engines.peer_of(model) for each in models.values() for model in each)])
    versions = ", ".join(f"{name} {engines.version(name)}" for name in used)
    notes = (
        "Speed is the baseline's time over Ulna's. Time and memory are Ulna's over those of the format's own runtime.\n"
        f"{report.cpu_name()}; threads: {options.threads}; {versions}."
    )
    print(*tables, notes, sep="\n\n")
    return 0


def _table(title: str, figures: dict[str, dict[str, Figure]]) -> str:
    ratios = {model: _ratios(each) for model, each in figures.items()}
    names, kinds = next(iter(figures.values())), next(iter(ratios.values()))
    rows = [
        [
            f"`{model}`" + " (disagrees)" * (not by_name[engines.ULNA].agrees),
            *(f"{each.seconds:.3f}" for each in by_name.values()),
            *(f"{each.peak_memory_mb:.0f}" for each in by_name.values()),
            *map(report.ratio_text, ratios[model].values()),
        ]
        for model, by_name in figures.items()
    ]
    means = (f"**{statistics.geometric_mean(each[kind] for each in ratios.values()):.2f}x**" for kind in kinds)
    rows.append(["**Geometric mean**", *[""] * 2 * len(names), *means])
    return report.table([title, *(f"{name}, {unit}" for unit in ("s", "MB") for name in names), *kinds], rows)


def _ratios(figures: dict[str, Figure]) -> dict[str, float]:
    ours, peer = figures[engines.ULNA], figures[_PEER]
    speed = {"Speed": figures[_BASELINE].seconds / ours.seconds} if _BASELINE in figures else {}
    return speed | {"Time": ours.seconds / peer.seconds, "Memory": ours.peak_memory_mb / peer.peak_memory_mb}


if __name__ == "__main__":
    sys.exit(main())
