"""Philox 4x32-10, the counting generator of TensorFlow and LiteRT, so that a seeded model draws the same numbers."""

from __future__ import annotations

import secrets
import threading

import numpy as np

from ulna.ir.scalar.dtypes import UINT32, UINT64, Array
from ulna.native import forks

_ROUNDS = 10
_FACTORS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_WORD = 2**32 - 1


class Philox:
    """An endless series of blocks of four 32-bit words.

    With two seeds of 0, each draw is from a new series. One that was kept would be the same in every forked worker.
    """

    def __init__(self, key: int, series: int) -> None:
        self._key, self._series = key, series
        self._position = 0
        self._lock = threading.Lock()

    def draw(self, count: Array, advance: Array) -> Array:
        """The next `count` blocks, after which the series goes on from `advance` blocks later."""
        is_seeded = self._key or self._series
        key, series = (self._key, self._series) if is_seeded else (secrets.randbits(64), secrets.randbits(64))
        with forks.postponed(), self._lock:
            start, self._position = self._position, (self._position + int(advance)) % 2**64
        counters = np.arange(int(count), dtype=UINT64) + UINT64.type(start)
        a, b = counters & _WORD, counters >> 32
        c, d = (np.full_like(counters, series >> shift & _WORD) for shift in (0, 32))
        for round_ in range(_ROUNDS):
            low_key = (key + round_ * _KEY_STEPS[0]) & _WORD
            high_key = ((key >> 32) + round_ * _KEY_STEPS[1]) & _WORD
            left, right = a * _FACTORS[0], c * _FACTORS[1]
            a, b, c, d = (right >> 32) ^ b ^ low_key, right & _WORD, (left >> 32) ^ d ^ high_key, left & _WORD
        return np.stack([a, b, c, d], 1).astype(UINT32)
