"""A compiled model that is ready to run in this process."""

from __future__ import annotations

from collections.abc import Sequence

from ulna.backend import Backend
from ulna.backends.python import Python
from ulna.compiled.model import CompiledModel
from ulna.compiled.plan import Plan
from ulna.limits import Limits
from ulna.runtime.executor import Executor
from ulna.runtime.feeds import Inputs, Ports


class LinkedModel:
    def __init__(self, compiled: CompiledModel, backends: Sequence[Backend], limits: Limits) -> None:
        self.interface = interface = compiled.interface
        self.inputs, self.outputs = Inputs(interface.inputs, interface.optional), Ports("output", interface.outputs)
        self.executor = link(compiled.plan, backends, limits)


def link(plan: Plan, backends: Sequence[Backend], limits: Limits) -> Executor:
    """Link a plan that was compiled for these backends."""
    return Executor(plan, {backend.name: backend for backend in (*backends, Python())}, limits)
