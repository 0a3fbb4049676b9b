"""Turns files into records, with one model."""

from __future__ import annotations

import argparse
import collections
import os
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ulna import DeviceError, Error, Model
from ulna.backends import names_in_environment
from ulna.backends.topology import default_threads
from ulna.cli.batch.folder import check_readable, located, portable
from ulna.cli.batch.results import Identity, record_line
from ulna.cli.inputs import check_preparation, read_feeds
from ulna.cli.labels import Labels, rank
from ulna.cli.run import output_records
from ulna.cli.terminal import holding
from ulna.runtime.model import digests_of
from ulna.scalar.dtypes import Array

if TYPE_CHECKING:
    from concurrent.futures import Future

_MOST_DECODERS = 8
"""Each may hold a whole photo in memory."""
_NOT_SETTINGS = {"command", "notes", "model", "folder", "output", "json", "threads", "opencl_device", "ray", "workers"}
"""Every other option, of today or to come, must stay the same when a job resumes."""


class Outcome(NamedTuple):
    path: str
    line: str | None
    """None for a file that has gone. Its drive may come back, and a record would keep the job from trying it again."""
    error: str | None
    messages: list[tuple[str, str]]


class Job:
    def __init__(self, options: argparse.Namespace, model: Model, labels: Labels | None) -> None:
        self.options, self.model, self.labels = options, model, labels
        check_preparation(model.inputs, options)
        if labels:
            self._try_labels(labels)
        settings = {name: value for name, value in vars(options).items() if name not in _NOT_SETTINGS} | {
            "backends": options.backends or names_in_environment(),
            "precision": options.precision != "float32" and options.precision,
            "labels": options.labels and labels and list(labels.names),
        }
        # As seen from the results, so that the two can move together.
        origin = os.path.dirname(os.path.realpath(options.output)) if options.output else os.curdir
        folder = portable(os.path.relpath(os.path.realpath(options.folder), origin))
        self.identity = Identity.of(digests_of(self.model), settings, folder)

    def _try_labels(self, labels: Labels) -> None:
        """Labels that cannot fit are one mistake, and not one for each file."""
        infos = self.model.outputs
        if all(info.has_rank and all(isinstance(size, int) for size in info.shape[1:] or info.shape) for info in infos):
            shapes = ([size if isinstance(size, int) else 1 for size in info.shape] for info in infos)
            rank(infos, {x.name: np.zeros(shape, x.dtype) for x, shape in zip(infos, shapes, strict=True)}, labels)

    def outcomes(self, paths: Sequence[str]) -> Generator[Outcome]:
        """In order. Other threads decode a few files ahead of the model."""
        from concurrent.futures import ThreadPoolExecutor

        threads = min(self.options.threads or default_threads(), _MOST_DECODERS)
        decoders = ThreadPoolExecutor(threads, "ulna-decoder")
        ahead: collections.deque[tuple[str, Future[dict[str, Array]], list[tuple[str, str]]]] = collections.deque()
        try:
            for path in paths:
                messages: list[tuple[str, str]] = []
                ahead.append((path, decoders.submit(self._feeds, path, messages), messages))
                if len(ahead) > 2 * threads:
                    yield self._outcome(*ahead.popleft())
            while ahead:
                yield self._outcome(*ahead.popleft())
        finally:
            decoders.shutdown(cancel_futures=True)

    def _feeds(self, path: str, messages: list[tuple[str, str]]) -> dict[str, Array]:
        file = located(self.options.folder, path)
        check_readable(file)
        with holding(messages):
            return read_feeds(self.model.inputs, argparse.Namespace(**vars(self.options), inputs=[str(file)]))

    def _outcome(self, path: str, feeds: Future[dict[str, Array]], messages: list[tuple[str, str]]) -> Outcome:
        try:
            with holding(messages):
                outputs = output_records(self.model.outputs, self.model.run(feeds.result()), self.labels)
            return Outcome(path, record_line(self.identity, path, outputs=outputs), None, messages)
        except DeviceError:
            raise  # It is no fault of the file's.
        except Error as error:
            reason = str(error)
        except MemoryError:
            reason = "there is not enough free memory"
        if _has_gone(located(self.options.folder, path)):
            return Outcome(path, None, "it is no longer there", messages)
        return Outcome(path, record_line(self.identity, path, error=reason), reason, messages)


def _has_gone(file: os.PathLike[str]) -> bool:
    try:
        os.lstat(file)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
