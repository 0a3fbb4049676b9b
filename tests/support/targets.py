"""The backends and instruction sets that the common suite runs on."""

import os
from dataclasses import dataclass
from unittest import mock

import ulna
from ulna.backends import open_backend
from ulna.backends.cpu_acc.isa import runnable_isas
from ulna.optimizer import assign, optimize


@dataclass(frozen=True)
class Target:
    backend: str
    isa: str = ""

    def load(self, model, **options):
        """Load on this backend alone."""
        with mock.patch.dict(os.environ, {"ULNA_CPU_ISA": self.isa}):
            return ulna.load(model, backends=[self.backend], **options)

    def compile(self, graph):
        """A model from a graph that a test built itself."""
        with mock.patch.dict(os.environ, {"ULNA_CPU_ISA": self.isa}):
            graph = optimize(graph)
            return ulna.Model(graph, assign(graph, [open_backend(self.backend, threads=2)]), None)

    def __str__(self):
        return f"{self.backend}-{self.isa}" if self.isa else self.backend


TARGETS = [Target("CpuRef"), *(Target("CpuAcc", isa) for isa in runnable_isas())]
