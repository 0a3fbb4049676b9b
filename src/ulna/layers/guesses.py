"""Conditions that decide a rank, and that only a run can settle.

Every node has a rank, so the importer guesses each outcome, and leaves a check. A run that fails the check starts
again on a variant of the model that was imported with the other outcome: see `runtime.variants`.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator

from ulna.ir.dims import Dim
from ulna.ir.graph import Check, Guesses
from ulna.layers.builder import current_builder, require

_given: contextvars.ContextVar[tuple[Guesses, list[bool]]] = contextvars.ContextVar("guesses")


@contextlib.contextmanager
def guessing(given: Guesses) -> Iterator[list[bool]]:
    """Import with these outcomes for the first conditions. The list gains every guess that is made."""
    made: list[bool] = []
    token = _given.set((given, made))
    try:
        yield made
    finally:
        _given.reset(token)


def guess(truth: Dim, *, likely: bool) -> bool:
    """The outcome to assume for a formula that is 0 or 1."""
    if isinstance(truth, int):
        return bool(truth)
    (given, made), earlier = _given.get(((), [])), current_builder().guesses
    if truth not in earlier:
        earlier[truth] = given[len(earlier)] if len(earlier) < len(given) else likely
        made[:] = earlier.values()
    outcome = earlier[truth]
    instead = (*list(earlier.values())[: list(earlier).index(truth)], not outcome)
    require(Check(truth, int(outcome), True, "a rank changes from one round of a loop to another", instead=instead))
    return outcome
