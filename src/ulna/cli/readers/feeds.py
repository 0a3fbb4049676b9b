"""The feeds of a command's runs: one run, or one for each piece of a sound that is longer than its input."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from ulna import InputError, TensorInfo
from ulna.cli.readers.pieces import Piece, Span, for_one_run
from ulna.ir.scalar.dtypes import Array


class Sound:
    """The sound for one input. Two pieces are decoded at once, to learn whether there are several."""

    def __init__(self, info: TensorInfo, path: Path, pieces: Iterator[Piece]) -> None:
        opening = list(itertools.islice(pieces, 2))
        self.info, self.path, self.first, self.is_long = info, path, opening[0], len(opening) > 1
        self.pieces = itertools.chain(opening, pieces)


class Feeds:
    """Arrays and sounds for a model's inputs, to be used once. As a context manager, it closes the sounds' files."""

    def __init__(self, arrays: Mapping[str, Array], sounds: Sequence[Sound], files: contextlib.ExitStack) -> None:
        self._whole = {**arrays, **{sound.info.name: sound.first.array for sound in sounds if not sound.is_long}}
        self._long = [sound for sound in sounds if sound.is_long]
        self._files = files

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._files.close()

    @property
    def has_long_sound(self) -> bool:
        return bool(self._long)

    def runs(self) -> Iterator[tuple[Span | None, dict[str, Array]]]:
        """Yield each run's part of the sound, and its feeds. Long sounds go in step, and all else is repeated."""
        if not self._long:
            yield None, self._whole
        for pieces in itertools.zip_longest(*(sound.pieces for sound in self._long)):
            if None in pieces or len({sound.first.span for sound in self._long}) > 1:
                paths = " and ".join(str(sound.path) for sound in self._long)
                raise InputError(
                    f"{paths} are longer than their inputs, but their pieces do not pair up; "
                    "give sounds of one length to inputs of one length, or cut them to fit"
                )
            arrays = {sound.info.name: piece.array for sound, piece in zip(self._long, pieces, strict=True)}
            yield max(piece.span for piece in pieces), self._whole | arrays

    def for_one_run(self, note: Callable[[str], None]) -> dict[str, Array]:
        """Give the feeds of a command that studies one run, and note what becomes of a long sound."""
        return self._whole | {
            each.info.name: for_one_run(each.pieces, each.path, each.info, note) for each in self._long
        }
