"""Finds stop strings in text that comes in pieces."""

from __future__ import annotations

from collections.abc import Sequence

from ulna.errors import Error


class StopStrings:
    """Passes on the text before the first stop string, and holds back any that may be the start of one."""

    def __init__(self, stop: str | Sequence[str] | None) -> None:
        strings = () if stop is None else [stop] if isinstance(stop, str) else stop
        if not isinstance(strings, list | tuple | set) or not all(isinstance(each, str) and each for each in strings):
            raise Error(f"stop must be a string or a list of strings, none of them empty, not {stop!r}")
        self.strings: tuple[str, ...] = tuple(strings)
        self.is_found = False
        self.held = ""
        self._longest = max(map(len, strings), default=0)

    def release(self, piece: str) -> str:
        """Add a piece, and return the text that is now known to come before any stop string."""
        text = self.held + piece
        # The one that ends first counts, so that the result does not depend on how the text was cut.
        if found := [(at + len(each), at) for each in self.strings if (at := text.find(each)) >= 0]:
            self.is_found, self.held = True, ""
            return text[: min(found)[1]]
        starts = range(max(len(text) - self._longest + 1, 0), len(text))
        safe = next((at for at in starts if any(each.startswith(text[at:]) for each in self.strings)), len(text))
        self.held = text[safe:]
        return text[:safe]
