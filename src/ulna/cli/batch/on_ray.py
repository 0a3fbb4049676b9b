"""A job on Ray Data. Workers turn paths into lines, and only this process writes them, so it resumes like any other."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import json
import os
import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence

import numpy as np

from ulna import Error
from ulna.backends import names_in_environment
from ulna.backends.topology import default_threads
from ulna.cli.batch.job import Job, Outcome
from ulna.cli.batch.results import Identity
from ulna.cli.labels import Labels
from ulna.cli.options import load_model
from ulna.cli.terminal import tell
from ulna.scalar.dtypes import Array

_WORKERS = 2
_BLOCKS_PER_WORKER = 8
"""Enough that the workers end at about the same time."""
_MOST_IN_BLOCK = 64
"""A block's lines come back together, so a kill wastes the work on it."""


def require_ray() -> None:
    """Imports it, after the settings that it reads only then."""
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    if _address() == "local":
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On any system, this gives it the loopback address.
    try:
        importlib.import_module("ray.data")
    except ImportError as error:
        raise Error(f"--ray needs Ray Data, which `pip install '.[ray]'` adds in a clone of Ulna: {error}") from None


def _address() -> str:
    return os.environ.get("RAY_ADDRESS") or "local"


def outcomes_on_ray(job: Job, paths: Sequence[str]) -> Generator[Outcome]:
    import ray.data

    job.model.close()  # Loading it has shown that it is sound, and filled the cache for the workers.
    if not paths:
        return
    options = argparse.Namespace(**vars(job.options))
    del options.command  # a module
    workers = min(options.workers or _WORKERS, len(paths))
    options.threads = options.threads or max(1, default_threads() // workers)
    options.backends = options.backends or names_in_environment() or None
    blocks = min(len(paths), max(workers * _BLOCKS_PER_WORKER, -(-len(paths) // _MOST_IN_BLOCK)))
    try:
        with _connected(workers * options.threads):
            # Paths and outcomes travel as JSON, since Arrow's strings cannot hold a name that is not UTF-8.
            rows = ray.data.from_items([{"json": json.dumps(path)} for path in paths], override_num_blocks=blocks)
            rows = rows.map_batches(
                _Worker,
                fn_constructor_args=(options, job.labels, job.identity, os.getcwd()),
                batch_size=None,
                compute=ray.data.ActorPoolStrategy(size=workers),
                num_cpus=options.threads,
            )
            for batch in rows.iter_batches(batch_size=None, prefetch_batches=0):
                for row in batch["json"]:
                    match json.loads(row):
                        case [path, line, error, messages]:
                            yield Outcome(path, line, error, [(kind, message) for kind, message in messages])
                        case failure:
                            raise Error(f"a Ray worker failed: {failure}")
    except (ray.exceptions.RayError, ConnectionError) as error:
        raise Error(f"Ray failed: {str(error).strip().splitlines()[-1]}") from None


@contextlib.contextmanager
def _connected(cores: int) -> Iterator[None]:
    import logging

    import ray.data

    local = {"num_cpus": cores, "include_dashboard": False} if _address() == "local" else {}
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    try:
        ray.init(_address(), logging_level=logging.ERROR, log_to_driver=False, **local)
        yield
    finally:
        ray.shutdown()


class _Worker:
    def __init__(self, options: argparse.Namespace, labels: Labels | None, identity: Identity, directory: str) -> None:
        self._options, self._labels, self._identity, self._directory = options, labels, identity, directory
        self._job: Job | None = None

    def __call__(self, batch: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
        """An error that ends the job is a row too, and so reaches the user without Ray's tracebacks."""
        try:
            self._job = self._job or self._loaded()
            for outcome in self._job.outcomes([json.loads(row) for row in batch["json"]]):
                yield _row(outcome)
        except Error as error:
            yield _row(str(error))

    def _loaded(self) -> Job:
        warnings.showwarning = lambda message, *_: tell("warning", str(message))
        with contextlib.suppress(OSError):  # Absolute paths do without it.
            os.chdir(self._directory)
        job = Job(self._options, load_model(self._options), self._labels)
        if job.identity.model != self._identity.model:
            raise Error(f"{job.options.model} is not the model that the job began with")
        job.identity = self._identity
        return job


def _row(value: object) -> dict[str, Array]:
    return {"json": np.array([json.dumps(value)], object)}
