"""variables."""

from __future__ import annotations

from ulna.importers.tflite.operation import Lowering

LOWERINGS: dict[str, Lowering] = {}
