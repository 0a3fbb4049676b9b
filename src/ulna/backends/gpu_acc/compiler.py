"""The compile context: builds equal kernels once, and keeps the binaries on disk."""

from __future__ import annotations

import contextlib
import threading
import warnings
import weakref
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from ulna import cache
from ulna.backends.gpu_acc.device import Device
from ulna.backends.gpu_acc.intrinsics import preamble


class CompileError(Exception):
    """`positions` are those of the kernels that the driver refuses, if it can be told which they are."""

    def __init__(self, reason: str, positions: Sequence[int]) -> None:
        super().__init__(reason)
        self.positions = positions


_programs: weakref.WeakValueDictionary[tuple[Device, str], cl.Program] = weakref.WeakValueDictionary()
_lock = threading.Lock()


def build(device: Device, texts: Sequence[str]) -> tuple[cl.Program, list[str]]:
    """One program for all these kernels, since a build costs more than its size suggests, and each one's name in it."""
    names = {text: f"kernel{i}" for i, text in enumerate(dict.fromkeys(texts))}
    try:
        return _program(device, names), [names[text] for text in texts]
    except cl.Error as error:
        complaint = next((line for line in str(error).splitlines() if "error" in line.lower()), str(error))
    broken = {text for text, name in names.items() if not _builds(device, {text: name})}
    positions = [position for position, text in enumerate(texts) if text in broken]
    raise CompileError(f"a kernel failed to build: {' '.join(complaint.split())[:200]}", positions)


def _builds(device: Device, names: dict[str, str]) -> bool:
    try:
        _program(device, names)
    except cl.Error:
        return False
    return True


def _program(device: Device, names: dict[str, str]) -> cl.Program:
    source = "\n".join([preamble(device.limits), *(text.replace("NAME", name, 1) for text, name in names.items())])
    with _lock:
        program = _programs.get((device, source))
        if program is None:
            program = _programs[device, source] = _from_disk_or_source(device, source)
        return program


def _from_disk_or_source(device: Device, source: str) -> cl.Program:
    options = ["-cl-std=CL1.2", "-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * device.limits.divides_exactly]
    key = "\n".join([device.identity, *options, source])
    binary = cache.read("opencl", key)
    if binary:
        with contextlib.suppress(cl.Error):  # some drivers refuse their own binaries
            return _built(cl.Program(device.context, [device.handle], [binary]), options)
    program = _built(cl.Program(device.context, source), options)
    with contextlib.suppress(cl.Error):
        binaries: Any = program.get_info(cl.program_info.BINARIES)
        cache.write("opencl", key, bytes(binaries[0]))
    return program


def _built(program: cl.Program, options: list[str]) -> cl.Program:
    """Without pyopencl's own cache, which is unchecked, or its warning, which any driver that keeps a log sets off."""
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        program.build(options, cache_dir=False)  # type: ignore[arg-type]
    return program
