"""A child process that builds programs from source, and hands back their binaries."""

from __future__ import annotations

import contextlib
import os
import struct
import subprocess
import sys
from typing import IO

from ulna.backends.gpu_acc.opencl import driver, intrinsics
from ulna.backends.gpu_acc.opencl.device import Device, index_of, open_device

_LENGTH = struct.Struct("<Q")
_START = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import serve; serve(*sys.argv[1:3])"
"""It imports from the parent's path, and runs none of the parent's own script."""


def can_start() -> bool:
    """Say whether `sys.executable` is Python. In a frozen or an embedding application it would start that again."""
    return os.path.basename(sys.executable or "").lower().startswith("python") and not getattr(sys, "frozen", False)


class BuildProcess:
    """The parent's end, for one thread at a time. Any thread may `kill` it. A lost child raises `OSError`."""

    def __init__(self, device: Device) -> None:
        self._identity = device.identity.encode()
        arguments = [str(index_of(device)), intrinsics.build_options(device.limits), *map(str, sys.path)]
        pipe, command = subprocess.PIPE, [sys.executable, "-c", _START, *arguments]
        self._child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        assert self._child.stdin and self._child.stdout
        self._requests, self._replies = self._child.stdin, self._child.stdout

    def await_device(self) -> None:
        if self._replies.read(len(self._identity)) != self._identity:
            raise OSError("it did not open the same device")

    def binary_of(self, source: str) -> bytes:
        """Build a program. The binary is empty if the driver refuses the source."""
        _send(self._requests, source.encode())
        return _receive(self._replies)

    def kill(self) -> None:
        self._child.kill()

    def close(self) -> None:
        """Wait until a killed child has gone, and with it its share of the device's memory."""
        self._child.wait()
        self._replies.close()
        with contextlib.suppress(OSError):  # a request may be unsent
            self._requests.close()


def serve(index: str, options: str) -> None:
    """Answer the parent until it has gone."""
    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # what a driver prints is no reply
        device = open_device(index)
        context = device.context
        replies.write(device.identity.encode())
        replies.flush()
        while True:
            source = _receive(sys.stdin.buffer).decode()
            try:
                binary = driver.ClProgram(context, source, options).binary()
            except driver.FAILURES:
                binary = b""
            _send(replies, binary)


def _send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(_LENGTH.pack(len(message)) + message)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> bytes:
    def read(size: int) -> bytes:
        if len(content := pipe.read(size)) < size:
            raise OSError("it has ended")
        return content

    return read(*_LENGTH.unpack(read(_LENGTH.size)))
