"""Chooses the compiled model that serves a subgraph's present input shapes."""

from __future__ import annotations

import collections
import functools
from pathlib import Path
from typing import TypeAlias

from ulna import Model, ModelError, UnsupportedError
from ulna.compat.litert._delegate import Settings
from ulna.compat.litert._file import SubgraphInfo
from ulna.importers.request import Shapes
from ulna.runtime.loading import load_with_shapes
from ulna.runtime.options import Debug

Shape: TypeAlias = tuple[int, ...]

_REMEMBERED_MODELS = 4

_MOST_FIXED_SIZES = 2
"""The file's size and one other. A program that asks for a third is likely to ask for more."""


class Compiler:
    """Compiles a subgraph for its inputs' shapes.

    LiteRT lets a program change sizes that the file fixes. Such a size is compiled in, until it keeps changing.
    """

    def __init__(self, outline: SubgraphInfo, settings: Settings, debug: Debug | None) -> None:
        content, declared = outline.model.content, outline.declared_shapes
        self._sizes: dict[tuple[int, int], set[int | None]] = collections.defaultdict(set)
        """Those that each axis of each input has had. None among them makes it dynamic."""
        self._note(declared)
        self._refused: set[Shapes] = set()
        options = {**settings.load_options(), "signature": outline.signature_key, "debug": debug}

        @functools.lru_cache(_REMEMBERED_MODELS)
        def load(shapes: Shapes) -> Model:
            model = load_with_shapes(content, None if shapes == declared else shapes, **options)
            if settings.dot_path:
                Path(settings.dot_path).write_text(model.to_dot(), encoding="utf-8")
            return model

        self._load = load

    def model_for(self, shapes: tuple[Shape, ...]) -> Model:
        self._note(shapes)
        general = tuple(
            tuple(None if self._varies(position, axis) else size for axis, size in enumerate(shape))
            for position, shape in enumerate(shapes)
        )
        if general != shapes and general not in self._refused:
            try:
                return self._load(general)
            except (ModelError, UnsupportedError):
                self._refused.add(general)  # a layer may need to know a size, as it always does in LiteRT
        return self._load(shapes)

    def _note(self, shapes: Shapes) -> None:
        for position, shape in enumerate(shapes):
            for axis, size in enumerate(shape):
                if not self._varies(position, axis):
                    self._sizes[position, axis].add(size)

    def _varies(self, position: int, axis: int) -> bool:
        sizes = self._sizes[position, axis]
        return None in sizes or len(sizes) > _MOST_FIXED_SIZES
