"""Shares the time among the layers. In a turn, a layer tries its next few schedules."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from time import monotonic

from ulna.backend import TunedLayer, TuningSizes
from ulna.backends.gpu_acc.opencl.device import Device, abandon_after_fork
from ulna.backends.gpu_acc.opencl.driver import FAILURES, ClKernel
from ulna.backends.gpu_acc.opencl.groups import exceeded_limit, held_to
from ulna.backends.gpu_acc.templates.schedules import BuildContext, Choice, likeliest
from ulna.backends.gpu_acc.tuning import candidates
from ulna.backends.gpu_acc.tuning.bench import Bench
from ulna.backends.gpu_acc.tuning.candidates import Candidate
from ulna.backends.gpu_acc.tuning.database import TuningDatabase
from ulna.backends.gpu_acc.tuning.keys import Structure
from ulna.backends.gpu_acc.tuning.tasks import TuningTask
from ulna.errors import DeviceError
from ulna.native.threads import compile_all

_SCHEDULES_A_TURN = 4
_MOST_BUILDERS = 8
"""So many turns are built at once, each on a thread. Only their packed weights are held."""


class Search:
    def __init__(self, device: Device, database: TuningDatabase, choices: Iterable[tuple[Choice, TuningSizes]]) -> None:
        abandon_after_fork(self)
        self._device, self._database = device, database
        self._tasks: dict[str, TuningTask] = {}
        self._defaults: dict[TuningTask, tuple[Device, list[ClKernel]]] = {}
        for choice, sizes in choices:
            if len(choice.schedules) > 1 or choice.parts:
                self._enter(choice, sizes).uses += 1

    def _enter(self, choice: Choice, sizes: TuningSizes) -> TuningTask:
        parts, structure = [self._enter(part, sizes) for part in choice.parts], Structure(choice)
        for part in parts:
            part.uses_as_part += 1
        if structure.key not in self._tasks:
            self._tasks[structure.key] = TuningTask(choice, structure, sizes, self._database.owner)
        task = self._tasks[structure.key]
        task.parts = parts
        task.sources.update(*(kernel.sources for kernel in choice.kernels))
        return task

    def run(self, seconds: float, show_progress: Callable[[float], None]) -> list[TunedLayer]:
        """Tune until the time is up, after which no turn starts.

        The best schedules are stored after each turn, so an interruption loses little.
        """
        start, untried, turns = monotonic(), self._untried(), 0
        self._store_best()
        while (spent := monotonic() - start) < seconds:
            # Some drivers build one program at a time, so start no more than the time left is likely to cover.
            affordable = (seconds - spent) * turns / spent if turns and spent else 1
            wave = self._most_urgent()[: max(int(min(affordable, os.cpu_count() or 1, _MOST_BUILDERS)), 1)]
            if not wave:
                break
            # All are built before any is timed, since a compiler at work would disturb the times.
            for turn in compile_all(self._prepare, wave, len(wave)):
                if turn and (not turns or monotonic() - start < seconds):
                    self._take(*turn)
                    show_progress(min(max((monotonic() - start) / seconds, 1 - self._untried() / untried), 1))
                turns += 1
        return [task.report() for task in self._tasks.values()]

    def _untried(self) -> int:
        return sum(len(each.untried) for each in self._tasks.values() if each.is_open)

    def _most_urgent(self) -> list[TuningTask]:
        """List the tasks that can take a turn, most urgent first. A pair waits for its parts' first turns."""
        ready = (
            each
            for each in self._tasks.values()
            if each.is_open and all(part.is_timed or not part.is_open for part in each.parts)
        )
        return sorted(ready, key=lambda each: each.urgency, reverse=True)

    def _prepare(self, task: TuningTask) -> tuple[TuningTask, Device, Candidate, list[Candidate]] | None:
        """Write and build a turn's candidates.

        The default is held to smaller groups if it must be, as in a load, and the others are then too.
        """
        choice, (device, kernels) = task.choice, self._defaults.get(task, (self._device, []))
        rivals = [each for each in task.untried if repr(each) != task.default][:_SCHEDULES_A_TURN]
        try:
            while True:
                context = BuildContext(device.limits)
                default, *others = (candidates.write(context, choice, each) for each in (likeliest(choice), *rivals))
                default.kernels += kernels
                candidates.build(device, others if kernels else [default, *others])
                if kernels or (limit := exceeded_limit(device, default.kernels)) is None:
                    break
                device = held_to(device, limit)
        except (*FAILURES, DeviceError) as error:
            task.obstacle = str(error)
            return None
        self._defaults[task] = device, default.kernels
        return task, device, default, others

    def _take(self, task: TuningTask, device: Device, default: Candidate, others: Sequence[Candidate]) -> None:
        try:
            task.record(Bench(device, task.choice.kernels, task.sizes, default).trials(others))
        except (*FAILURES, DeviceError) as error:
            task.obstacle = str(error)
        self._store_best()

    def _store_best(self) -> None:
        self._database.keep({key: each.best for key, each in self._tasks.items() if each.is_timed})
