"""Model files. Each format's importer is imported only when a file needs it."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from typing import NamedTuple, TypeAlias

from ulna.errors import Error, ModelError
from ulna.ir.graph import Graph

Shapes: TypeAlias = tuple[tuple[int | None, ...], ...]
"""The shape of each input, in place of what the file declares. A dynamic size is None."""


class Attachment(NamedTuple):
    """A file of external data: the model's name for it, where that led, and what was there."""

    location: str
    path: str
    size: int
    digest: str | None


class ModelFile:
    """A model that can be imported more than once. A path is read again each time, rather than held in memory.

    It stands for the content that it first saw, and refuses to import any other.
    """

    def __init__(self, model: object, signature: str | None) -> None:
        if isinstance(model, bytes | bytearray | memoryview):
            self._source: bytes | Path = bytes(model)
        elif isinstance(model, str | os.PathLike):
            self._source = Path(os.fsdecode(model)).absolute()
        else:
            raise ModelError(f"a model is a path or the bytes of a file, not {type(model).__name__}")
        self.signature = signature
        self.size = 0
        """The bytes in the file itself, once it has been read."""
        self.attachments: tuple[Attachment, ...] | None = None
        """None until they are known."""
        self._digest: str | None = None

    def digest(self) -> str | None:
        """Of the content, since a size and a time can stay the same when it changes. None for a pipe, say."""
        if self._digest is None:
            source = self._source
            self._digest = hashlib.sha256(source).hexdigest() if isinstance(source, bytes) else _digest_of(source)
        return self._digest

    def has_attachments(self, attachments: tuple[Attachment, ...]) -> bool:
        """Whether these very files are beside the model now, and are those that it has seen before, if any."""
        if self.attachments not in (None, attachments):
            return False
        if isinstance(self._source, bytes):
            return not attachments
        return all(
            os.path.realpath(self._source.parent / location) == path and _digest_of(Path(path)) == digest
            for location, path, _, digest in attachments
        )

    def read(self, shapes: Shapes | None = None) -> Graph:
        source = self._source
        content = source if isinstance(source, bytes) else self._content_of(source)
        self.size = len(content)
        if content[4:8] == b"TFL3":
            from ulna.importers.tflite import read_tflite

            self.attachments = ()
            return read_tflite(content, self.signature, shapes)
        from ulna.importers.onnx import parse_onnx, read_onnx
        from ulna.importers.onnx.locations import external_files

        parsed = parse_onnx(content)
        if parsed is None:
            raise ModelError(
                f"{'the data' if isinstance(source, bytes) else source} is neither a TFLite nor an ONNX model"
            )
        if self.signature is not None:
            raise Error("signature is for TFLite models; an ONNX model has none")
        del content
        folder = None if isinstance(source, bytes) else source.parent
        files = {} if folder is None else external_files(parsed, folder)
        attachments = tuple(Attachment(name, str(path), size, _digest_of(path)) for name, (path, size) in files.items())
        if self.attachments not in (None, attachments):
            raise ModelError(f"the external data of {source!s} has changed since it was loaded")
        self.attachments = attachments
        return read_onnx(parsed, folder, shapes)

    def _content_of(self, path: Path) -> bytes:
        try:
            content = path.read_bytes()
        except (OSError, ValueError) as error:
            raise ModelError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
        digest = hashlib.sha256(content).hexdigest()
        if self._digest not in (None, digest):
            raise ModelError(f"{path} has changed since it was loaded")
        self._digest = digest
        return content


def _digest_of(path: Path) -> str | None:
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None
