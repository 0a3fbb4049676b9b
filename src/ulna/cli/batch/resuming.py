"""Decides which records of an earlier job still hold."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from ulna import Error
from ulna.cli.batch.folder import digest_of, located
from ulna.cli.batch.job import Job
from ulna.cli.batch.results import Record
from ulna.cli.readers.files import open_input
from ulna.cli.readers.inputs import read_feeds
from ulna.cli.readers.sounds import is_sound
from ulna.cli.terminal import holding


def stale_paths(
    job: Job, records: Sequence[Record], paths: Sequence[str], results: os.stat_result, show: Callable[[float], None]
) -> set[str]:
    """Find the files whose records are out of date. One that has gone, or cannot be read now, keeps its record."""
    listed, stale = set(paths), set()
    for done, record in enumerate(records, 1):
        file = located(job.options.folder, record.path)
        if record.path not in listed:
            is_stale = os.path.isdir(file)  # It could not be listed before, or was a file.
        elif record.identity != job.identity:
            is_stale = True
        elif record.has_digest:
            is_stale = digest_of(file) not in (None, record.digest)
        else:
            is_stale = False
            with contextlib.suppress(OSError, Error):
                is_stale = file.is_file() and (_is_newer(file, results) or _is_unfinished_sound(job, file, record))
        if is_stale:
            stale.add(record.path)
        show(done / len(records))
    return stale


def _is_newer(file: Path, results: os.stat_result) -> bool:
    """Whether a file changed after the results were last written, which is all that a record with no digest allows."""
    # Only the change time shows a file that was replaced by an older one. But a copy renews it too, so it means
    # nothing once the results have themselves been copied.
    if results.st_ctime_ns == results.st_mtime_ns:
        return os.path.getctime(file) > results.st_ctime
    return os.path.getmtime(file) > results.st_mtime


def _is_unfinished_sound(job: Job, file: Path, record: Record) -> bool:
    """Whether it is a sound that the first release may have refused for its format, or recorded only the start of."""
    with open_input(file) as content:
        if not is_sound(content):
            return False
    if record.has_failed:
        return True
    options = argparse.Namespace(**vars(job.options) | {"inputs": [str(file)], "notes": {}})
    with holding([]), read_feeds(job.model.inputs, options) as feeds:
        return feeds.has_long_sound
