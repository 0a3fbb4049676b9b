"""Finds the backends of other packages, through their entry points."""

from __future__ import annotations

from importlib.metadata import EntryPoint, entry_points
from typing import Any

from ulna.backends.names import NAMES
from ulna.backends.plugged import Plugged
from ulna.backends.python import Python
from ulna.errors import DeviceError, Error
from ulna.plugin import API_VERSION
from ulna.plugin._border import blaming

_GROUP = "ulna.backends"
_RESERVED = (*NAMES, Python.name)


def open_plug_in(name: str) -> Plugged:
    """Open a plug-in's backend, and import no other. Only a plug-in that finds no device raises `DeviceError`."""
    entry = _entry_for(name)
    title = f"backend {name!r} ({_origin(entry)})"
    with blaming(f"importing {title}", Error):
        factory = entry.load()
    _require_version(getattr(factory, "api_version", None), title)
    with blaming(f"opening {title}", Error, keeping=DeviceError):
        backend = factory()
    for method in ("validate", "compile"):
        if not callable(getattr(backend, method, None)):
            raise Error(f"{title} has no method {method}; see ulna.plugin.Backend")
    return Plugged(name, backend)


def plug_in_names() -> list[str]:
    return sorted(entry_points(group=_GROUP).names.difference(_RESERVED))


def _entry_for(name: str) -> EntryPoint:
    installed = entry_points(group=_GROUP)
    found = [each for each in installed if each.name == name and name not in _RESERVED]
    if len(found) > 1:
        origins = " and ".join(sorted(map(_origin, found)))
        raise Error(f"more than one package has a backend {name!r}: {origins}; uninstall all but one")
    if not found:
        choices = ", ".join([*NAMES, *plug_in_names()])
        clashes = "".join(
            f"; the plug-in {each.name!r} ({_origin(each)}) cannot be used, since that name is Ulna's own"
            for each in installed
            if each.name in _RESERVED
        )
        raise Error(f"there is no backend {name!r}; choose from {choices}{clashes}")
    return found[0]


def _origin(entry: EntryPoint) -> str:
    return f"{entry.value} of {entry.dist.name}" if entry.dist else entry.value


def _require_version(version: Any, title: str) -> None:
    match version:
        case (int(major), int(minor)):
            if major != API_VERSION[0] or minor > API_VERSION[1]:
                older = "Ulna" if (major, minor) > API_VERSION else "the plug-in"
                ours = ".".join(map(str, API_VERSION))
                raise Error(f"{title} needs plug-in API {major}.{minor}, but this Ulna has {ours}; upgrade {older}")
        case _:
            raise Error(f"{title} must be a class with an api_version such as {API_VERSION}, not {version!r}")
