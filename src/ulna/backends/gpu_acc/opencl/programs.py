"""Builds kernels into programs, equal ones once, and keeps the binaries on disk."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence

from ulna import cache, log
from ulna.backends.gpu_acc.opencl import driver, intrinsics, ptx
from ulna.backends.gpu_acc.opencl.builders import Builders, useful_processes
from ulna.backends.gpu_acc.opencl.device import Device, abandon_after_fork
from ulna.compiled.gpu_acc import ProgramCode
from ulna.native.threads import compile_all


class CompileError(Exception):
    """A program failed to build.

    `positions` are those of the kernels that the driver refuses, if it can be told which they are.
    """

    def __init__(self, reason: str, positions: Sequence[int]) -> None:
        super().__init__(reason)
        self.positions = positions


class BuiltProgram:
    """A program that the driver has built, and the `code` from which another process can build it."""

    def __init__(self, handle: driver.ClProgram, code: ProgramCode) -> None:
        abandon_after_fork(self)
        self.handle, self.code = handle, code


_programs: weakref.WeakValueDictionary[tuple[Device, str], BuiltProgram] = weakref.WeakValueDictionary()
_turns: weakref.WeakValueDictionary[tuple[Device, str], threading.Lock] = weakref.WeakValueDictionary()
_lock = threading.Lock()


def build_as_written(device: Device, texts: Iterable[str], threads: int) -> list[tuple[BuiltProgram, str]]:
    """Build kernels, and return each one's program and name.

    If `texts` is lazy, some are built while others are written.
    """
    every: list[str] = []

    def batches() -> Iterator[list[str]]:
        seen: set[str] = set()
        filling: dict[bool, list[str]] = {}  # those that are built twice have programs of their own
        for text in texts:
            every.append(text)
            if text not in seen:
                seen.add(text)
                filling.setdefault(kind := ptx.is_dormant(text), []).append(text)
                if sum(map(len, filling[kind])) >= _program_characters(device):
                    yield filling.pop(kind)
        yield from filling.values()

    def attempt(batch: list[str]) -> tuple[list[str], tuple[BuiltProgram, list[str]] | CompileError]:
        try:
            return batch, build(device, batch, builders)
        except CompileError as error:
            return batch, error

    found: dict[str, tuple[BuiltProgram, str]] = {}
    with Builders(device, useful_processes(device, threads)) as builders:
        outcomes = compile_all(attempt, batches(), threads)
    for batch, outcome in outcomes:
        if isinstance(outcome, CompileError):
            broken = {batch[position] for position in outcome.positions}
            raise CompileError(str(outcome), [i for i, text in enumerate(every) if text in broken])
        program, names = outcome
        found.update((text, (program, name)) for text, name in zip(batch, names, strict=True))
    return [found[text] for text in every]


def _program_characters(device: Device) -> float:
    """Return how much source to put in one program.

    On NVIDIA's driver each takes 0.05 s, and 0.6 more at this length. `builders` share them out.

    On PoCL a build costs far more than its size suggests, and other drivers have not been timed.
    """
    return 70_000 if device.limits.nvidia_generation else math.inf


def build(device: Device, texts: Sequence[str], builders: Builders | None = None) -> tuple[BuiltProgram, list[str]]:
    """Build one program of all these kernels, and return it with each one's name there."""
    names = {text: f"kernel{i}" for i, text in enumerate(dict.fromkeys(texts))}
    try:
        return load(device, _code(device, names), builders), [names[text] for text in texts]
    except driver.FAILURES as error:
        complaint = " ".join(str(error).split())[:200]
    broken = {text for text, name in names.items() if len(names) == 1 or not _builds(device, {text: name})}
    positions = [position for position, text in enumerate(texts) if text in broken]
    raise CompileError(f"a kernel failed to build: {complaint}", positions)


def _builds(device: Device, names: dict[str, str]) -> bool:
    try:
        load(device, _code(device, names))
    except driver.FAILURES:
        return False
    return True


def _code(device: Device, names: dict[str, str]) -> ProgramCode:
    kernels = (text.replace("NAME", name, 1) for text, name in names.items())
    return ProgramCode("\n".join([intrinsics.preamble(device.limits), *kernels]), None)


def load(device: Device, code: ProgramCode, builders: Builders | None = None) -> BuiltProgram:
    """Build a program, unless this process has it already. Only threads that want the same one wait for each other."""
    key = device, code.source
    with _lock:
        turn = _turns.setdefault(key, threading.Lock())
    with turn:
        program = _programs.get(key)
        if program is None:
            program = _programs[key] = _from_binary_or_source(device, code, builders)
        return program


def _from_binary_or_source(device: Device, code: ProgramCode, builders: Builders | None) -> BuiltProgram:
    options = intrinsics.build_options(device.limits)
    key = "\n".join([device.identity, options, code.source])
    if binary := code.binary or cache.read("opencl", key):
        try:
            return BuiltProgram(driver.ClProgram(device.context, binary, options), ProgramCode(code.source, binary))
        except driver.DriverError as error:  # some drivers refuse their own binaries
            log.logger.warning("%s refused a stored program, which is built again from source: %s", device.name, error)
    handle = (builders or Builders(device)).build(code.source)
    binary = _binary_of(handle) if cache.capacity() else None  # to give one, PoCL compiles every kernel once more
    if binary:
        cache.write("opencl", key, binary)
    return BuiltProgram(handle, ProgramCode(code.source, binary))


def _binary_of(handle: driver.ClProgram) -> bytes | None:
    try:
        return handle.binary() or None
    except driver.DriverError as error:
        log.logger.info("the driver gave no binary of a program, so only its source is stored: %s", error)
        return None
