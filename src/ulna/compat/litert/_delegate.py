"""Arm NN's delegate, as options for `ulna.load`."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ulna.compat._backends import chosen_backends
from ulna.compat.litert._errors import ArgumentError, DelegateError
from ulna.native.topology import MOST_THREADS

_FALLBACK = ("CpuAcc", "CpuRef")
"""In place of TFLite's own kernels, which run the layers that a delegate leaves."""

_NEEDLESS = frozenset(
    [
        *("logging-severity", "enable-fast-math", "memory-import", "infer-output-shape", "allow-expanded-dims"),
        *("gpu-tuning-file", "gpu-mlgo-tuning-file", "save-cached-network", "cached-network-filepath"),
        *("internal-profiling-detail", "counter-capture-period", "profiling-file-format"),
        *("outgoing-capture-file", "incoming-capture-file", "file-only-external-profiling"),
    ]
)
"""Ulna chooses its algorithms, infers shapes, and keeps kernels and tuned schedules in a cache of its own."""

_REPORTS = (
    *("debug-data", "enable-internal-profiling", "enable-external-profiling", "timeline-profiling"),
    *("gpu-enable-profiling", "gpu-kernel-profiling-enabled"),
)
"""These change no result, but whoever sets one is waiting for output that will not come."""


@dataclass(frozen=True)
class Settings:
    backends: tuple[str, ...] | None = None
    threads: int | None = None
    precision: str = "float32"
    tune: bool = False
    dot_path: str = ""

    def load_options(self) -> dict[str, Any]:
        backends = chosen_backends(self.backends)
        return {
            "backends": backends,
            "threads": self.threads and min(self.threads, MOST_THREADS),
            "precision": self.precision,
            "tune": self.tune and "GpuAcc" in (backends or ()),
        }


class Delegate:
    """Arm NN's delegate. No library is opened: its name only says which delegate is meant."""

    def __init__(self, library: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> None:
        if not re.search("armnn.*delegate", os.path.basename(library), re.IGNORECASE):
            raise DelegateError(
                f"the delegate {os.fspath(library)!r} is not supported; Ulna takes only Arm NN's, libarmnnDelegate.so"
            )
        self._settings = _settings_from({str(name): str(value) for name, value in (options or {}).items()})


def load_delegate(library: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> Delegate:
    """Make one of an `Interpreter`'s `experimental_delegates`. Any delegate but Arm NN's is refused."""
    return Delegate(library, options)


def settings_of(delegates: Sequence[Delegate]) -> Settings:
    if len(delegates) > 1 or not all(isinstance(each, Delegate) for each in delegates):
        raise ArgumentError(f"experimental_delegates may hold one result of load_delegate, not {delegates!r}")
    return delegates[0]._settings if delegates else Settings()


def _settings_from(options: dict[str, str]) -> Settings:
    """Read the delegate's settings, and take each option out of `options` as it is read."""
    asked = options.pop("backends", "").replace(",", " ").split()
    fallback = () if _flag(options, "disable-tflite-runtime-fallback") else _FALLBACK
    settings = Settings(
        backends=tuple(dict.fromkeys([*asked, *fallback])) if asked else None,
        threads=_count(options, "number-of-threads") or None,
        precision="float16" if _flag(options, "reduce-fp32-to-fp16") else "float32",
        tune=_count(options, "gpu-tuning-level") > 0,
        dot_path=options.pop("serialize-to-dot", ""),
    )
    if _flag(options, "reduce-fp32-to-bf16"):
        raise DelegateError("the delegate's option 'reduce-fp32-to-bf16' is not supported; 'reduce-fp32-to-fp16' is")
    if options.pop("dynamic-backends-path", ""):
        raise DelegateError("the delegate's option 'dynamic-backends-path' is not supported; see ulna.plugin")
    if reports := [name for name in _REPORTS if _flag(options, name)]:
        message = f"the delegate reports nothing for {', '.join(reports)}; see Model.profile, and debug in ulna.load"
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    if unknown := sorted(options.keys() - _NEEDLESS):
        raise DelegateError(f"Arm NN's delegate has no option {', '.join(map(repr, unknown))}")
    return settings


def _flag(options: dict[str, str], name: str) -> bool:
    text = options.pop(name, "false").strip().lower()
    if text not in ("true", "false", "1", "0"):
        raise ArgumentError(f"the delegate's option {name!r} must be true or false, not {text!r}")
    return text in ("true", "1")


def _count(options: dict[str, str], name: str) -> int:
    """Read an option that is a count.

    `None` passes as 0, as it does in Arm NN: programs hand on a number of threads that their user left out.
    """
    text = options.pop(name, "None").strip()
    if not text.isdecimal() and text != "None":
        raise ArgumentError(f"the delegate's option {name!r} must be a whole number, not {text!r}")
    return int(text) if text.isdecimal() else 0
