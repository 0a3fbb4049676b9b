# ruff: noqa: N802
"""Backends by name, and which of them this machine has."""

from __future__ import annotations

from dataclasses import dataclass

import ulna
from ulna.backends import open_backends
from ulna.backends.names import NAMES
from ulna.compat._backends import chosen_backends
from ulna.compat.pyarmnn._errors import DeviceError, Error, checked


@dataclass(frozen=True)
class BackendId:
    """A backend's name. Two with the same name are equal."""

    id: str

    def __post_init__(self) -> None:
        checked(self.id, str, "a backend's name")

    def Get(self) -> str:
        return self.id

    def IsCpuRef(self) -> bool:
        return self.id == "CpuRef"

    def __str__(self) -> str:
        return self.id


class IDeviceSpec:
    """The backends that this machine has.

    It looks for a device only when asked, so a program that stays on the CPU never starts OpenCL.
    """

    def GetSupportedBackends(self) -> tuple[BackendId, ...]:
        return tuple(BackendId(name) for name in NAMES if _why_unusable(name) is None)

    def __repr__(self) -> str:
        return f"IDeviceSpec {{ supportedBackends: [{', '.join(map(str, self.GetSupportedBackends()))}]}}"


def usable_backends(preferences: list[BackendId]) -> tuple[list[str], list[str]]:
    """The names to load a model with, and a message for each way in which they are not what the program asked for."""
    asked = [checked(each, BackendId, "a backend").Get() for each in preferences]
    if not asked:
        raise Error("the list of backends is empty; try [BackendId('CpuAcc'), BackendId('CpuRef')]")
    chosen = chosen_backends(asked)
    if chosen and chosen != asked:
        return chosen, [f"ULNA_BACKENDS chose {', '.join(chosen)} in place of {', '.join(asked)}"]
    reasons = {name: _why_unusable(name) for name in asked}
    usable = [name for name, reason in reasons.items() if reason is None]
    messages = [f"{name} will not be used: {reason}" for name, reason in reasons.items() if reason]
    if not usable:
        raise DeviceError(f"none of the backends is usable. {'. '.join(messages)}")
    return usable, messages


def _why_unusable(name: str) -> str | None:
    try:
        open_backends([name], threads=1)
    except ulna.Error as error:
        return str(error)
    return None
