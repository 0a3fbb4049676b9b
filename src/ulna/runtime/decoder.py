"""A decoder with a key-value cache, which is run a step at a time."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ulna.importers.request import PAST_LENGTH, Decoding
from ulna.ir.scalar.dtypes import FLOAT32, UINT8, Array
from ulna.native.aligned import aligned_zeros
from ulna.runtime.device_array import DeviceArray, handle_of
from ulna.runtime.loading import load_with_shapes
from ulna.runtime.model import spaces_in_place

_ROWS = 64
"""A cache's room is a multiple of this."""

_DEVICE_ROWS = 512
"""The same on a device, whose driver takes as long over an allocation as over dozens of launches."""

_GROWTH = 1.25
"""A cache that is outgrown grows by at least this factor, so that each row is copied only a few times in all."""


@dataclass
class KeyValueCache:
    """One sequence's keys and values, by the name of the input that takes each. Its user knows how many rows count."""

    tensors: dict[str, Array | DeviceArray]
    room: int = 0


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
        decoding = Decoding(tuple(caches.items()), logits)
        self._model = load_with_shapes(path, tuple(shapes.values()), decoding=decoding, **options)
        self._caches, self._logits = dict(caches), logits
        self._axes = {name: shapes[name].index(None) for name in caches}
        dtypes = {info.name: info.dtype for info in self._model.inputs}
        self._empty = {name: np.zeros([size or 0 for size in shapes[name]], dtypes[name]) for name in caches}
        self._grows_in_place = PAST_LENGTH in dtypes
        self._spaces = spaces_in_place(self._model)

    def new_cache(self) -> KeyValueCache:
        return KeyValueCache(dict(self._empty))

    def step(self, feeds: Mapping[str, Array], cache: KeyValueCache, length: int, count: int) -> Array:
        """Append `count` rows after the first `length` of the cache, and return the last one's float32 logits.

        `feeds` has every input but the past ones. The first `length` rows never change, even if the step fails.
        """
        if self._grows_in_place:
            if length + count > cache.room:
                self._grow(cache, length, max(length + count + 1, int(_GROWTH * cache.room)))
            past = {**cache.tensors, PAST_LENGTH: np.empty((0, length), UINT8)}
        else:
            past = {name: np.asarray(cache.tensors[name])[_first(length, axis)] for name, axis in self._axes.items()}
        results = self._model.run({**feeds, **past})
        # Any result that is no array is the very tensor that was fed, on its device.
        cache.tensors = {
            name: results[present] if type(results[present]) is np.ndarray else cache.tensors[name]
            for name, present in self._caches.items()
        }
        logits = results[self._logits]
        return np.array(logits.reshape(-1, logits.shape[-1])[-1], FLOAT32)

    def close(self) -> None:
        self._model.close()

    def _grow(self, cache: KeyValueCache, length: int, room: int) -> None:
        """Replace the tensors one at a time, which spares memory. If that is cut short, the next step starts again."""
        room, cache.room = room + -room % (_DEVICE_ROWS if self._spaces else _ROWS), 0
        for name, axis in self._axes.items():
            old = cache.tensors[name]
            if space := self._spaces.get(name):
                handle = handle_of(old) if isinstance(old, DeviceArray) else old
                cache.tensors[name] = DeviceArray(space.grown(handle, axis, length, room))
                continue
            old = np.asarray(old)
            shape = (*old.shape[:axis], room, *old.shape[axis + 1 :])
            new = aligned_zeros(old.itemsize * int(np.prod(shape))).view(old.dtype).reshape(shape)
            new[_first(length, axis)] = old[_first(length, axis)]
            cache.tensors[name] = new
        cache.room = room


def _first(count: int, axis: int) -> tuple[slice, ...]:
    return *[slice(None)] * axis, slice(count)
