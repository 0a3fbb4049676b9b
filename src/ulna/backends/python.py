"""Where the user's own operators run. It is in no list of backends: they go to it whatever the list is."""

from __future__ import annotations

from ulna.backends.cpu_ref import CpuRef


class Python(CpuRef):
    name = "Python"
