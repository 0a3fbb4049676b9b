# ruff: noqa: N802, N803
"""A network's profiler, and the times in its report."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import ulna
from ulna.compat.pyarmnn._errors import as_runtime_errors

_Json: TypeAlias = dict[str, Any]


class IProfiler:
    """It reports all the runs that began while it was enabled, even after the network is unloaded."""

    def __init__(self, model: ulna.Model) -> None:
        self._model = model
        self._profiles: list[ulna.Profile] = []
        """One for each time that it was enabled."""
        self._recording: contextlib.ExitStack | None = None

    def EnableProfiling(self, enableProfiling: bool) -> None:
        if enableProfiling and self._recording is None:
            recording = contextlib.ExitStack()
            with as_runtime_errors():
                self._profiles.append(recording.enter_context(self._model.profile()))
            self._recording = recording
        elif not enableProfiling and self._recording is not None:
            self._recording.close()
            self._recording = None

    def IsProfilingEnabled(self) -> bool:
        return self._recording is not None

    def as_json(self) -> str:
        report: _Json = {"ArmNN": {"inference_measurements_#1": {"type": "Event"}}}
        for profile in self._profiles:
            if profile.events:
                _merge(json.loads(profile.to_armnn_json()), into=report)
        return json.dumps(report, indent="\t") + "\n"

    def event_log(self) -> str:
        """For people to read: Ulna's table, for each time that the profiler was enabled."""
        return "\n\n".join(profile.to_table() for profile in self._profiles)


def _merge(report: _Json, into: _Json) -> None:
    for key, value in report.items():
        if isinstance(value, dict):
            _merge(value, into.setdefault(key, {}))
        else:
            into[key] = into.get(key, []) + value if key == "raw" else value


class ProfilerData(NamedTuple):
    """Each record has a `time_unit` and a list `execution_time`, with a sample for each run."""

    inference_data: _Json
    per_workload_execution_data: dict[str, _Json]
    """By the workload's name. These records have its `backend` too."""


def get_profiling_data(profiler: IProfiler) -> ProfilerData:
    """Both parts are empty if no run has been profiled."""
    inference = json.loads(profiler.as_json())["ArmNN"]["inference_measurements_#1"]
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
