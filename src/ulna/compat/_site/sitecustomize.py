"""Redirects the imports of other engines to `ulna.compat`.

`python -m ulna.compat` puts this folder on `PYTHONPATH`, so Python runs this file as it starts. It imports nothing of
Ulna until the program asks for an engine: a program may have variables to set before NumPy is loaded.
"""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

_STAND_INS = {
    "ai_edge_litert": "ulna.compat.litert",
    "onnxruntime": "ulna.compat.onnxruntime",
    "pyarmnn": "ulna.compat.pyarmnn",
    "tflite_runtime": "ulna.compat.litert",
}


class _Redirection:
    """A finder and loader that gives Ulna's own modules a second name, so that each class exists only once."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package, dot, inner = name.partition(".")
        if package not in _STAND_INS:
            return None
        stand_in = importlib.util.find_spec(_STAND_INS[package] + dot + inner)
        if stand_in is not None:
            spec = ModuleSpec(name, self, origin=stand_in.origin, loader_state=stand_in.name)  # type: ignore[arg-type]
            spec.submodule_search_locations = stand_in.submodule_search_locations
            return spec
        # A program that only asks expects None. Later finders then search the stand-in's folder, not the original's.
        if inner and sys._getframe(2).f_globals["__name__"] == "importlib.util":
            return None
        raise ModuleNotFoundError(f"No module named {name!r}: {_STAND_INS[package]} has no stand-in for it", name=name)

    def create_module(self, spec: ModuleSpec) -> None:
        """Ask for a blank module, since an import gives whatever `exec_module` leaves in `sys.modules`."""

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.loader_state)


def _give_way() -> None:
    """Leaves the path, and runs the `sitecustomize` that this one hid. If there is none, `site` expects the error."""
    sys.path.remove(os.path.dirname(__file__))
    del sys.modules["sitecustomize"]
    importlib.import_module("sitecustomize")


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _Redirection())
    _give_way()
