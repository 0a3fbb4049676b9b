"""For models with a Host node, which a target cannot run alone."""

import os
from dataclasses import dataclass
from unittest import mock

import ulna
from tests.support.targets import Target
from ulna.ir import ops


@dataclass(frozen=True)
class Hosted:
    """A target with CpuRef behind it, which is held to Host nodes."""

    target: Target

    def load(self, model):
        with (
            mock.patch.dict(os.environ, {"ULNA_CPU_ISA": self.target.isa}),
            mock.patch("ulna.backends.gpu_acc.GpuAcc.validate_island", return_value=None),
            mock.patch("ulna.backends.cpu_ref.CpuRef.validate", self._validate),
        ):
            return ulna.load(model, backends=list(dict.fromkeys([self.target.backend, "CpuRef"])))

    def _validate(self, node):
        return None if self.target.backend == "CpuRef" or isinstance(node.op, ops.Host) else "this has a kernel"
