"""A decoder with a key-value cache, which is run a step at a time."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ulna.ir.scalar.dtypes import FLOAT32, Array
from ulna.runtime.loading import load_with_shapes


@dataclass
class KeyValueCache:
    """One sequence's keys and values, by the name of the input that takes each. Its user knows how many rows count."""

    tensors: dict[str, Array]


class Decoder:
    """A compiled decoder. Threads may step it at once, each with a cache of its own."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        shapes: Mapping[str, tuple[int | None, ...]],
        caches: Mapping[str, str],
        logits: str,
        options: Mapping[str, Any],
    ) -> None:
        """Compile a decoder, or recall it from the disk cache.

        Args:
            path: The model's file.
            shapes: Each input's shape, by name and in the file's order. The batch is 1, and only lengths are None.
            caches: The name of each past input's present output. The one None in its shape is the sequence axis.
            logits: The name of the output that scores the next token.
            options: Those of `ulna.load`.
        """
        self._model = load_with_shapes(path, tuple(shapes.values()), **options)
        self._caches, self._logits = dict(caches), logits
        self._axes = {name: shapes[name].index(None) for name in caches}
        self._empty = {
            info.name: np.zeros([size or 0 for size in shapes[info.name]], info.dtype)
            for info in self._model.inputs
            if info.name in caches
        }

    def new_cache(self) -> KeyValueCache:
        return KeyValueCache(self._empty)

    def step(self, feeds: Mapping[str, Array], cache: KeyValueCache, length: int, count: int) -> Array:
        """Append `count` rows after the first `length` of the cache, and return the last one's float32 logits.

        `feeds` has every input but the past ones. The first `length` rows never change, even if the step fails.
        """
        past = {name: cache.tensors[name][(*[slice(None)] * axis, slice(length))] for name, axis in self._axes.items()}
        results = self._model.run({**feeds, **past})
        cache.tensors = {name: results[present] for name, present in self._caches.items()}
        logits = results[self._logits]
        return np.array(logits.reshape(-1, logits.shape[-1])[-1], FLOAT32)

    def close(self) -> None:
        self._model.close()
