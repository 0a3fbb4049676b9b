"""The options of `load`, checked, and held as plain data."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, TypeAlias

from ulna.backend import Placement
from ulna.backends import names_in_environment
from ulna.errors import Error
from ulna.importers.request import Request
from ulna.ir.scalar.dtypes import Array
from ulna.limits import Limits, limits_in_environment
from ulna.native.topology import MOST_THREADS, default_threads

if TYPE_CHECKING:
    from ulna.importers.custom import CustomLowering
    from ulna.plugin import Operator

Debug: TypeAlias = Callable[[Placement, str, Array], object]


@dataclass(kw_only=True)
class Options:
    """The options as the caller gave them, so that a model which is unpickled elsewhere takes that machine's defaults.

    `open_backends` checks those that belong to backends.
    """

    backends: Sequence[str] | None = None
    threads: int | None = None
    opencl_device: str | int | None = None
    precision: str = "float32"
    tune: bool = False
    signature: str | None = None
    outputs: Sequence[str] | None = None
    pin: Mapping[str, str] | None = None
    debug: Debug | None = None
    operators: Mapping[str, Callable[..., Any] | Operator] | None = None
    limits: Limits | None = None

    def __post_init__(self) -> None:
        self.backends = _names(self.backends, "backends", "['CpuAcc', 'CpuRef']")
        self.outputs = _names(self.outputs, "outputs", "['logits']")
        self.pin = _by_name(self.pin, "pin", "{'conv1': 'CpuRef'}")
        self.operators = _by_name(self.operators, "operators", "{'Double': double}")
        threads: Any = self.threads
        if threads is not None:
            if isinstance(threads, bool) or not hasattr(threads, "__index__") or not 1 <= threads <= MOST_THREADS:
                raise Error(f"threads must be a whole number from 1 to {MOST_THREADS}, not {threads!r}")
            self.threads = int(threads)
        if self.debug is not None and not callable(self.debug):
            raise Error(f"debug must be a function of a layer, a tensor's name and its array, not {self.debug!r}")
        if not isinstance(self.limits, Limits | None):
            raise Error(f"limits must be a ulna.Limits, such as ulna.Limits(memory_bytes=10**9), not {self.limits!r}")
        for layer, backend in (self.pin or {}).items():
            if backend not in self.backend_names:
                listed = ", ".join(self.backend_names)
                raise Error(f"layer {layer!r} is pinned to {backend!r}, which is not among the backends: {listed}")

    @property
    def backend_names(self) -> list[str]:
        return list(dict.fromkeys(self.backends or names_in_environment() or ["CpuAcc", "CpuRef"]))

    @property
    def has_default_backends(self) -> bool:
        return self.backends is None and not names_in_environment()

    @property
    def thread_count(self) -> int:
        return self.threads or default_threads()

    @property
    def limits_in_force(self) -> Limits:
        return self.limits or limits_in_environment()

    @property
    def request(self) -> Request:
        outputs = None if self.outputs is None else tuple(self.outputs)
        return Request(self.signature, None, outputs, self.debug is not None, _lowerings(self.operators))

    def given(self) -> dict[str, Any]:
        """Return the options that differ from their defaults."""
        return {each.name: value for each in fields(self) if (value := getattr(self, each.name)) != each.default}


def _lowerings(operators: Mapping[str, Callable[..., Any] | Operator] | None) -> dict[str, CustomLowering]:
    if not operators:
        return {}
    from ulna.plugin import Operator
    from ulna.plugin._operators import lower

    return {
        name: functools.partial(lower, each if isinstance(each, Operator) else Operator(each))
        for name, each in operators.items()
    }


def _names(names: object, option: str, example: str) -> list[str] | None:
    if names is None:
        return None
    if not isinstance(names, list | tuple) or not names or not all(isinstance(name, str) for name in names):
        raise Error(f"{option} must be a list of names, such as {example}, not {names!r}")
    return list(dict.fromkeys(names))


def _by_name(named: object, option: str, example: str) -> dict[str, Any] | None:
    if named is None:
        return None
    if not isinstance(named, Mapping) or not all(isinstance(name, str) for name in named):
        raise Error(f"{option} must be a dict by name, such as {example}, not {named!r}")
    return dict(named)
