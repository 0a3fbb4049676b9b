"""Tensors that a model keeps in other files. A model from a stranger must not be able to read just any file."""

from __future__ import annotations

from pathlib import Path

from onnx import TensorProto

from ulna.errors import ModelError


def external_content(tensor: TensorProto, length: int, folder: Path | None) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, offset = entries.get("location", ""), int(entries.get("offset", 0))
    where = f"tensor {tensor.name!r} is stored in {location!r}"
    if folder is None:
        raise ModelError(f"{where}, beside the model's file; load the model by its path")
    if int(entries.get("length", length)) != length:
        raise ModelError(f"{where} as {entries['length']} bytes, but needs {length}")
    try:
        path = confined(Path(str(location)), folder.resolve())
        if path is None:
            raise ModelError(f"{where}, which is outside the model's folder")
        if not path.is_file():
            raise ModelError(f"{where}, but {path} is no file")
        if not 0 <= offset <= path.stat().st_size - length:
            raise ModelError(f"{where}, which does not have {length} bytes at offset {offset}")
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
    except (OSError, RuntimeError) as error:  # a loop of links is a RuntimeError before Python 3.13
        raise ModelError(f"{where}, which cannot be read: {error}") from None


def confined(location: Path, folder: Path) -> Path | None:
    """The file with every link followed, or None if the model may not read it."""
    if location.is_absolute() or ".." in location.parts:
        return None
    path = (folder / location).resolve()
    return path if path.is_relative_to(folder) or path.parent == _blobs_of(folder) else None


def _blobs_of(folder: Path) -> Path | None:
    """In Hugging Face's cache, each file under `snapshots/REVISION` is a link into the same repository's `blobs`."""
    return next((each.with_name("blobs") for each in folder.parents if each.name == "snapshots"), None)
