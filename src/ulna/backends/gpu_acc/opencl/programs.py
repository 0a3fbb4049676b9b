"""The compile context: builds equal kernels once, and keeps the binaries on disk."""

from __future__ import annotations

import contextlib
import math
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyopencl as cl

from ulna import cache
from ulna.backends.gpu_acc.opencl import driver
from ulna.backends.gpu_acc.opencl.device import Device
from ulna.native.threads import compile_all


class CompileError(Exception):
    """`positions` are those of the kernels that the driver refuses, if it can be told which they are."""

    def __init__(self, reason: str, positions: Sequence[int]) -> None:
        super().__init__(reason)
        self.positions = positions


class Program(cl.Program):
    """A built program. It is stored as its binary, with its source in case the driver refuses that."""

    def __init__(self, device: Device, source: str, binary: bytes | None) -> None:
        super().__init__(_from_binary_or_source(device, source, binary))
        self._recipe = device, source

    def __reduce__(self) -> tuple[Any, ...]:
        return _thawed, (*self._recipe, _binary_of(self))


_programs: weakref.WeakValueDictionary[tuple[Device, str], Program] = weakref.WeakValueDictionary()
_turns: weakref.WeakValueDictionary[tuple[Device, str], threading.Lock] = weakref.WeakValueDictionary()
_lock = threading.Lock()


def build_as_written(device: Device, texts: Iterable[str], threads: int) -> list[tuple[Program, str]]:
    """Each kernel's program, and its name there. If `texts` is lazy, some are built while others are written."""
    every: list[str] = []

    def batches() -> Iterator[list[str]]:
        seen: set[str] = set()
        batch: list[str] = []
        for text in texts:
            every.append(text)
            if text not in seen:
                seen.add(text)
                batch.append(text)
                if sum(map(len, batch)) >= _program_characters(device):
                    yield batch
                    batch = []
        if batch:
            yield batch

    def attempt(batch: list[str]) -> tuple[list[str], tuple[Program, list[str]] | CompileError]:
        try:
            return batch, build(device, batch)
        except CompileError as error:
            return batch, error

    found: dict[str, tuple[Program, str]] = {}
    for batch, outcome in compile_all(attempt, batches(), threads):
        if isinstance(outcome, CompileError):
            broken = {batch[position] for position in outcome.positions}
            raise CompileError(str(outcome), [i for i, text in enumerate(every) if text in broken])
        program, names = outcome
        found.update((text, (program, name)) for text, name in zip(batch, names, strict=True))
    return [found[text] for text in every]


def _program_characters(device: Device) -> float:
    """NVIDIA assembles programs side by side, though it parses them in turn, at 0.1 s each and more for their length.

    On PoCL a build costs far more than its size suggests, and other drivers have not been timed.
    """
    return 120_000 if device.limits.nvidia_generation else math.inf


def build(device: Device, texts: Sequence[str]) -> tuple[Program, list[str]]:
    """One program for all these kernels, and each one's name in it."""
    names = {text: f"kernel{i}" for i, text in enumerate(dict.fromkeys(texts))}
    try:
        return _program(device, _source(device, names)), [names[text] for text in texts]
    except driver.FAILURES as error:
        complaint = " ".join(str(error).split())[:200]
    broken = {text for text, name in names.items() if len(names) == 1 or not _builds(device, {text: name})}
    positions = [position for position, text in enumerate(texts) if text in broken]
    raise CompileError(f"a kernel failed to build: {complaint}", positions)


def _builds(device: Device, names: dict[str, str]) -> bool:
    try:
        _program(device, _source(device, names))
    except driver.FAILURES:
        return False
    return True


def _source(device: Device, names: dict[str, str]) -> str:
    from ulna.backends.gpu_acc.opencl.intrinsics import preamble  # a stored model needs none of the templates

    return "\n".join([preamble(device.limits), *(text.replace("NAME", name, 1) for text, name in names.items())])


def _program(device: Device, source: str, binary: bytes | None = None) -> Program:
    """Only threads that want the same program wait for each other."""
    with _lock:
        turn = _turns.setdefault((device, source), threading.Lock())
    with turn:
        program = _programs.get((device, source))
        if program is None:
            program = _programs[device, source] = Program(device, source, binary)
        return program


def _thawed(device: Device, source: str, binary: bytes | None) -> Program:
    with device.in_use():
        return _program(device, source, binary)


def _from_binary_or_source(device: Device, source: str, binary: bytes | None) -> driver.RawProgram:
    options = "-cl-std=CL1.2 -w" + " -cl-fp32-correctly-rounded-divide-sqrt" * device.limits.divides_exactly
    key = "\n".join([device.identity, options, source])
    binary = binary or cache.read("opencl", key)
    if binary:
        with contextlib.suppress(*driver.FAILURES):  # some drivers refuse their own binaries
            return driver.built_program(device.context, binary, options)
    program = driver.built_program(device.context, source, options)
    if cache.capacity() and (binary := _binary_of(program)):
        cache.write("opencl", key, binary)
    return program


def _binary_of(program: cl.Program | driver.RawProgram) -> bytes | None:
    """A driver need not give one."""
    try:
        binaries: Any = program.get_info(cl.program_info.BINARIES)
    except cl.Error:
        return None
    return bytes(binaries[0])
