"""The most that a device can do: the best rates of Ulna's own kernels there, on work that suits them."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from ulna.ir.scalar.dtypes import FLOAT32, Array
from ulna.ir.types import Quantization
from ulna.network import Network
from ulna.runtime.events import Event
from ulna.runtime.loading import load
from ulna.runtime.model import Model

MEMORY = "memory"

_PROBED_TYPES = {"float32": "float32", "bfloat16": "float32", "float16": "float16", "int8": "int8", "uint8": "int8"}

_ROWS, _ROW_BYTES, _COLUMNS = 240, 1536, 192
"""For each thread: whole tiles on every instruction set, with long sums, and small enough for a second-level cache."""

_SIDES = 256, 512, 1024, 2048, 4096
_ENOUGH_SECONDS = 0.05
"""A GPU multiplies the largest of those squares that it can in this time, since a small one would leave it idle."""

_TRAFFIC = [2**power for power in range(17, 28, 2)]
"""In bytes: from what a small cache holds to what none does."""

_FEWEST_RUNS = 3


@dataclass(frozen=True)
class Peak:
    """Operations a second, if `bound` is a type. If it is `MEMORY`, bytes a second, in moving `size` bytes or more."""

    bound: str
    rate: float
    size: int | None = None


class Peaks:
    """The peak rates of CpuAcc or GpuAcc. Each is measured when it is first needed, for about `seconds`."""

    def __init__(
        self, backend: str, *, threads: int, opencl_device: str | int | None = None, seconds: float = 0.2
    ) -> None:
        self._backend, self._threads, self._seconds = backend, threads, seconds
        self._load = functools.partial(load, backends=[backend], threads=threads, opencl_device=opencl_device)
        self._arithmetic: dict[str, Peak | None] = {}
        self._memory: list[Peak] = []

    @property
    def measured(self) -> list[Peak]:
        return [*filter(None, self._arithmetic.values()), *self._memory]

    def share(
        self, operations: int, traffic: int, product_type: str | None, seconds: float
    ) -> tuple[float, str] | None:
        """The least time for some work over the time that it took, and which peak sets that least time."""
        # Outside a product, even bytes are computed in lanes of 32 bits.
        arithmetic = self.arithmetic(product_type or "float32")
        if arithmetic is None:
            return None
        least, bound = max(
            (operations / arithmetic.rate, arithmetic.bound), (traffic / self.memory(traffic).rate, MEMORY)
        )
        return least / seconds, bound

    def arithmetic(self, product_type: str) -> Peak | None:
        """Return the peak rate of matrix products of a type, or None if the backend has none."""
        probed = _PROBED_TYPES.get(product_type)
        if probed is not None and probed not in self._arithmetic:
            rate = self._gpu_rate(probed) if self._backend == "GpuAcc" else self._cpu_rate(probed)
            self._arithmetic[probed] = Peak(probed, rate) if rate else None
        return self._arithmetic[probed] if probed else None

    def memory(self, traffic: int) -> Peak:
        """Return the peak bandwidth for so many bytes.

        A small kernel's tensors may all be in a cache, so it is held to the bandwidth for its size.
        """
        if not self._memory:
            net = Network()
            net.output("y", net.elementwise_unary(net.input("x", [1, "count"]), "neg"))
            with self._load(net) as model:
                rates = [self._bandwidth(model, size) for size in _TRAFFIC]
            # Where a smaller size is slower, it is the cost of starting a kernel that shows, and not the memory.
            self._memory = [Peak(MEMORY, max(rates[i:]), size) for i, size in enumerate(_TRAFFIC)]
        return self._memory[sum(size <= traffic for size in _TRAFFIC[1:])]

    def _bandwidth(self, model: Model, size: int) -> float:
        x, y = np.ones((2, 1, size // (2 * FLOAT32.itemsize)), FLOAT32)
        return max(each.bytes / each.seconds for each in _events(model, x, self._seconds / 4, out={"y": y}))

    def _cpu_rate(self, dtype: str) -> float:
        if dtype == "float16":
            return 0
        return self._product_rate(dtype, _ROWS * self._threads, _ROW_BYTES // np.dtype(dtype).itemsize, _COLUMNS)

    def _gpu_rate(self, dtype: str) -> float:
        best, side, following = 0.0, 0, _SIDES[0]
        while following > side:
            side = following
            best = max(best, self._product_rate(dtype, side, side, side))
            following = max((each for each in _SIDES if 2 * each**3 <= best * _ENOUGH_SECONDS), default=0)
        return best

    def _product_rate(self, dtype: str, rows: int, depth: int, columns: int) -> float:
        net, random = Network(), np.random.default_rng(0)
        weights = random.integers(-99, 100, (depth, columns), np.int8)
        if dtype == "int8":
            x, step = net.input("x", [rows, depth], dtype, quantization=Quantization(1.0)), Quantization(0.01)
            y = net.fully_connected(x, net.constant(weights, quantization=step), quantization=Quantization(50.0))
        else:
            y = x = net.input("x", [rows, depth])
            # Inputs and outputs are never halves, so only the middle one of three products has nothing else.
            for _ in range(3 if dtype == "float16" else 1):
                y = net.fully_connected(y, weights / np.float32(99 * depth**0.5))
        net.output("y", y)
        with self._load(net, precision="float16" if dtype == "float16" else "float32") as model:
            events = _events(model, random.integers(0, 99, (rows, depth), np.int8).astype(x.dtype), self._seconds)
        products = (each for each in events if _PROBED_TYPES.get(each.product_type or "") == dtype)
        return max((each.operations / each.seconds for each in products), default=0)


def _events(model: Model, x: Array, seconds: float, **options: Any) -> tuple[Event, ...]:
    model.run(x, **options)
    runs, deadline = 0, perf_counter() + seconds
    with model.profile() as profile:
        while runs < _FEWEST_RUNS or perf_counter() < deadline:
            model.run(x, **options)
            runs += 1
    return profile.events
