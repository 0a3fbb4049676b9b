"""Ulna's profile, as the trace file that ONNX Runtime writes."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import ulna


class Recording:
    """Profiles a model until `finish`. Without that, the file is written when this is dropped or Python exits."""

    def __init__(self, model: ulna.Model, prefix: str) -> None:
        self.start_ns = time.time_ns()
        stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S_%f")
        self._path, block = f"{prefix}_{stamp}.json", contextlib.ExitStack()
        profile = block.enter_context(model.profile())
        block.callback(lambda path: _write(path, profile.events, model.placement), os.path.abspath(self._path))
        self._close = weakref.finalize(self, block.close)

    def finish(self) -> str:
        """Write the trace, and return the name of its file, the first time."""
        if not self._close.alive:
            return ""
        self._close()
        return self._path


def _write(path: str, events: Sequence[ulna.Event], placement: Sequence[ulna.Placement]) -> None:
    with open(path, "w") as file:
        json.dump([*_entries(events, {layer.name: layer.op for layer in placement})], file, indent=1)


def _entries(events: Sequence[ulna.Event], ops: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    """Turn events into a trace's entries.

    A kernel may do several layers, whose names and operators are then joined by plus signs.
    """
    for _, (*run,) in itertools.groupby(events, lambda event: event.run):
        for event in run:
            op = "+".join(ops.get(layer, layer) for layer in event.layers)
            name = f"{'+'.join(event.layers) or event.kernel}_kernel_time"
            args = {"op_name": op or event.kernel, "provider": event.backend, "kernel": event.kernel}
            yield _entry("Node", name, event.thread, event.start, event.seconds, args)
        start, stop = min(event.start for event in run), max(event.start + event.seconds for event in run)
        yield _entry("Session", "model_run", run[0].thread, start, stop - start, {})


def _entry(category: str, name: str, thread: int, start: float, seconds: float, args: dict[str, str]) -> dict[str, Any]:
    times = {"ts": round(start * 1e6), "dur": round(seconds * 1e6)}
    return {"cat": category, "name": name, "ph": "X", "pid": os.getpid(), "tid": thread, **times, "args": args}
