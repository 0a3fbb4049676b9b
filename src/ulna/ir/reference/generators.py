"""Random bits, from Philox 4x32-10: the counting generator of TensorFlow and LiteRT, so a seed gives their numbers.

A *draw* is three uint64: the key, the number of a series, and a position in that series. A block of four words is a
function of those, so any range of blocks can be computed apart. Only `Draws` has a state, which belongs to a workload.
"""

from __future__ import annotations

import secrets
import threading
from collections.abc import Iterator

import numpy as np

from ulna.ir.scalar.dtypes import UINT32, UINT64, Array
from ulna.native import forks

ROUNDS = 10
FACTORS = 0xD2511F53, 0xCD9E8D57
KEY_STEPS = 0x9E3779B9, 0xBB67AE85

_WORD = 2**32 - 1
_BLOCKS_AT_ONCE = 4096
"""NumPy's temporaries then stay in cache."""


def new_seed() -> int:
    return secrets.randbits(128)


def key_and_series(seed: int) -> tuple[int, int]:
    return seed % 2**64, seed >> 64


class Draws:
    """Hands out draws from the series that a seed names. Each goes on from the last, unless it `repeats` the first.

    With no seed, each draw is from a new series. One that was kept would be the same in every forked worker.
    """

    def __init__(self, seed: int | None, *, repeats: bool = False) -> None:
        self._seed, self._repeats, self._position = seed, repeats, 0
        self._lock = threading.Lock()

    def __call__(self, advance: Array) -> Array:
        """Return a draw. The next begins `advance` blocks later."""
        with forks.postponed(), self._lock:
            position = self._position
            self._position = 0 if self._repeats else (position + int(advance)) % 2**64
        return np.array([*key_and_series(new_seed() if self._seed is None else self._seed), position], UINT64)


def philox(draw: Array, count: Array) -> Array:
    """Return the first `count` blocks of a draw, as `[count, 4]`."""
    (key, series, position), blocks = map(int, draw), np.empty((int(count), 4), UINT32)
    for start in range(0, len(blocks), _BLOCKS_AT_ONCE):
        part = blocks[start : start + _BLOCKS_AT_ONCE]
        counters = np.arange(start, start + len(part), dtype=UINT64) + UINT64.type(position)
        a, b = counters & _WORD, counters >> 32
        c, d = (np.full_like(counters, series >> shift & _WORD) for shift in (0, 32))
        for low_key, high_key in _round_keys(key):
            left, right = a * FACTORS[0], c * FACTORS[1]
            a, b, c, d = (right >> 32) ^ b ^ low_key, right & _WORD, (left >> 32) ^ d ^ high_key, left & _WORD
        part[:] = np.stack([a, b, c, d], 1)
    return blocks


def _round_keys(key: int) -> Iterator[tuple[int, int]]:
    for round_ in range(ROUNDS):
        yield (key + round_ * KEY_STEPS[0]) & _WORD, ((key >> 32) + round_ * KEY_STEPS[1]) & _WORD
