"""Runs of a model that follow on from each other."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

from ulna.ir.scalar.dtypes import Array

_Advance: TypeAlias = Callable[[Any, Any, Any, Sequence[Array]], tuple[dict[str, Any], list[Array]]]
"""From feeds, `out`, `on_device` and a state, the outputs and the next state. It changes no array of that state."""


class Stream:
    """Keeps a recurrent model's state from one run to the next. Make one with `Model.stream`.

    Each stream has a state of its own. Threads that share a stream take turns.
    """

    def __init__(self, advance: _Advance, initial_state: Sequence[Array]) -> None:
        self._advance = advance
        self._initial_state = self._state = initial_state
        self._turn = threading.Lock()
        _streams.add(self)

    def run(
        self, feeds: Any, *, out: Mapping[str, Array] | None = None, on_device: bool | Collection[str] = False
    ) -> dict[str, Any]:
        """Run the model from the state that the last run left. A run that raises leaves the state as it was."""
        with self._turn:
            results, self._state = self._advance(feeds, out, on_device, self._state)
        return results

    def reset(self) -> None:
        """Go back to the model's initial state."""
        with self._turn:
            self._state = self._initial_state


def _end_turns() -> None:
    """A forked child has none of the threads whose turn it was. The state is what their last whole run left."""
    for stream in _streams:
        stream._turn = threading.Lock()


_streams = weakref.WeakSet[Stream]()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_end_turns)
