"""Times engines on one model: each in a process of its own, in alternating rounds, with its answer checked first."""

import argparse
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable, Container, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from benchmarks.agreement import Reference
from benchmarks.engines import Feeds, Runner
from benchmarks.models import stored_feeds

ROUNDS = 3
_WARM_UP_SHARE = 0.25
_FEWEST_RUNS = 5

Opener = Callable[[Path, Feeds, int], Runner]
Result = TypeVar("Result")


class WrongAnswerError(Exception):
    pass


@dataclass(frozen=True)
class Timing:
    median_ms: float
    peak_memory_mb: float
    agrees: bool = True


def add_mark_option(parser: argparse.ArgumentParser) -> None:
    words = "if Ulna's answer for this model breaks the rule, mark its row and go on"
    parser.add_argument("--mark", action="append", default=[], metavar="NAME", help=words)


def new_process() -> ProcessPoolExecutor:
    # A child that is spawned inherits its parent's peak memory. One forked from an empty server does not.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([])
    return ProcessPoolExecutor(1, context)


def in_own_process(function: Callable[..., Result], *arguments: object) -> Result:
    """Call a function in a new process.

    Idle thread pools spin, so an engine's process must be gone before the next one is timed.
    """
    with new_process() as pool:
        return pool.submit(function, *arguments).result()


def best_rounds(
    engines: Mapping[str, Opener],
    model: Path,
    reference: Reference,
    threads: int,
    seconds: float,
    marked: Container[str],
) -> dict[str, Timing]:
    """Each engine's fastest round, since other work on the machine can only slow one down.

    A wrong answer is an error, unless its engine is among those `marked`.
    """
    rounds: dict[str, list[Timing]] = {name: [] for name in engines}
    for _ in range(ROUNDS):
        for name, opener in engines.items():
            rounds[name].append(in_own_process(time_round, name, opener, model, reference, threads, seconds, marked))
    return {name: min(timings, key=lambda each: each.median_ms) for name, timings in rounds.items()}


def time_round(
    name: str,
    opener: Opener,
    model: Path,
    reference: Reference,
    threads: int,
    seconds: float,
    marked: Container[str] = (),
) -> Timing:
    feeds = stored_feeds(model)
    run = opener(model, feeds, threads)
    disagreements = reference.disagreements(run(feeds))
    if disagreements and name not in marked:
        raise WrongAnswerError(f"{name}'s answer is wrong: {'; '.join(disagreements)}")
    median = median_ms(run, feeds, seconds)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Timing(median, peak / 1e6, agrees=not disagreements)


def median_ms(run: Runner, feeds: Feeds, seconds: float) -> float:
    latencies(run, feeds, seconds * _WARM_UP_SHARE, 1)
    return statistics.median(latencies(run, feeds, seconds, _FEWEST_RUNS)) * 1e3


def latencies(run: Runner, feeds: Feeds, seconds: float, fewest: int) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(times) < fewest:
        run(feeds)
        times.append(time.perf_counter() - start)
    return times
