"""Shares a large model's programs among a few child processes, since NVIDIA's compiler takes one process's in turn.

Neither threads nor more contexts get round its lock. A binary of NVIDIA's is PTX, which the device's own context must
then assemble. That is a quarter of a build's time, or next to none if the driver's cache has the result.
"""

from __future__ import annotations

import queue
import threading
from typing import Self

import pyopencl as cl

from ulna import log
from ulna.backends.gpu_acc.opencl import build_process, driver, intrinsics, ptx
from ulna.backends.gpu_acc.opencl.build_process import BuildProcess
from ulna.backends.gpu_acc.opencl.device import Device

_MOST_PROCESSES = 3
"""Each takes device memory meanwhile. Fitted to an H100."""

_FEWEST_PROGRAMS = 3
"""Fewer are built before a child is ready."""


def useful_processes(device: Device, threads: int) -> int:
    """Return how many child processes would speed up the builds."""
    return min(threads - 1, _MOST_PROCESSES) if device.limits.nvidia_generation and build_process.can_start() else 0


class Builders:
    """Gives each build to the first process that is free, and starts up to `most` children when some have to wait.

    No build waits for a child to start, and one that a child fails at is done here. `with` ends the children.
    """

    def __init__(self, device: Device, most: int = 0) -> None:
        self._device, self._most, self._options = device, most, intrinsics.build_options(device.limits)
        self._free = queue.SimpleQueue[BuildProcess | None]()
        """None stands for this process."""
        self._free.put(None)
        self._children: list[BuildProcess] = []
        self._waiters: list[threading.Thread] = []
        self._asked, self._unfinished, self._is_over, self._lock = 0, 0, False, threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._is_over = True
        for child in self._children:
            child.kill()
        for waiter in self._waiters:
            waiter.join()
        for child in self._children:
            child.close()

    def build(self, source: str) -> driver.ClProgram:
        with self._lock:
            self._asked, self._unfinished = self._asked + 1, self._unfinished + 1
            while self._wants_child():
                self._start_child()
        try:
            built = self._compiled(source)
        finally:
            with self._lock:
                self._unfinished -= 1
        if ptx.is_dormant(source):
            built = _activated(built if isinstance(built, bytes) else built.binary())
        return self._built_here(built) if isinstance(built, bytes) else built

    def _wants_child(self) -> bool:
        is_worthwhile = self._asked >= _FEWEST_PROGRAMS and not self._is_over
        return is_worthwhile and len(self._children) < min(self._unfinished - 1, self._most)

    def _start_child(self) -> None:
        try:
            self._children.append(child := BuildProcess(self._device))
            waiter = threading.Thread(target=self._enlist, args=[child], name="ulna-builder")
            waiter.start()
            self._waiters.append(waiter)
        except (OSError, RuntimeError) as error:
            self._most = 0
            self._report(error)

    def _enlist(self, child: BuildProcess) -> None:
        try:
            child.await_device()
            self._free.put(child)
        except OSError as error:
            self._report(error)

    def _compiled(self, source: str) -> driver.ClProgram | bytes:
        """Return a child's binary, or a program that was built here."""
        while child := self._free.get():
            try:
                binary = child.binary_of(source)
            except OSError as error:
                self._report(error)
                continue
            self._free.put(child)
            return binary or self._built_here(source)  # which raises the driver's complaint
        try:
            return self._built_here(source)
        finally:
            self._free.put(None)

    def _built_here(self, content: str | bytes) -> driver.ClProgram:
        return driver.ClProgram(self._device.context, content, self._options)

    def _report(self, error: Exception) -> None:
        if not self._is_over:
            log.logger.info("programs are built without one of the child processes: %s", error)


def _activated(binary: bytes) -> bytes:
    if not ptx.is_dormant(binary.decode("latin-1")):  # its kernels would never wake
        raise driver.DriverError("clBuildProgram", cl.status_code.INVALID_BINARY, "since its PTX has lost comments")
    return ptx.activated(binary)
