# ruff: noqa: N802, N803
"""A network's profiler, and the times in its report."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import ulna

_Json: TypeAlias = dict[str, Any]

_INFERENCE = "inference_measurements_#1"


class IProfiler:
    """Reports all the runs that began while it was enabled, even after the network is unloaded."""

    def __init__(self, profile: ulna.Profile) -> None:
        self._profile, self._recording, self._is_enabled = profile, contextlib.ExitStack(), False

    def EnableProfiling(self, enableProfiling: bool) -> None:
        if not enableProfiling:
            self._recording.close()
        elif not self._is_enabled:
            self._recording.enter_context(self._profile)
        self._is_enabled = bool(enableProfiling)

    def IsProfilingEnabled(self) -> bool:
        return self._is_enabled

    def as_json(self) -> str:
        """Return the report as JSON. Arm NN's report has the inference's event even before there is a run."""
        report = json.loads(self._profile.to_armnn_json())
        report["ArmNN"].setdefault(_INFERENCE, {"type": "Event"})
        return json.dumps(report, indent="\t") + "\n"

    def event_log(self) -> str:
        """Return the report for people to read. It is Ulna's own table."""
        return self._profile.to_table()


class ProfilerData(NamedTuple):
    """A parsed report. Each record has a `time_unit` and a list `execution_time`, with a sample for each run."""

    inference_data: _Json
    per_workload_execution_data: dict[str, _Json]
    """By the workload's name. These records have its `backend` too."""


def get_profiling_data(profiler: IProfiler) -> ProfilerData:
    """Return a profiler's times. Both parts are empty if no run has been profiled."""
    inference = json.loads(profiler.as_json())["ArmNN"][_INFERENCE]
    execution = next(_children(inference, "Execute_#"), None)
    if execution is None:
        return ProfilerData({}, {})
    workloads = {
        name: _times_of(event) | {"backend": name.partition("_")[0]}
        for name, event in execution.items()
        if isinstance(event, dict) and event["type"] == "Event"
    }
    return ProfilerData(_times_of(execution), workloads)


def _children(event: _Json, prefix: str) -> Iterator[_Json]:
    return (child for name, child in event.items() if name.startswith(prefix))


def _times_of(event: _Json) -> _Json:
    measurement = next(_children(event, "Wall clock time_#"))
    return {"time_unit": measurement["unit"], "execution_time": measurement["raw"]}
