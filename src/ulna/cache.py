"""The disposable disk cache. A missing, damaged or unwritable entry only costs the time to make it again.

An entry is a file of its content and then a checksum. It is never changed, only replaced or unlinked, so a process
that has it mapped keeps what it saw. Its time of modification says when it was last used.
"""

from __future__ import annotations

import contextlib
import hashlib
import mmap
import os
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

from ulna.errors import Error

Part: TypeAlias = bytes | memoryview

_VERSION = "2"
_DEFAULT_MEGABYTES = 2000
_ENTRY, _DRAFT = ".ulna", ".ulna-draft"
"""Only files with these endings are ever deleted, since the user may name a folder that holds other things."""

_CHECKSUM_BYTES = 4
_CHUNK_BYTES = 2**18
_ABANDONED_SECONDS = 3600
_SPARE_SHARE = 0.1
"""Trimming leaves this much of the capacity free, so that not every write has to list the folder."""

_allowances: dict[tuple[Path, int], float] = {}
"""For a folder and its capacity, how many more bytes this process may write before it lists the folder again."""


def folder() -> Path:
    """`ULNA_CACHE_DIR`, or `ulna` in the user's cache folder."""
    chosen = os.environ.get("ULNA_CACHE_DIR")
    if chosen:
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "ulna"


def capacity() -> int:
    """In bytes. With 0, nothing is read or written."""
    megabytes = os.environ.get("ULNA_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not megabytes.isdecimal():
        raise Error(f"ULNA_CACHE_MB is {megabytes!r}, but must be a whole number of megabytes, or 0 for no cache")
    return int(megabytes) * 10**6


def fetch(kind: str, key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gives, from disk if it was made before. `key` must hold all that the result depends on."""
    content = read(kind, key)
    if content is None:
        content = make()
        write(kind, key, content)
    return content


def read(kind: str, key: str) -> bytes | None:
    content = mapped(kind, key)
    return None if content is None else bytes(content)


def mapped(kind: str, key: str) -> memoryview | None:
    """An entry as read-only memory that starts on a page, and that every process which maps it shares."""
    if not capacity():
        return None
    path = _path(kind, key)
    try:
        if not _is_private(path.parent.stat()):
            return None
        with path.open("rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            size = status.st_size - _CHECKSUM_BYTES
            if size < 0 or not _is_private(status):
                return None
            # Reading, unlike mapping, leaves out of this process's memory the pages that it will never use.
            chunks = (file.read(min(_CHUNK_BYTES, size - start)) for start in range(0, size, _CHUNK_BYTES))
            if _checksum(path, chunks) != file.read(_CHECKSUM_BYTES):
                return None
            memory = mmap.mmap(file.fileno(), status.st_size, access=mmap.ACCESS_READ)
    except (OSError, ValueError):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    with contextlib.suppress(OSError, AttributeError):  # only some systems have huge pages for files
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)[:size]


def write(kind: str, key: str, *parts: Part) -> None:
    """Store the parts, end to end, as one entry. Readers see all of it or none."""
    path, size = _path(kind, key), sum(map(len, parts)) + _CHECKSUM_BYTES
    if size > capacity():
        return
    with contextlib.suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        _make_room(size)
        _replace(path, [*parts, _checksum(path, parts)])


def _replace(path: Path, parts: Sequence[Part]) -> None:
    descriptor, draft = tempfile.mkstemp(dir=path.parent, suffix=_DRAFT)
    try:
        with open(descriptor, "wb") as file:
            file.writelines(parts)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise


def _make_room(size: int) -> None:
    place, limit = folder(), capacity()
    allowance = _allowances.get((place, limit), 0) - size
    if allowance < 0:
        goal = (1 - _SPARE_SHARE) * limit
        allowance = min(limit - size - _trim(place, goal - size), _SPARE_SHARE * limit)
    _allowances[place, limit] = allowance


def _trim(place: Path, goal: float) -> int:
    """Deletes what killed processes left, then the least recently used. Gives the number of bytes that stay."""
    files = sorted(_files(place))
    total = sum(size for _, size, _ in files)
    for used, size, path in files:
        if total > goal or (path.suffix == _DRAFT and time.time() - used > _ABANDONED_SECONDS):
            with contextlib.suppress(OSError):
                path.unlink(missing_ok=True)
                total -= size
    return total


def _files(place: Path) -> Iterator[tuple[float, int, Path]]:
    for path in place.glob(f"*/*{_ENTRY}*"):
        if path.suffix in (_ENTRY, _DRAFT):
            with contextlib.suppress(OSError):  # another process may be trimming too
                status = path.stat()
                yield status.st_mtime, status.st_size, path


def _path(kind: str, key: str) -> Path:
    return folder() / kind / (hashlib.sha256(f"{_VERSION}\n{key}".encode()).hexdigest() + _ENTRY)


def _checksum(path: Path, parts: Iterable[Part]) -> bytes:
    """It guards against accidents, and every start pays for it. `_is_private` guards against other users."""
    checksum = zlib.crc32(path.name.encode())
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return checksum.to_bytes(_CHECKSUM_BYTES)


def _is_private(status: os.stat_result) -> bool:
    """Entries are machine code, so one that another user could have written is not trusted."""
    return not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)
