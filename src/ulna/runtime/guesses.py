"""Tests a graph's checks, and corrects the guesses about ranks that they show to be wrong. See `layers.guesses`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Protocol, TypeVar

from ulna.errors import InputError, ModelError
from ulna.importers.request import Request, Shapes
from ulna.ir.checks import WrongGuessError, require_checks
from ulna.ir.graph import Graph, Guesses

_MOST_FAILED_IMPORTS = 8

_Result = TypeVar("_Result")


class _Source(Protocol):
    def read(self, request: Request) -> Graph: ...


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


def read_guessing(source: _Source, request: Request, guesses: Guesses = (), shapes: Shapes = ()) -> Graph:
    """Import a model with these first guesses. The later ones are chosen to suit the model, and feeds of `shapes`."""
    from ulna.compiler.costs import sizes_for
    from ulna.layers.control import sound_branches  # a warm start imports no layers
    from ulna.layers.guesses import guessing

    pending, errors, is_variant = [guesses], list[ModelError](), bool(guesses)
    while pending and len(errors) < _MOST_FAILED_IMPORTS:
        given = pending.pop()
        with guessing(given) as made, sound_branches() if is_variant else contextlib.nullcontext():
            try:
                graph = source.read(request)
            except ModelError as error:
                errors.append(error)
                pending += [(*made[:i], not made[i]) for i in range(len(given), len(made))]
                continue
        try:
            require_checks(
                (check for check in graph.checks if len(check.instead) > len(given)), sizes_for(graph, shapes)
            )
        except WrongGuessError as error:
            pending, is_variant = [*error.candidates], True
        else:
            return graph
    raise errors[0]
