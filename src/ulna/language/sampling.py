"""Chooses the next token from its logits: greedily, or with a temperature and nucleus (top-p) sampling."""

from __future__ import annotations

import math
import numbers
import random

import numpy as np

from ulna.errors import Error, ModelError
from ulna.ir.scalar.dtypes import Array
from ulna.language.context import is_whole

_BLOCK = 512
"""A draw picks a block by its sum, and then a token in it: a running total of the whole vocabulary is far slower."""

_LEAST_EXPONENT = -80.0
"""Below this, weights would be denormal, and slow. No draw is fine enough to reach one so small."""


class Sampler:
    """Draws tokens. One seed gives one series of draws, whatever else the process does."""

    def __init__(self, temperature: float, top_p: float, seed: int | None) -> None:
        if not _is_real(temperature) or not 0 <= temperature < math.inf:
            raise Error(f"temperature must be a number that is 0 or more, not {temperature!r}")
        if not _is_real(top_p) or not 0 < top_p <= 1:
            raise Error(f"top_p must be a number above 0 and at most 1, not {top_p!r}")
        if seed is not None and (not is_whole(seed) or seed < 0):
            raise Error(f"seed must be a whole number that is 0 or more, not {seed!r}")
        # The bounds keep the scale within float32.
        self._scale = 1 / float(min(max(temperature, 1e-30), 1e30)) if temperature else None
        self._top_p = float(top_p)
        self._random = random.Random(None if seed is None else int(seed))

    def choose(self, logits: Array) -> int:
        best = int(logits.argmax())  # the first NaN, if there is one
        if not math.isfinite(logits[best]):
            raise ModelError(f"the model gave a logit of {logits[best]}; its weights are damaged, or it overflows")
        if self._scale is None:
            return best
        with np.errstate(over="ignore", under="ignore"):
            weights = logits - logits[best]
            weights *= self._scale
        np.exp(weights.clip(_LEAST_EXPONENT, 0, out=weights), out=weights)
        return self._draw(weights) if self._top_p == 1 else self._draw_from_nucleus(weights)

    def _draw_from_nucleus(self, weights: Array) -> int:
        """Sample by rejection, which needs no sort.

        A token is in the nucleus if the likelier ones weigh less than `top_p` together. If a draw is outside it, only
        those likelier ones can be inside, so the next draw is among them.
        """
        bound = self._top_p * float(weights.sum())
        tokens: Array | None = None
        while True:
            drawn = self._draw(weights)
            likelier = np.flatnonzero(weights > weights[drawn])
            weights = weights[likelier]
            if float(weights.sum()) < bound:
                return drawn if tokens is None else int(tokens[drawn])
            tokens = likelier if tokens is None else tokens[likelier]

    def _draw(self, weights: Array) -> int:
        """Draw an index, with chances in proportion to the weights."""
        start = _BLOCK * self._pick(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)))
        return start + self._pick(weights[start : start + _BLOCK])

    def _pick(self, weights: Array) -> int:
        totals = np.cumsum(weights, dtype=np.float64)
        return int(totals.searchsorted((1 - self._random.random()) * totals[-1]))


def _is_real(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
