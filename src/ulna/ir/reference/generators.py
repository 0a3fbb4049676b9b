"""Generators of random numbers. They are the only operators with a state, which belongs to a linked workload."""

from __future__ import annotations

import secrets
import threading
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ulna.ir.scalar.dtypes import FLOAT32, UINT32, UINT64, Array
from ulna.native import forks

_ROUNDS = 10
_FACTORS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_WORD = 2**32 - 1


def new_seed() -> int:
    return secrets.randbits(128)


class Generator(ABC):
    """Draws from the series that a seed names. Each draw goes on from the last, unless it `repeats` the first.

    With no seed, each draw is from a new series. One that was kept would be the same in every forked worker.
    """

    def __init__(self, seed: int | None, *, repeats: bool = False) -> None:
        self._seed = seed
        self._state = None if seed is None or repeats else self._start(seed)
        self._lock = threading.Lock()

    def __call__(self, *sizes: Array) -> Array:
        if self._state is None:
            return self._draw(self._start(new_seed() if self._seed is None else self._seed), *sizes)
        with forks.postponed(), self._lock:
            return self._draw(self._state, *sizes)

    def _start(self, seed: int) -> Any:
        """Return the state at the start of a series."""
        return np.random.default_rng(seed)

    @abstractmethod
    def _draw(self, state: Any, *sizes: Array) -> Array:
        """Return the next numbers, and advance the state."""


class Normal(Generator):
    """NumPy's standard normal numbers, in the shape that its input gives."""

    def _draw(self, state: np.random.Generator, *sizes: Array) -> Array:
        return np.asarray(state.standard_normal(sizes[0].tolist(), FLOAT32.type))


class Uniform(Generator):
    """NumPy's uniform numbers from 0 up to 1, in the shape that its input gives."""

    def _draw(self, state: np.random.Generator, *sizes: Array) -> Array:
        return np.asarray(state.random(sizes[0].tolist(), FLOAT32.type))


class Philox(Generator):
    """Philox 4x32-10, the counting generator of TensorFlow and LiteRT, so that a seeded model draws the same numbers.

    Its inputs are how many blocks of four 32-bit words to give, and how many blocks later the next draw begins.
    The seed's low 64 bits are the key, and the rest are the high half of the counter.
    """

    def _start(self, seed: int) -> list[int]:
        return [seed % 2**64, seed >> 64, 0]

    def _draw(self, state: list[int], *sizes: Array) -> Array:
        (key, series, position), (count, advance) = state, map(int, sizes)
        state[-1] = (position + advance) % 2**64
        counters = np.arange(count, dtype=UINT64) + UINT64.type(position)
        a, b = counters & _WORD, counters >> 32
        c, d = (np.full_like(counters, series >> shift & _WORD) for shift in (0, 32))
        for round_ in range(_ROUNDS):
            low_key = (key + round_ * _KEY_STEPS[0]) & _WORD
            high_key = ((key >> 32) + round_ * _KEY_STEPS[1]) & _WORD
            left, right = a * _FACTORS[0], c * _FACTORS[1]
            a, b, c, d = (right >> 32) ^ b ^ low_key, right & _WORD, (left >> 32) ^ d ^ high_key, left & _WORD
        return np.stack([a, b, c, d], 1).astype(UINT32)
