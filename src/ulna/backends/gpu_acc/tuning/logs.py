"""The trials that a layer has had, kept on disk so that tuning again goes on with the rest."""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

from ulna import cache
from ulna.backend import Trial

_KIND = "trials"


class TrialLog:
    """The trials of one tuning task.

    Times compare only at one choice of dynamic sizes, so other `sizes` start it afresh.
    """

    def __init__(self, owner: str, key: str, default: str) -> None:
        self._key = repr((owner, key, default, _templates()))
        self.sizes, self.trials = self._stored()

    def restart_unless_for(self, sizes: Sequence[int]) -> None:
        if self.sizes != list(sizes):
            self.sizes, self.trials = list(sizes), {}

    def save(self) -> None:
        sizes, stored = self._stored()
        trials = {**stored, **self.trials} if sizes == self.sizes else self.trials
        cache.write(_KIND, self._key, json.dumps([self.sizes, [astuple(each) for each in trials.values()]]).encode())

    def _stored(self) -> tuple[list[int] | None, dict[str, Trial]]:
        try:
            sizes, rows = json.loads(cache.read(_KIND, self._key) or "")
            return [int(size) for size in sizes], {row[0]: Trial(*row) for row in rows}
        except (ValueError, TypeError, LookupError):
            return None, {}


@functools.cache
def _templates() -> str:
    """Return a digest of the backend's source. The best schedules outlive a change to it, but times do not."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
