"""The disposable disk cache. A missing, damaged or unwritable entry only costs the time to make it again."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

_VERSION = "1"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    """`ULNA_CACHE_DIR`, or `ulna` in the user's cache folder."""
    chosen = os.environ.get("ULNA_CACHE_DIR")
    if chosen:
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "ulna"


def fetch(kind: str, key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gives, from disk if it was made before. `key` must hold all that the result depends on."""
    content = read(kind, key)
    if content is None:
        content = make()
        write(kind, key, content)
    return content


def read(kind: str, key: str) -> bytes | None:
    path = _path(kind, key)
    try:
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    return content if checksum == _checksum(path, content) else None


def write(kind: str, key: str, content: bytes) -> None:
    """Store an entry atomically, so that readers see all of it or none."""
    path = _path(kind, key)
    with contextlib.suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, suffix=".draft")
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(path, content) + content)
            os.replace(draft, path)
        except OSError:
            os.unlink(draft)


def _path(kind: str, key: str) -> Path:
    return folder() / kind / hashlib.sha256(f"{_VERSION}\n{key}".encode()).hexdigest()


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _is_private(status: os.stat_result) -> bool:
    """Entries are machine code, so one that another user could have written is not trusted."""
    return not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)
