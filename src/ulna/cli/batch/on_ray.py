"""A job on Ray Data. Workers turn paths into lines, and only this process writes them, so it resumes like any other."""

from __future__ import annotations

import argparse
import collections
import contextlib
import importlib
import json
import math
import os
import sys
import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ulna import DeviceError, Error
from ulna.backends import names_in_environment
from ulna.cli.batch.folder import digest_of, located
from ulna.cli.batch.job import Job, Outcome
from ulna.cli.batch.results import Identity
from ulna.cli.options import load_model
from ulna.cli.readers.labels import Labels
from ulna.cli.terminal import tell
from ulna.ir.scalar.dtypes import Array
from ulna.native.topology import default_threads

_WORKERS = 2
_BLOCKS_PER_WORKER = 8
"""Enough that the workers end at about the same time."""
_MOST_IN_BLOCK = 64
"""A block's lines come back together, so a kill wastes the work on it."""
_MOST_DEATHS = 2
"""Of workers that have only one file in hand. One may be chance, such as a node that was taken away."""


def require_ray() -> None:
    """Import Ray, after making the settings that it reads only then."""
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
    size = min(_MOST_IN_BLOCK, math.ceil(len(paths) / (workers * _BLOCKS_PER_WORKER)))
    # Paths and outcomes travel as JSON, since Arrow's strings cannot hold a name that is not UTF-8.
    blocks = [{"json": json.dumps(paths[start : start + size])} for start in range(0, len(paths), size)]
    try:
        with _connected(workers * options.threads):
            attempts = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(_Attempts).remote()
            rows = ray.data.from_items(blocks, override_num_blocks=len(blocks)).map_batches(
                _Worker,
                fn_constructor_args=(options, job.labels, job.identity, os.getcwd(), attempts),
                batch_size=1,
                compute=ray.data.ActorPoolStrategy(size=workers),
                num_cpus=options.threads,
                **_gpu_request(options, workers),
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


def _gpu_request(options: argparse.Namespace, workers: int) -> dict[str, Any]:
    """Give each GpuAcc worker a share of a GPU. Ray would wait for ever for more than the cluster has."""
    import ray

    device = options.opencl_device or os.environ.get("ULNA_OPENCL_DEVICE") or "gpu"
    if "GpuAcc" not in (options.backends or ()) or _is_cpu(device):
        return {}
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpus = sum(node.get("GPU", 0) for node in nodes if node.get("CPU", 0) >= options.threads)
    if not gpus:
        if _address() != "local":  # Here, the workers see what this process saw, even a GPU that Ray does not know.
            tell("warning", f"the Ray cluster lists no GPU beside {options.threads} cores, so the workers ask for none")
        return {}
    request: dict[str, Any] = {"num_gpus": 1 / math.ceil(workers / gpus)}
    if device.strip().isdecimal():  # Hiding the other GPUs from a worker would change what an index means.
        request["runtime_env"] = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}
    return request


def _is_cpu(device: str) -> bool:
    """Whether an OpenCL device is a CPU. One that this machine lacks is taken for a GPU of the cluster's."""
    with contextlib.suppress(ImportError, DeviceError):
        from ulna.backends.gpu_acc import open_device

        return open_device(device).limits.is_cpu
    return device.strip().lower() == "cpu"


@contextlib.contextmanager
def _connected(cores: int) -> Iterator[None]:
    import logging

    import ray.data

    local = {"num_cpus": cores, "include_dashboard": False} if _address() == "local" else {}
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    with contextlib.redirect_stdout(sys.stderr):  # Until it is shut down, Ray would report deaths among the records.
        try:
            ray.init(_address(), logging_level=logging.ERROR, log_to_driver=False, **local)
            yield
        finally:
            ray.shutdown()


class _Attempts:
    """An actor that counts the workers' deaths: work that was begun and never finished has killed one.

    Ray Data retries a dead worker's block for ever, and a limit on that would end the whole job for one file's fault.
    """

    def __init__(self) -> None:
        self._unfinished = collections.Counter[tuple[str, str]]()

    def begin(self, work: tuple[str, str]) -> int:
        """Give the number of earlier attempts that did not finish."""
        self._unfinished[work] += 1
        return self._unfinished[work] - 1

    def finish(self, work: tuple[str, str]) -> None:
        self._unfinished[work] -= 1


class _Worker:
    def __init__(
        self, options: argparse.Namespace, labels: Labels | None, identity: Identity, directory: str, attempts: Any
    ) -> None:
        self._options, self._labels, self._identity, self._directory = options, labels, identity, directory
        self._attempts = attempts
        self._job: Job | None = None

    def __call__(self, batch: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
        """Yield a row for each file. An error that ends the job is a row too, so the user sees no Ray traceback."""
        try:
            (block,) = batch["json"]
            yield from map(_row, self._outcomes(json.loads(block)))
        except Error as error:
            yield _row(str(error))

    def _outcomes(self, paths: Sequence[str]) -> Iterator[Outcome]:
        """Run a block. If Ray is retrying it, each file runs alone, so that a death can be blamed on one."""
        import ray

        # A block is never marked finished, since its worker may yet die while it hands the rows over.
        retries = ray.get(self._attempts.begin.remote(("block", paths[0])))
        if retries > (_MOST_DEATHS + 1) * (len(paths) + 2):
            raise Error(f"workers keep dying on the files from {paths[0]} to {paths[-1]}")
        if self._job is None:
            with self._attempt("load", paths[0]) as deaths:
                if deaths >= _MOST_DEATHS:
                    raise Error(f"workers keep dying as they load {self._options.model}; try fewer --workers")
                self._job = self._loaded()
        if not retries:
            yield from self._job.outcomes(paths)
            return
        for path in paths:
            with self._attempt("file", path) as deaths:
                if deaths < _MOST_DEATHS:
                    (outcome,) = self._job.outcomes([path])
                else:
                    reason = f"{deaths} Ray workers died on it, from a crash or for lack of memory"
                    # One more death means that even reading it kills.
                    digest = digest_of(located(self._options.folder, path)) if deaths == _MOST_DEATHS else None
                    outcome = self._job.failure(path, digest, reason, [])
            yield outcome

    @contextlib.contextmanager
    def _attempt(self, kind: str, path: str) -> Iterator[int]:
        """Mark work as begun until it ends, and give the number of workers that have died in it."""
        import ray

        yield ray.get(self._attempts.begin.remote((kind, path)))
        ray.get(self._attempts.finish.remote((kind, path)))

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
