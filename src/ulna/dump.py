"""`ULNA_DUMP=DIR`: what each stage of the compiler made, as text files that are numbered in order.

No file is overwritten, so several loads and processes may share the folder.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ulna.errors import Error
from ulna.tables import escaped

_COMMENT_MARKS = {".txt": "#", ".ll": ";", ".cl": "//"}


def is_on() -> bool:
    return bool(os.environ.get("ULNA_DUMP"))


def write(name: str, title: str, text: str) -> None:
    """Write the next file, with its title as a comment. Nothing in `name` may come from a model."""
    folder = Path(os.path.expanduser(os.environ["ULNA_DUMP"])).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for number in _numbers(folder):
            path = folder / f"{number:04}-{name}"
            with contextlib.suppress(FileExistsError), path.open("x", encoding="utf-8") as file:
                file.write(f"{_COMMENT_MARKS[path.suffix]} {escaped(title)}\n{text}\n")
                return
    except OSError as error:
        raise Error(f"cannot write in {folder}, which ULNA_DUMP names: {error.strerror}") from None


@functools.cache
def _numbers(folder: Path) -> Iterator[int]:
    """Count on from the files that are there already."""
    taken = (int(match[1]) for name in os.listdir(folder) if (match := re.match("([0-9]{4,9})-", name)))
    return itertools.count(max(taken, default=0) + 1)
