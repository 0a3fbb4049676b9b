"""One sequence of tokens, with its key-value cache."""

from __future__ import annotations

import numbers
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ulna.errors import Error, InputError
from ulna.ir.scalar.dtypes import Array
from ulna.language.ports import read_ports
from ulna.language.settings import Settings
from ulna.runtime.decoder import Decoder


class SharedDecoder:
    """What all the contexts of a model share: the compiled decoder, how to feed it, and what it can take."""

    def __init__(self, path: Path, settings: Settings, options: Mapping[str, Any]) -> None:
        self.ports = ports = read_ports(path, settings)
        self.max_length = settings.max_length
        self._decoder: Decoder | None = Decoder(
            path, shapes=ports.shapes, caches=ports.caches, logits=ports.logits, options=options
        )

    def opened(self) -> Decoder:
        if (decoder := self._decoder) is None:
            raise Error("the language model is closed; load it again")
        return decoder

    def close(self) -> None:
        decoder, self._decoder = self._decoder, None
        if decoder is not None:
            decoder.close()

    def checked(self, tokens: Any, length: int) -> Array:
        """Return token ids as an array, if the model can take them after `length` others."""
        try:
            ids = np.asarray(tokens)
        except ValueError:  # it is ragged
            ids = np.array(None)
        if ids.shape == (0,):
            raise InputError("there are no tokens to feed")
        if ids.ndim != 1 or ids.dtype.kind not in "iu":
            import reprlib

            raise InputError(f"tokens must be a list of token ids, such as [504, 17], not {reprlib.repr(tokens)}")
        end = self.ports.vocabulary or 2**31  # without a size, the model's own lookup refuses an id beyond its table
        for token in (ids.min(), ids.max()):
            if not 0 <= int(token) < end:
                known = f", whose ids are from 0 to {end - 1}" if self.ports.vocabulary else ""
                raise InputError(f"token id {token} is not in the model's vocabulary{known}")
        if self.max_length is not None and length + len(ids) > self.max_length:
            count = f"{len(ids)} more after {length} tokens" if length else f"a prompt of {len(ids)} tokens"
            raise InputError(f"{count} would exceed the model's length, which is {self.max_length} tokens")
        return ids


class Context:
    """One sequence, with its own key-value cache. Make one with `LanguageModel.context`.

    Different contexts may run at once. Threads that share one take turns.
    """

    def __init__(self, shared: SharedDecoder) -> None:
        self._shared, self._cache = shared, shared.opened().new_cache()
        self._length = 0
        self._lock = threading.Lock()

    @property
    def length(self) -> int:
        """How many tokens it holds."""
        return self._length

    def feed(self, tokens: Sequence[int] | Array) -> Array:
        """Append token ids, and return the logits after the last of them, as a new float32 [vocabulary].

        If it fails or is interrupted, the context is as it was.
        """
        shared, ports = self._shared, self._shared.ports
        with self._lock:
            length = self._length
            rest = shared.checked(tokens, length)
            while len(rest):
                chunk = rest[: ports.later_chunk if length else ports.first_chunk]
                logits = shared.opened().step(ports.feeds(chunk, length), self._cache, length, len(chunk))
                length, rest = length + len(chunk), rest[len(chunk) :]
            self._length = length
        return logits

    def rewind(self, length: int) -> None:
        """Keep the first `length` tokens, and forget the rest."""
        with self._lock:
            if not is_whole(length) or not 0 <= length <= self._length:
                raise InputError(f"the context can be rewound to a length from 0 to {self._length}, not to {length!r}")
            self._length = int(length)

    def __repr__(self) -> str:
        return f"<ulna context of {self._length} tokens>"


def is_whole(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)
