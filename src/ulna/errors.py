"""The exceptions that Ulna raises on purpose."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple


class Error(Exception):
    """Base of every error that Ulna reports. Raised itself for an option that makes no sense."""


class ModelError(Error):
    """The file is no model, or is a damaged or inconsistent one."""


class Refusal(NamedTuple):
    """A layer that cannot run. If an input's type is refused, `op` is "input"."""

    name: str
    op: str
    reason: str


class UnsupportedError(Error):
    """The model is sound, but Ulna or the chosen backends cannot run all of it."""

    def __init__(self, *args: object, refusals: Iterable[Refusal] = (), rest: Callable[[], Any] | None = None) -> None:
        """Keep for `ulna inspect` the layers that the message lists, and a way to get the graph of the rest."""
        super().__init__(*args)
        self.refusals, self.rest = tuple(refusals), rest

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, {**vars(self), "rest": None}


class InputError(Error):
    """A feed has the wrong name, shape or type, or holds an index that is out of range."""


class DeviceError(Error):
    """A backend's device is missing, or failed."""
