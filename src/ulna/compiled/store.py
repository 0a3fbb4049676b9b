"""Keeps compiled models in the disk cache, so that a later process neither imports nor compiles them."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import os
import pickle
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ulna import cache, limits
from ulna.backend import Backend, Storable
from ulna.compiled.model import Compiled, Variant
from ulna.importers.model_file import ModelFile
from ulna.importers.request import Request
from ulna.runtime.freezing import freeze, thaw

_KIND = "models"
_SMALLEST_BYTES: float = 32_000
"""A smaller model is quickly imported again, and its kernels are cached in any case."""

_PACKAGES = ("numpy", "ml_dtypes", "llvmlite", "onnx")


@dataclass(frozen=True)
class Entry:
    """`key` has all that the compiled model depends on but its external data, which the entry lists."""

    key: str
    file: ModelFile

    def recall(self) -> Compiled | None:
        content = cache.mapped(_KIND, self.key)
        if content is None:
            return None
        try:
            attachments, compiled = thaw(content)
        except pickle.PickleError:
            return None
        if not isinstance(compiled, Compiled) or not self.file.has_attachments(attachments):
            return None
        self.file.attachments = attachments
        return compiled

    def keep(self, compiled: Compiled) -> None:
        """Every workload must be a `Storable` backend's."""
        attachments = self.file.attachments or ()
        if self.file.size + sum(each.size for each in attachments) < _SMALLEST_BYTES:
            return
        # If either changed while the model was compiled, there is no telling which version went into it.
        if _own_code() != _OWN_CODE or not self.file.has_attachments(attachments):
            return
        try:
            cache.write(_KIND, self.key, *freeze((attachments, compiled)))
        except (pickle.PickleError, RecursionError) as error:  # pickle cannot follow very deeply nested formulas
            warnings.warn(f"the compiled model cannot be cached: {error}", RuntimeWarning, stacklevel=6)


def entry_for(
    file: ModelFile, request: Request, variant: Variant, pins: Mapping[str, str] | None, backends: Sequence[Backend]
) -> Entry | None:
    """None if the model is not kept. No key can stand for the user's own operators."""
    first = backends[0]
    if not (isinstance(first, Storable) and cache.capacity() and _OWN_CODE and file.digest()) or request.operators:
        return None
    names = [backend.name for backend in backends]
    parts = file.digest(), request, variant, pins, limits.current(), names, first.fingerprint, _OWN_CODE, _versions()
    return Entry(repr(parts), file)


def _own_code() -> str | None:
    """A digest of Ulna's source, since its version does not change with each edit. None if there is none to read."""
    digest, root = hashlib.sha256(), Path(__file__).parents[1]
    paths = sorted(f"{folder}/{name}" for folder, _, names in os.walk(root) for name in names if name.endswith(".py"))
    try:
        for path in paths:
            with open(path, "rb", buffering=0) as file:
                digest.update(os.fsencode(path.removeprefix(str(root))) + b"\0" + file.read())
    except OSError:
        return None
    return digest.hexdigest() if paths else None


_OWN_CODE = _own_code()
"""Taken now, so that it describes the code that this process runs even if the files are upgraded under it."""


@functools.cache
def _versions() -> tuple[str, ...]:
    return (sys.version, *map(_version_of, _PACKAGES))


def _version_of(package: str) -> str:
    """Told from its installed files: to import it, or even `importlib.metadata`, takes much of a warm start."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None or not os.path.isfile(spec.origin):
        return ""
    origin = Path(spec.origin)
    records = sorted(path.name for path in origin.parents[1].glob(f"{package}*-info"))
    return f"{records} {origin.stat().st_mtime_ns}"
