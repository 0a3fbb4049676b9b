"""Model files. Each format's importer is imported only when a file needs it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TypeAlias

from ulna.errors import Error, ModelError
from ulna.ir.graph import Graph

Shapes: TypeAlias = tuple[tuple[int | None, ...], ...]
"""The shape of each input, in place of what the file declares. A dynamic size is None."""


class ModelFile:
    """A model that can be imported more than once. A path is read again each time, rather than held in memory."""

    def __init__(self, model: object, signature: str | None) -> None:
        if isinstance(model, bytes | bytearray | memoryview):
            self._source: bytes | Path = bytes(model)
        elif isinstance(model, str | os.PathLike):
            self._source = Path(os.fsdecode(model)).absolute()
        else:
            raise ModelError(f"a model is a path or the bytes of a file, not {type(model).__name__}")
        self._signature = signature
        self._stamp: tuple[int, int] | None = None

    def read(self, shapes: Shapes | None = None) -> Graph:
        source = self._source
        content = source if isinstance(source, bytes) else self._content_of(source)
        if content[4:8] == b"TFL3":
            from ulna.importers.tflite import read_tflite

            return read_tflite(content, self._signature, shapes)
        from ulna.importers.onnx import parse_onnx, read_onnx

        parsed = parse_onnx(content)
        if parsed is None:
            raise ModelError(
                f"{'the data' if isinstance(source, bytes) else source} is neither a TFLite nor an ONNX model"
            )
        if self._signature is not None:
            raise Error("signature is for TFLite models; an ONNX model has none")
        del content
        return read_onnx(parsed, None if isinstance(source, bytes) else source.parent, shapes)

    def _content_of(self, path: Path) -> bytes:
        try:
            status, content = path.stat(), path.read_bytes()
        except (OSError, ValueError) as error:
            raise ModelError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
        stamp = (status.st_size, status.st_mtime_ns)
        if self._stamp not in (None, stamp):
            raise ModelError(f"{path} has changed since it was loaded")
        self._stamp = stamp
        return content
