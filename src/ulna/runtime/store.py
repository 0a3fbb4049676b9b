"""Keeps compiled models in the disk cache, so that a later process neither imports nor compiles them."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import os
import pickle
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from ulna import cache
from ulna.backend import Backend, Storable
from ulna.importers import ModelFile, Shapes
from ulna.runtime.compiled import Compiled
from ulna.runtime.freezing import freeze, thaw

_KIND = "models"
_SMALLEST_BYTES: float = 32_000
"""A smaller model is quickly imported again, and its kernels are cached in any case."""

_PACKAGES = ("numpy", "ml_dtypes", "llvmlite", "onnx")


def key_for(file: ModelFile, backends: Sequence[Backend], shapes: Shapes | None) -> str | None:
    """All that the compiled model depends on but its external data, which the entry lists. None if it is not kept."""
    first = backends[0]
    fingerprint = first.fingerprint if isinstance(first, Storable) else None
    if not (fingerprint and cache.capacity() and _OWN_CODE and file.digest()):
        return None
    names = [backend.name for backend in backends]
    return repr((file.digest(), file.signature, shapes, names, fingerprint, _OWN_CODE, _versions()))


def recall(key: str, file: ModelFile) -> Compiled | None:
    content = cache.mapped(_KIND, key)
    if content is None:
        return None
    try:
        attachments, compiled = thaw(content)
    except pickle.PickleError:
        return None
    if not isinstance(compiled, Compiled) or not file.has_attachments(attachments):
        return None
    file.attachments = attachments
    return compiled


def keep(key: str, file: ModelFile, compiled: Compiled) -> None:
    """Every workload must be a `Storable` backend's."""
    attachments = file.attachments or ()
    if file.size + sum(each.size for each in attachments) < _SMALLEST_BYTES:
        return
    # If either changed while the model was compiled, there is no telling which version went into it.
    if _own_code() != _OWN_CODE or not file.has_attachments(attachments):
        return
    try:
        cache.write(_KIND, key, *freeze((attachments, compiled)))
    except (pickle.PickleError, RecursionError) as error:  # pickle cannot follow very deeply nested formulas
        warnings.warn(f"the compiled model cannot be cached: {error}", RuntimeWarning, stacklevel=4)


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
