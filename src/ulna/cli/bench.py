"""Measure a model's load time, latency and peak memory. Inputs are made up if none are given."""

from __future__ import annotations

import argparse
import re
import resource
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import ulna
from ulna.backends.topology import default_threads
from ulna.cli.inputs import made_up_feeds, read_feeds
from ulna.cli.options import add_input_arguments, add_json_argument, add_model_arguments, count, load_model
from ulna.cli.terminal import json_text, shape_text
from ulna.scalar.dtypes import Array
from ulna.tables import escaped

_WARM_UP_SECONDS = 0.2
"""Long enough for caches to fill and for an idle core to reach its clock speed."""
_TIMED_SECONDS = 1.0
_FEWEST_RUNS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_input_arguments(parser)
    parser.add_argument(
        "--runs",
        type=count,
        metavar="N",
        help=f"how many to time (default: a second's worth, and at least {_FEWEST_RUNS})",
    )
    add_json_argument(parser)


def execute(options: argparse.Namespace) -> str:
    start = time.perf_counter()
    model = load_model(options)
    load_seconds = time.perf_counter() - start
    feeds = (read_feeds if options.inputs else made_up_feeds)(model.inputs, options)
    first_seconds, *_ = _latencies(model, feeds, 1, _WARM_UP_SECONDS)
    latencies = _latencies(model, feeds, options.runs or _FEWEST_RUNS, 0 if options.runs else _TIMED_SECONDS)
    median, p90 = np.percentile(latencies, [50, 90])
    figures = {
        "backends": list(dict.fromkeys(name for layer in model.placement for name in layer.backends)),
        "threads": options.threads or default_threads(),
        "inputs": [{"name": name, "dtype": str(array.dtype), "shape": array.shape} for name, array in feeds.items()],
        "made_up_inputs": not options.inputs,
        "runs": len(latencies),
        "load_ms": load_seconds * 1e3,
        "first_run_ms": first_seconds * 1e3,
        "median_ms": median * 1e3,
        "p90_ms": p90 * 1e3,
        "peak_memory_bytes": _peak_memory(),
    }
    return json_text(figures) if options.json else _text(figures)


def _latencies(model: ulna.Model, feeds: Mapping[str, Array], fewest: int, seconds: float) -> list[float]:
    latencies: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(latencies) < fewest:
        model.run(feeds)
        latencies.append(time.perf_counter() - start)
    return latencies


def _peak_memory() -> int:
    """The most resident bytes that this process has had."""
    # On Linux, getrusage would count the peak of the program that started this one too.
    status = Path("/proc/self/status")
    if status.exists() and (match := re.search(rb"VmHWM:\s*(\d+) kB", status.read_bytes())):
        return int(match[1]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _text(figures: Mapping[str, Any]) -> str:
    inputs = ", ".join(f"{each['name']} {shape_text(each['shape'])}" for each in figures["inputs"])
    rows = {
        "backends": ", ".join(figures["backends"]) or "none needed",
        "threads": figures["threads"],
        "inputs": escaped(inputs) + (" (made up)" if figures["made_up_inputs"] else ""),
        "load": f"{figures['load_ms']:.0f} ms",
        "first run": f"{figures['first_run_ms']:.3f} ms",
        "median": f"{figures['median_ms']:.3f} ms, of {figures['runs']} runs",
        "p90": f"{figures['p90_ms']:.3f} ms",
        "peak memory": f"{figures['peak_memory_bytes'] / 1e6:.0f} MB",
    }
    return "\n".join(f"{name:<13}{value}" for name, value in rows.items())
