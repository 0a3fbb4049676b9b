"""Makes a device's context on another thread, so that a model can be read and its kernels written meanwhile.

An H100's takes 0.2 s, or 1.5 s when the driver's own cache is off.
"""

from __future__ import annotations

import threading
from concurrent.futures import Future

import pyopencl as cl

from ulna.backend import OpeningError
from ulna.backends.gpu_acc.opencl import driver


class Connection:
    """A context and a queue that may not be ready yet."""

    def __init__(self, handle: cl.Device) -> None:
        self._made = Future[tuple[cl.Context, cl.CommandQueue]]()
        self._ready: tuple[cl.Context, cl.CommandQueue] | None = None
        """Spares runs the future's lock, which a fork or a Ctrl-C could leave held."""
        try:
            threading.Thread(target=self._make, args=[handle], name="ulna-opencl", daemon=False).start()
        except RuntimeError:  # there is no thread to be had
            self._make(handle)

    def _make(self, handle: cl.Device) -> None:
        try:
            context = driver.new_context(handle)
            self._made.set_result((context, cl.CommandQueue(context)))
        except Exception as error:
            self._made.set_exception(error)

    @property
    def has_failed(self) -> bool:
        return self._made.done() and self._made.exception() is not None

    def wait(self) -> tuple[cl.Context, cl.CommandQueue]:
        if self._ready is None:
            if error := self._made.exception():
                raise OpeningError(f"the OpenCL driver failed: {error}")
            self._ready = self._made.result()
        return self._ready
