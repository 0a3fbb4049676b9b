"""Times a model's kernels, and holds each against its device's peak."""

from __future__ import annotations

import argparse
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from time import perf_counter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ulna import Error, Event, Model
from ulna.cli.timing import WARM_UP_SECONDS, feed_records, latencies, wait_for_quiet
from ulna.ir.scalar.dtypes import Array
from ulna.native.topology import default_threads
from ulna.runtime.events import common_name, identity

FEWEST_RUNS, MOST_RUNS = 5, 200
_TIMED_SECONDS = 1.0

Report: TypeAlias = Mapping[str, Any]
"""What `--json` prints."""

Timeline: TypeAlias = list[tuple[int, float, float]]
"""The calls of one run: a kernel's place in the report, when it began in the run, and how long it took."""


class _Run(NamedTuple):
    seconds: float
    events: Sequence[Event]


def measure(
    model: Model, feeds: Mapping[str, Array], options: argparse.Namespace, show_progress: Callable[[float], None]
) -> tuple[Report, Timeline]:
    """Profile a model. The timeline is of the fastest run, which the system disturbed least."""
    latencies(model, feeds, 1, WARM_UP_SECONDS)
    unprofiled = latencies(model, feeds, FEWEST_RUNS, _TIMED_SECONDS / 4, most=options.runs or MOST_RUNS)
    runs = _runs(model, feeds, options.runs, lambda share: show_progress(share / 2))
    # Calls that nothing tells apart, such as a loop's rounds, share a row.
    groups: defaultdict[Hashable, defaultdict[int, list[Event]]] = defaultdict(lambda: defaultdict(list))
    for number, run in enumerate(runs):
        for event in run.events:
            groups[identity(event)][number].append(event)
    kernels = [_kernel(list(by_run.values())) for by_run in groups.values()]
    total = sum(each["ms"] for each in kernels)
    for each in kernels:
        each["share_of_time"] = each["ms"] / total
    threads = options.threads or default_threads()
    peaks = _hold_against_peaks(kernels, threads, options.opencl_device, lambda share: show_progress((1 + share) / 2))
    report = {
        "threads": threads,
        "inputs": feed_records(feeds),
        "made_up_inputs": not options.inputs,
        "runs": len(runs),
        "median_ms": np.median(unprofiled) * 1e3,
        "kernels_ms": total,
        "peaks": peaks,
        "kernels": kernels,
    }
    places = {key: place for place, key in enumerate(groups)}
    fastest = min(runs, key=lambda run: run.seconds)
    return report, [(places[identity(each)], each.start, each.seconds) for each in fastest.events]


def _runs(
    model: Model, feeds: Mapping[str, Array], count: int | None, show_progress: Callable[[float], None]
) -> list[_Run]:
    runs, began, done = list[_Run](), perf_counter(), 0.0
    while done < 1:
        start = perf_counter()
        with model.profile() as profile:
            model.run(feeds)
        runs.append(_Run(perf_counter() - start, profile.events))
        timed = min((perf_counter() - began) / _TIMED_SECONDS, len(runs) / FEWEST_RUNS)
        done = len(runs) / count if count else max(timed, len(runs) / MOST_RUNS)
        show_progress(min(done, 1))
    return runs


def _kernel(by_run: Sequence[Sequence[Event]]) -> dict[str, Any]:
    """Give a kernel's figures, from the run in which it took its median time."""
    seconds = [sum(event.seconds for event in events) for events in by_run]
    middle = np.argsort(seconds)[len(seconds) // 2]
    events = by_run[middle]
    return {
        "kernel": common_name(events),
        "backend": events[0].backend,
        "layers": list(events[0].layers),
        "calls": len(events),
        "ms": seconds[middle] * 1e3,
        "operations": sum(event.operations for event in events),
        "bytes": sum(event.bytes for event in events),
        "product_type": events[0].product_type,
        "share_of_peak": None,
        "bound": None,
    }


def _hold_against_peaks(
    kernels: Sequence[dict[str, Any]], threads: int, opencl_device: str | None, show_progress: Callable[[float], None]
) -> list[dict[str, Any]]:
    """Fill in each kernel's share and bound, and give the peaks that those needed."""
    from ulna.tools.peaks import Peaks

    devices = {
        "CpuAcc": Peaks("CpuAcc", threads=threads),
        "GpuAcc": Peaks("GpuAcc", threads=threads, opencl_device=opencl_device),
    }
    wait_for_quiet()
    for number, each in enumerate(kernels, 1):
        # CpuRef's other steps are calls of NumPy, whose traffic is unknown: a transpose moves nothing, for one.
        name = "CpuAcc" if each["backend"] == "CpuRef" and each["product_type"] else each["backend"]
        if name in devices:
            work = each["operations"] // each["calls"], each["bytes"] // each["calls"], each["product_type"]
            try:
                share = devices[name].share(*work, each["ms"] / 1e3 / each["calls"])
                each["share_of_peak"], each["bound"] = share or (None, None)
            except (Error, MemoryError) as error:
                message = f"the peak of {name} cannot be measured: {str(error) or 'there is not enough free memory'}"
                warnings.warn(message, RuntimeWarning, stacklevel=1)
                del devices[name]
        show_progress(number / len(kernels))
    return [
        {"backend": name, "bound": peak.bound, "bytes": peak.size, "per_second": peak.rate}
        for name, peaks in devices.items()
        for peak in peaks.measured
    ]
