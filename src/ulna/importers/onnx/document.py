"""A parsed ONNX file, as `formats.Document` describes one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from ulna.errors import Error
from ulna.importers.onnx import parse_onnx, read_onnx
from ulna.importers.onnx.external import Folder
from ulna.importers.onnx.locations import external_files
from ulna.importers.onnx.messages import ModelProto
from ulna.importers.onnx.outline import onnx_outline
from ulna.importers.outline import Outline
from ulna.importers.request import Request
from ulna.ir.graph import Graph


@dataclass(frozen=True, eq=False)
class OnnxDocument:
    model: ModelProto
    raw_data: Mapping[str, bytes]
    """The bytes of its large initializers, which `model` lacks."""

    def read(self, request: Request, data: Folder) -> Graph:
        if request.signature is not None:
            raise Error("signature is for TFLite models; an ONNX model has none")
        return read_onnx(self.model, data, request, self.raw_data)

    def outline(self, signature: str | None) -> Outline:
        return onnx_outline(self.model)

    def external_files(self, folder: Path) -> dict[str, tuple[Path, int]]:
        return external_files(self.model, folder)

    def metadata(self, signature: str | None) -> None:
        return None


def parse(file: BinaryIO) -> OnnxDocument | None:
    parsed = parse_onnx(file)
    return parsed and OnnxDocument(*parsed)
