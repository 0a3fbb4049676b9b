"""Imports a model with guesses about its ranks that suit it. See `layers.guesses`."""

from __future__ import annotations

import contextlib
from typing import Protocol

from ulna.compiler.costs import sizes_for
from ulna.errors import ModelError
from ulna.importers.request import Request, Shapes
from ulna.ir.checks import WrongGuessError, require_checks
from ulna.ir.graph import Graph, Guesses
from ulna.layers.control import sound_branches
from ulna.layers.guesses import guessing

_MOST_FAILED_IMPORTS = 8


class ModelSource(Protocol):
    """A file or a network."""

    def read(self, request: Request) -> Graph: ...


def read_guessing(source: ModelSource, request: Request, guesses: Guesses = (), shapes: Shapes = ()) -> Graph:
    """Import a model with these first guesses. The later ones are chosen to suit the model, and feeds of `shapes`."""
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
