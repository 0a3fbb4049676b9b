"""Corrects the guesses about ranks that a run shows to be wrong. See `layers.guesses`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ulna.errors import InputError
from ulna.ir.checks import WrongGuessError
from ulna.ir.graph import Guesses

_Result = TypeVar("_Result")


def with_right_guesses(attempt: Callable[[Guesses], _Result], first: WrongGuessError | None = None) -> _Result:
    """Call `attempt` with no guesses, unless that has raised `first`, and then with those that errors suggest."""
    if first is None:
        try:
            return attempt(())
        except WrongGuessError as error:
            first = error
    errors: dict[Guesses, InputError] = {(): first}
    pending = list(first.candidates)
    while pending:
        guesses = pending.pop(0)
        try:
            return attempt(guesses)
        except InputError as error:
            errors[guesses] = error
            more = error.candidates if isinstance(error, WrongGuessError) else ()
            pending = [each for each in (*more, *pending) if each not in errors]
    faults = [error for error in errors.values() if not (isinstance(error, WrongGuessError) and error.is_certain)]
    raise InputError(str((faults or [first])[0])) from None
