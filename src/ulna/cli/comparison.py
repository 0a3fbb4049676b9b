"""Times a model on each backend and with each number of threads, for `ulna bench`."""

from __future__ import annotations

import argparse
import contextlib
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import ulna
from ulna import interruption
from ulna.backends import names_in_environment, open_backends, precision_of
from ulna.backends.names import NAMES
from ulna.cli.timing import latencies, wait_for_quiet
from ulna.ir.scalar.dtypes import Array
from ulna.native.topology import MOST_THREADS, default_threads, usable_cpus

_ROUNDS = 3
_TURN_SECONDS = 0.25

_HOPELESS = 5
"""Times the best. Noise does not explain that, so a configuration that is so slow takes no more turns."""

_PATIENCE_SECONDS = 2.0
"""For a run on CpuRef alone, unless the model is so slow that this would not yet be hopeless."""

_MOST_KEPT_BYTES = 10**9
"""If all the configurations together might take more, each is loaded anew for its turn."""


@dataclass
class Configuration:
    arguments: dict[str, Any]
    """For `load`."""
    model: ulna.Model | None = None
    computing: list[str] = field(default_factory=list)
    seconds: float = math.inf
    """The median of its best round."""
    failure: str = ""
    outputs: list[Mapping[str, Array]] = field(default_factory=list)
    """Those of two runs, if they were asked for."""


class Comparison:
    """Times configurations side by side. `seconds` and `peak_bytes` are of the one that the options name."""

    def __init__(
        self, options: argparse.Namespace, feeds: Mapping[str, Array], seconds: float, peak_bytes: int
    ) -> None:
        self._options, self._feeds = options, feeds
        self._patience = max(_PATIENCE_SECONDS, _HOPELESS * seconds)
        self._skipped: list[tuple[str, str]] = []
        self._configurations = [
            Configuration(arguments) for backends in self._lists() for arguments in self._arguments(backends)
        ]
        self._peak_bytes = peak_bytes

    def run(self, show_progress: Callable[[float], None]) -> dict[str, Any]:
        """Time each backend and number of threads, and report them."""
        self.race(self._configurations, show_progress)
        self._skipped += [
            (each.arguments["backends"][0], each.failure) for each in self._configurations if each.failure
        ]
        records = [
            {"backends": each.computing, "median_ms": each.seconds * 1e3, "load": each.arguments}
            for each in sorted(self._configurations, key=lambda each: each.seconds)
            if each.seconds < math.inf
        ]
        skipped = [{"backend": name, "reason": reason} for name, reason in dict.fromkeys(self._skipped)]
        return {"comparison": records, "best": records[0] if records else None, "skipped": skipped}

    def leaders(self) -> list[Configuration]:
        """List the fastest configuration of each backend that `run` did not find hopeless, the best first."""
        ranked = sorted(self._configurations, key=lambda each: each.seconds)
        found: dict[str, Configuration] = {}
        for each in ranked:
            if each.seconds < _HOPELESS * ranked[0].seconds:
                found.setdefault(each.arguments["backends"][0], each)
        return [*found.values()]

    def race(
        self, entrants: list[Configuration], show_progress: Callable[[float], None], *, keeps_outputs: bool = False
    ) -> None:
        """Time configurations in turns, so that a spell of noise or heat does not fall on one alone."""
        rivals, keeps_models = entrants, self._peak_bytes * len(entrants) <= _MOST_KEPT_BYTES
        for number in range(_ROUNDS):
            for place, each in enumerate(rivals, 1):
                self._take_turn(each, keeps_model=keeps_models, keeps_outputs=keeps_outputs)
                show_progress((number + place / len(rivals)) / _ROUNDS)
            best = min((each.seconds for each in rivals), default=math.inf)
            rivals = [each for each in reversed(rivals) if each.seconds < _HOPELESS * best]
            if len(rivals) < 2:
                break
        for each in entrants:
            each.model = None

    def _lists(self) -> list[list[str]]:
        """List each usable backend, with those behind it that take what it refuses."""
        from ulna.backends.discovery import plug_in_names

        listed = list(dict.fromkeys(self._options.backends or names_in_environment()))
        usable = list(filter(self._is_usable, listed or [*plug_in_names(), *NAMES]))
        behind = usable if listed else ["CpuAcc", "CpuRef"]
        return [[name, *(each for each in usable[i + 1 :] if each in behind)] for i, name in enumerate(usable)]

    def _is_usable(self, name: str) -> bool:
        try:
            open_backends([name], 1, self._options.opencl_device if name == "GpuAcc" else None)
        except ulna.Error as error:
            self._skipped.append((name, str(error)))
            return False
        return True

    def changes(self, name: str, precision: str) -> bool:
        """Tell whether a usable backend has the arithmetic of a precision here."""
        device = self._options.opencl_device if name == "GpuAcc" else None
        (backend,) = open_backends([name], 1, device, precision=precision)
        return precision_of(backend) == precision

    def _arguments(self, backends: list[str]) -> list[dict[str, Any]]:
        options, given = self._options, dict[str, Any](backends=backends)
        if "GpuAcc" in backends and options.opencl_device is not None:
            given["opencl_device"] = options.opencl_device
        if options.precision != "float32" and any(self.changes(name, options.precision) for name in backends):
            given["precision"] = options.precision
        if options.signature is not None:
            given["signature"] = options.signature
        if backends[0] == "CpuAcc":
            return [{**given, "threads": each} for each in ([options.threads] if options.threads else thread_counts())]
        return [{**given, "threads": options.threads} if options.threads and backends != ["CpuRef"] else given]

    def _take_turn(self, each: Configuration, *, keeps_model: bool, keeps_outputs: bool) -> None:
        first = each.arguments["backends"][0]
        try:
            model = each.model or ulna.load(self._options.model, **each.arguments)
            if each.model is None:
                each.computing = self._run_first(model, first)
            if keeps_outputs and not each.outputs:
                each.outputs = [model.run(self._feeds) for _ in range(2)]
            wait_for_quiet()
            timed = latencies(model, self._feeds, 1, _TURN_SECONDS, most=self._options.runs or math.inf)
            each.seconds = min(each.seconds, float(np.median(timed[len(timed) // 4 :])))  # the others warm up
            each.model = model if keeps_model else None
        except (ulna.Error, MemoryError) as error:
            each.seconds, each.model = math.inf, None
            each.failure = str(error) or "there is not enough free memory"

    def _run_first(self, model: ulna.Model, first: str) -> list[str]:
        """Give the backends that computed. Placement would also name those of a branch that is not taken."""
        # Others may compile in their first run, so its time says little of them.
        with _stopped_after(self._patience) if first == "CpuRef" else contextlib.nullcontext(), model.profile() as run:
            model.run(self._feeds)
        computing = list(dict.fromkeys(event.backend for event in run.events))
        if first not in computing:
            refusals = Counter(each.reason for each in model.placement if each.reason.startswith(f"{first}: "))
            reasons = (f" ({reason})" for reason, _ in refusals.most_common(1))
            raise ulna.Error(f"it computed nothing{''.join(reasons)}")
        return computing


def thread_counts() -> list[int]:
    """List the thread counts to try: powers of two, the fast cores, and every CPU."""
    most = min(usable_cpus(), MOST_THREADS)
    return sorted({*(2**power for power in range(most.bit_length())), default_threads(), most})


@contextlib.contextmanager
def _stopped_after(seconds: float) -> Iterator[None]:
    stop = threading.Event()
    timer = threading.Timer(seconds, stop.set)
    interruption.obey(stop)
    timer.start()
    try:
        yield
    except ulna.Error:
        if stop.is_set():
            raise ulna.Error(f"it is too slow: its run was stopped after {seconds:.1f} s") from None
        raise
    finally:
        timer.cancel()
        interruption.obey(threading.Event())
