"""A parsed TFLite file, as `formats.Document` describes one."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ulna.importers import flatbuffer
from ulna.importers.outline import Outline
from ulna.importers.request import Request
from ulna.importers.tflite import schema
from ulna.importers.tflite.graph import read_tflite
from ulna.importers.tflite.outline import tflite_outline
from ulna.ir.graph import Graph

if TYPE_CHECKING:
    from ulna.importers.tflite.metadata import Metadata


class TFLiteDocument:
    def __init__(self, content: bytes) -> None:
        self.model = flatbuffer.root(content, schema.Model)

    def read(self, request: Request, data: Path | Mapping[str, bytes]) -> Graph:
        return read_tflite(self.model, request)

    def outline(self, signature: str | None) -> Outline:
        return tflite_outline(self.model, signature)

    def external_files(self, folder: Path) -> dict[str, tuple[Path, int]]:
        return {}

    def metadata(self, signature: str | None) -> Metadata:
        from ulna.importers.tflite.metadata import Metadata  # a load has no use for zipfile

        return Metadata(self.model, signature)
