"""GpuAcc with one model in a fresh process, which stays open between rounds so that the model is loaded only once."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np

from benchmarks.engines import Feeds, Runner
from benchmarks.models import stored_feeds
from benchmarks.timing import median_ms, new_process

Round = tuple[float, np.ndarray]
"""The median in milliseconds, and the first output of one more run."""

_loaded: tuple[Runner, Feeds]


def one_round(run: Runner, feeds: Feeds, seconds: float) -> Round:
    return median_ms(run, feeds, seconds), run(feeds)[0]


class GpuProcess:
    def __enter__(self) -> Self:
        self._pool = new_process()
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()

    def load(
        self, model: Path, precision: str, environment: Mapping[str, str], *, tune: bool = False
    ) -> tuple[float, np.ndarray]:
        """The seconds that `import ulna` and `ulna.load` take, and the first output of the first run."""
        return self._pool.submit(_load, model, precision, environment, tune).result()

    def one_round(self, seconds: float) -> Round:
        return self._pool.submit(_one_round, seconds).result()


def _load(model: Path, precision: str, environment: Mapping[str, str], tune: bool) -> tuple[float, np.ndarray]:
    global _loaded
    os.environ.update(environment)
    feeds, start = stored_feeds(model), time.perf_counter()
    import ulna

    loaded = ulna.load(model, backends=["GpuAcc"], precision=precision, tune=tune)
    seconds = time.perf_counter() - start
    _loaded = (lambda feeds: list(loaded.run(feeds).values())), feeds
    return seconds, next(iter(loaded.run(feeds).values()))


def _one_round(seconds: float) -> Round:
    return one_round(*_loaded, seconds)
