"""Keeps compiled models in the disk cache, so that a later process neither imports nor compiles them."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import logging
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ulna import cache, dump, limits, log
from ulna.backend import Backend, Storable
from ulna.compiled.model import CompiledModel, Variant
from ulna.compiled.serialization import deserialize, serialize
from ulna.importers.model_file import ModelFile
from ulna.importers.request import Request
from ulna.native.heap import trim

_KIND = "models"
_PACKAGES = ("numpy", "ml_dtypes", "llvmlite", "onnx")
_FRONT_ENDS = frozenset(["cli", "compat", "tools"])
"""The folders of Ulna's source that have no part in compiling or running a model."""


class _Source(Protocol):
    def digest(self) -> str | None: ...


@dataclass(frozen=True)
class Entry:
    """A model's place in the cache. `key` has all that it depends on but its external data, which the entry lists."""

    key: str
    file: ModelFile | None

    def recall(self) -> CompiledModel | None:
        """Read the compiled model, or log why that cannot be done."""
        try:
            with log.phase("reading the model cache", logging.DEBUG):
                attachments, compiled = deserialize(cache.load(_KIND, self.key))
                if self.file and not self.file.has_attachments(attachments):
                    raise cache.MissError("the model's external data has changed")
        except cache.MissError as reason:
            log.logger.info("model cache miss: %s", reason)
            return None
        log.logger.info("model cache hit")
        if self.file:
            self.file.attachments = attachments
        assert isinstance(compiled, CompiledModel)
        return compiled

    def keep(self, compiled: CompiledModel) -> None:
        attachments = (self.file and self.file.attachments) or ()
        # If either changed while the model was compiled, there is no telling which version went into it.
        if _own_code() != _OWN_CODE or (self.file and not self.file.has_attachments(attachments)):
            log.logger.info("the compiled model is not cached, since its external data or Ulna has changed meanwhile")
            return
        with log.phase("storing the compiled model"):
            trim()
            cache.write(_KIND, self.key, *serialize((attachments, compiled)))


def entry_for(
    source: _Source, request: Request, variant: Variant, pins: Mapping[str, str] | None, backends: Sequence[Backend]
) -> Entry | None:
    """Find a model's entry, which serves any number of threads. If it can have none, log why."""
    storable = {backend.name: backend for backend in backends if isinstance(backend, Storable)}
    if plug_ins := [backend.name for backend in backends if backend.name not in storable]:
        reason = f"{plug_ins[0]} is a plug-in"
    elif request.operators:
        reason = "no key can stand for the functions in operators"
    elif not cache.capacity():
        reason = "the cache is off"
    elif dump.is_on():
        reason = "ULNA_DUMP is set"
    elif not _OWN_CODE:
        reason = "Ulna's source cannot be read, to tell its version"
    elif not source.digest():
        reason = "it is not read from a regular file"
    else:
        fingerprints = [(name, backend.fingerprint) for name, backend in storable.items()]
        parts = source.digest(), request, variant, pins, limits.current(), fingerprints, _OWN_CODE, _versions()
        return Entry(repr(parts), source if isinstance(source, ModelFile) else None)
    log.logger.info("the model is not cached: %s", reason)
    return None


def _own_code() -> str | None:
    """Digest Ulna's source, since its version does not change with each edit. Returns None if there is none to read."""
    digest, root = hashlib.sha256(), str(Path(__file__).parents[1])
    paths = []
    for folder, inner, names in os.walk(root):
        inner[:] = [name for name in inner if name != "__pycache__" and not (folder == root and name in _FRONT_ENDS)]
        paths += [f"{folder}/{name}" for name in names if name.endswith(".py")]
    try:
        for path in sorted(paths):
            with open(path, "rb", buffering=0) as file:
                digest.update(os.fsencode(path.removeprefix(root)) + b"\0" + file.read())
    except OSError:
        return None
    return digest.hexdigest() if paths else None


_OWN_CODE = _own_code()
"""Taken now, so that it describes the code that this process runs even if the files are upgraded under it."""


@functools.cache
def _versions() -> tuple[str, ...]:
    return (sys.version, *map(_version_of, _PACKAGES))


def _version_of(package: str) -> str:
    """Tell a version from the installed files: to import it, or even `importlib.metadata`, is slow."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None or not os.path.isfile(spec.origin):
        return ""
    origin = Path(spec.origin)
    records = sorted(path.name for path in origin.parents[1].glob(f"{package}*-info"))
    return f"{records} {origin.stat().st_mtime_ns}"
