"""The schedules that tuning found fastest on a device. Every load reads them, so they are one entry of the cache."""

from __future__ import annotations

import hashlib
import json
import warnings
from collections.abc import Mapping
from dataclasses import replace

from ulna import cache
from ulna.backends.gpu_acc.opencl.device import Device

_KIND = "tuning"
_VERSION = 1


class TuningDatabase:
    """The best schedules known for a device.

    `names` has the `repr` of a schedule for each choice's key. It changes only through `keep`.
    """

    def __init__(self, device: Device) -> None:
        limits = device.limits
        offers = replace(limits, extensions=frozenset(), buffer_bytes=0), sorted(limits.extensions)
        self.owner = repr((_VERSION, device.identity, offers))
        """The device, its driver, and all of its limits that the schedules on offer may depend on."""
        self.names = self._stored()

    @property
    def fingerprint(self) -> str:
        """A digest of the best schedules."""
        return hashlib.sha256(_encoded(self.names)).hexdigest()

    def keep(self, names: Mapping[str, str]) -> None:
        """Store more schedules.

        The entry is read again first, so that what another process has stored meanwhile stays.
        """
        self.names.update(names)
        stored = self._stored()
        if names.items() <= stored.items() or not cache.capacity():
            return
        if not cache.write(_KIND, self.owner, _encoded({**self.names, **stored, **names})):
            reason = cache.obstacle([_KIND]) or f"writing to {cache.folder()} failed"
            warnings.warn(f"later loads will not have the tuner's winners: {reason}", RuntimeWarning, stacklevel=1)

    def _stored(self) -> dict[str, str]:
        try:
            names = json.loads(cache.read(_KIND, self.owner) or "{}")
        except ValueError:
            return {}
        return names if isinstance(names, dict) else {}


def _encoded(names: Mapping[str, str]) -> bytes:
    return json.dumps(names, sort_keys=True).encode()
