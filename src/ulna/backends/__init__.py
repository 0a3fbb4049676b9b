"""The backends, by name. Each is imported only when it is asked for."""

from __future__ import annotations

from ulna.backend import Backend
from ulna.errors import Error

NAMES = ("CpuAcc", "CpuRef")


def open_backend(name: str, *, threads: int) -> Backend:
    if name == "CpuAcc":
        from ulna.backends.cpu_acc import CpuAcc

        return CpuAcc(threads)
    if name == "CpuRef":
        from ulna.backends.cpu_ref import CpuRef

        return CpuRef()
    raise Error(f"there is no backend {name!r}; choose from {', '.join(NAMES)}")
