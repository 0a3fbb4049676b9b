"""Which backends serve a program that was written for another engine."""

from __future__ import annotations

from collections.abc import Sequence

from ulna.backends import names_in_environment


def chosen_backends(asked: Sequence[str] | None = None) -> list[str] | None:
    """Return the backends that a drop-in loads with.

    `ULNA_BACKENDS` overrules the program, which cannot be edited. None leaves the choice to `ulna.load`.
    """
    return names_in_environment() or (None if asked is None else list(asked))
