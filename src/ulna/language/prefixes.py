"""Prefix caching: keeps the contexts of finished replies, so that a later prompt feeds only what is new in it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from ulna.ir.scalar.dtypes import Array
from ulna.language.context import Context

_MOST_IDLE = 4
"""There is more than one only after replies have overlapped. Each holds a whole key-value cache."""


class Transcript:
    """A context, with the tokens in it. After an interrupt it may know fewer than the context holds, but never more."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._tokens: list[int] = []
        self._last_prompt: tuple[list[int], Array] | None = None
        """With its logits. Feeding its last token again could round differently, and so change a seeded reply."""

    def common_length(self, prompt: list[int]) -> int:
        differences = (i for i, (old, new) in enumerate(zip(self._tokens, prompt, strict=False)) if old != new)
        return next(differences, min(len(self._tokens), len(prompt)))

    def start(self, prompt: list[int]) -> tuple[Array, int]:
        """Make the context hold just the prompt. Returns its logits, and how many of its tokens had to be fed."""
        if self._last_prompt and self._last_prompt[0] == prompt:
            self._rewind(len(prompt))
            return self._last_prompt[1], 0
        self._last_prompt, kept = None, min(self.common_length(prompt), len(prompt) - 1)
        self._rewind(kept)
        logits = self.feed(prompt[kept:])
        self._last_prompt = prompt, logits
        return logits, len(prompt) - kept

    def feed(self, tokens: list[int]) -> Array:
        logits = self._context.feed(tokens)
        self._tokens += tokens
        return logits

    def _rewind(self, length: int) -> None:
        del self._tokens[length:]
        self._context.rewind(length)


class PrefixCache:
    """The idle transcripts.

    It has no lock, since the collector may end a dropped reply on any thread and at any moment. Each change to the
    list is atomic.
    """

    def __init__(self, new_context: Callable[[], Context]) -> None:
        self._new_context = new_context
        self._idle: list[Transcript] = []
        self._is_closed = False

    @contextlib.contextmanager
    def borrowed(self, prompt: list[int]) -> Iterator[Transcript]:
        """Lend the idle transcript that has the most in common with a prompt, or else a new one."""
        transcript = self._take(prompt)
        try:
            yield transcript
        finally:
            self._idle.append(transcript)
            del self._idle[: None if self._is_closed else -_MOST_IDLE]

    def _take(self, prompt: list[int]) -> Transcript:
        for each in sorted(self._idle, key=lambda each: -each.common_length(prompt)):
            with contextlib.suppress(ValueError):  # another thread has taken it
                self._idle.remove(each)
                return each
        return Transcript(self._new_context())

    def close(self) -> None:
        self._is_closed = True
        self._idle.clear()
