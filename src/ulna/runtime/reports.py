"""A profile as a table, as a Chrome trace, and in the shape of Arm NN's JSON."""

from __future__ import annotations

import itertools
import json
import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeAlias

from ulna import tables
from ulna.runtime.events import Event, TimedRun, common_name, identity

_MICROSECONDS = 1e6
_WIDEST_LAYERS = 70

_Span: TypeAlias = tuple[float, float]
"""A start and a stop."""


def _by_kernel(runs: Iterable[TimedRun]) -> list[list[Event]]:
    """Group the events by kernel, in the order that the kernels first ran."""
    groups: defaultdict[Hashable, list[Event]] = defaultdict(list)
    for run in runs:
        for event in run.events:
            groups[identity(event)].append(event)
    return list(groups.values())


def table(runs: Sequence[TimedRun]) -> str:
    if not runs:
        return "no run was profiled"
    total = sum(event.seconds for run in runs for event in run.events)
    rows = [("ms", "share", "calls", "GOP/s", "GB/s", "backend", "kernel", "layers")]
    for events in _by_kernel(runs):
        seconds, first = sum(event.seconds for event in events), events[0]
        amounts = sum(event.operations for event in events), sum(event.bytes for event in events)
        rates = (f"{amount / seconds / 1e9:.1f}" if amount and seconds else "" for amount in amounts)
        time = f"{seconds / len(runs) * 1e3:.3f}", f"{seconds / (total or 1):.1%}", f"{len(events) / len(runs):.3g}"
        rows.append((*time, next(rates), next(rates), first.backend, common_name(events), _shortened(first.layers)))
    whole, kernels = (seconds / len(runs) * 1e3 for seconds in (sum(run.seconds for run in runs), total))
    return f"{tables.table(rows, '>>>>><<<')}\nmean of {len(runs)}: {whole:.3f} ms a run, {kernels:.3f} ms in kernels"


def _shortened(layers: Sequence[str]) -> str:
    text = ", ".join(layers)
    return text if len(text) <= _WIDEST_LAYERS else f"{text[: _WIDEST_LAYERS - 3]}..."


def chrome_trace(runs: Sequence[TimedRun]) -> str:
    def slice_(name: str, category: str, timed: TimedRun | Event, **details: Any) -> dict[str, Any]:
        times = {"ts": timed.start * _MICROSECONDS, "dur": timed.seconds * _MICROSECONDS}
        place = {"pid": os.getpid(), "tid": timed.thread}
        return {"name": name, "cat": category, "ph": "X", **times, **place, "args": details}

    slices = []
    for number, run in enumerate(runs):
        slices.append(slice_("run", "Ulna", run, run=number))
        slices += (
            slice_(each.kernel, each.backend, each, layers=each.layers, bytes=each.bytes, operations=each.operations)
            for each in run.events
        )
    return json.dumps({"traceEvents": slices, "displayTimeUnit": "ms"})


def armnn_json(runs: Sequence[TimedRun]) -> str:
    """Write Arm NN's JSON. The time before a run's first kernel is PrepareInputs, and after its last PrepareOutputs."""
    numbers = itertools.count(1)

    def event(name: str, spans: Sequence[_Span]) -> tuple[str, dict[str, Any]]:
        key, number = f"{name}_#{(count := next(numbers))}", f"_#{count}"
        samples = {
            "Wall clock time": [stop - start for start, stop in spans],
            "Wall clock time (Start)": [start for start, _ in spans],
            "Wall clock time (Stop)": [stop for _, stop in spans],
        }
        measurements = {
            label + number: {"type": "Measurement", "raw": [each * _MICROSECONDS for each in raw], "unit": "us"}
            for label, raw in samples.items()
        }
        return key, {"type": "Event", **measurements}

    if not runs:
        return json.dumps({"ArmNN": {}})
    wholes, middles = [_span([run]) for run in runs], [_span(run.events or [run]) for run in runs]
    pairs = list(zip(wholes, middles, strict=True))
    root_key, root = event("inference_measurements", wholes)
    root.update([event("PrepareInputs", [(whole[0], middle[0]) for whole, middle in pairs])])
    root.update([event("PrepareOutputs", [(middle[1], whole[1]) for whole, middle in pairs])])
    execute_key, root[execute_key] = event("Execute", middles)
    for events in _by_kernel(runs):
        name = f"{events[0].backend}_{common_name(events)}_Execute"
        root[execute_key].update([event(name, [_span([each]) for each in events])])
    return json.dumps({"ArmNN": {root_key: root}}, indent=1)


def _span(timed: Sequence[TimedRun | Event]) -> _Span:
    return min(each.start for each in timed), max(each.start + each.seconds for each in timed)
