"""Writes and builds some of a choice's schedules."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from ulna.backends.gpu_acc.codegen.source import Routine
from ulna.backends.gpu_acc.opencl import programs
from ulna.backends.gpu_acc.opencl.device import Device
from ulna.backends.gpu_acc.opencl.driver import ClKernel, DriverError
from ulna.backends.gpu_acc.templates.schedules import BuildContext, Choice, Schedule, likeliest, written


@dataclass(eq=False)
class Candidate:
    """A schedule's code. `build` gives it either a kernel for each routine, or the driver's `complaint`."""

    name: str
    routines: list[Routine]
    kernels: list[ClKernel] = field(default_factory=list)
    complaint: str | None = None


def write(context: BuildContext, choice: Choice, schedule: Schedule | None) -> Candidate:
    routines = written(context, [choice], lambda each: schedule if each is choice else likeliest(each))
    return Candidate(repr(schedule), list(routines))


def build(device: Device, candidates: Sequence[Candidate]) -> None:
    """Build candidates as one program, since a build costs more than its size suggests."""
    if not candidates:
        return
    owners = [each for each in candidates for _ in each.routines]
    routines = itertools.chain.from_iterable(each.routines for each in candidates)
    try:
        program, names = programs.build(device, [routine.code.text() for routine in routines])
        kernels = [ClKernel(program.handle, name) for name in names]
    except (programs.CompileError, DriverError) as error:
        blamed = [owners[i] for i in error.positions] if isinstance(error, programs.CompileError) else []
        if len(candidates) == 1:
            candidates[0].complaint = str(error)
        elif blamed:
            for each in blamed:
                each.complaint = str(error)
            build(device, [each for each in candidates if each not in blamed])
        else:
            for each in candidates:
                build(device, [each])
    else:
        for owner, kernel in zip(owners, kernels, strict=True):
            owner.kernels.append(kernel)
