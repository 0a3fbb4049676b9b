"""Where the user's own operators run. It is in no list of backends: they go to it whatever the list is."""

from __future__ import annotations

from ulna.backend import Partition
from ulna.backends.cpu_ref import RefWorkload, executable_for
from ulna.ir.graph import Node


class Python:
    """Runs as CpuRef does, but cannot be stored, since its instructions hold the user's functions."""

    name = "Python"

    def validate(self, node: Node) -> str | None:
        return None

    def validate_island(self, partition: Partition) -> str | None:
        return None

    def compile(self, partition: Partition) -> RefWorkload:
        return RefWorkload(executable_for(partition))

    def link(self, executable: RefWorkload) -> RefWorkload:
        return executable
