"""The file of results, which is a job's only state. Users keep it, so every later release must resume it.

Each line is a JSON object with `job`, `path`, and either `outputs` or `error`. Lines are only ever added at the end,
so a kill can do no more than tear the last.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from ulna import Error
from ulna.cli.files import is_stream
from ulna.cli.terminal import json_text


class Identity(NamedTuple):
    """Digests of what decides a job's results. They are kept apart so that a refusal can say which differs."""

    model: str
    options: str
    folder: str

    @classmethod
    def of(cls, model: Sequence[str | None], options: Mapping[str, Any], folder: str) -> Self:
        """Options that are not set are left out, so that a new one changes no older job's identity."""
        parts = model, {name: value for name, value in options.items() if value}, folder
        return cls(*(hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()[:10] for part in parts))

    def __str__(self) -> str:
        return "-".join(self)


_DIFFERENCES = Identity("another model", "other options", "another folder")


def record_line(identity: Identity, path: str, **result: Any) -> str:
    return json_text({"job": str(identity), "path": path, **result})


class ResultsFile:
    """A context manager, which keeps other jobs out. The system frees its lock however the process ends."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __enter__(self) -> Self:
        if is_stream(self._path):
            raise Error(f"--output needs a file of its own, which {self._path} is not; without it, records are printed")
        with self._writing(), contextlib.ExitStack() as stack:
            self._file = stack.enter_context(self._path.open("a+b", buffering=0))
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Error(f"another job is writing {self._path}; wait for it, or choose another --output") from None
            stack.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        with self._writing(), self._file:
            if kind is None:
                os.fsync(self._file.fileno())

    def resume(self, identity: Identity) -> dict[str, bool]:
        """Whether each recorded file failed. A torn last line is cut off, once the rest is known to be this job's."""
        recorded, self._size = {}, 0
        opening = json_text({"job": str(identity)}).removesuffix("}").encode()
        with self._writing(), open(self._file.fileno(), "rb", closefd=False) as lines:
            lines.seek(0)
            for number, line in enumerate(lines, 1):
                if not line.endswith(b"\n") and opening.startswith(line[: len(opening)]):
                    self._file.truncate(self._size)
                    break
                record = self._checked(line, number, identity)
                recorded[record["path"]] = "error" in record
                self._size += len(line)
                if not line.endswith(b"\n"):  # It is whole, but an editor has been at it.
                    self.add("")
                    break
        return recorded

    def _checked(self, line: bytes, number: int, identity: Identity) -> dict[str, Any]:
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        match record:
            case {"job": str(job), "path": str()} if job.count("-") == 2 and record.keys() & {"outputs", "error"}:
                parts = zip(_DIFFERENCES, job.split("-"), identity, strict=True)
                if not (differences := [difference for difference, theirs, ours in parts if theirs != ours]):
                    return dict(record)
                reason = f"its results are for {' and '.join(differences)}"
            case _:
                reason = f"line {number} is not a record of ulna batch"
        raise Error(f"cannot resume {self._path}: {reason}; remove it, or choose another --output")

    def add(self, text: str) -> None:
        content = f"{text}\n".encode()
        with self._writing("; the same command resumes the job"):
            try:
                rest = memoryview(content)
                while rest:
                    rest = rest[os.write(self._file.fileno(), rest) :]
            except OSError:
                with contextlib.suppress(OSError):
                    self._file.truncate(self._size)
                raise
        self._size += len(content)

    @contextlib.contextmanager
    def _writing(self, advice: str = "") -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Error(f"cannot write {self._path}: {error.strerror}{advice}") from None
