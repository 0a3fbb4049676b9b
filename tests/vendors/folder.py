"""Finds what `make gpu-compilers` and `make intel-runtime` have unpacked."""

import os
from pathlib import Path

from tests.support.targets import lacking

_TARGETS = {"compilers": "gpu-compilers", "runtime": "intel-runtime"}


def installed(part):
    folder = Path(os.environ.get("ULNA_VENDORS") or Path(__file__).parents[2] / ".vendors").absolute() / part
    if not (folder / "installed").exists():
        lacking(str(folder), f"make {_TARGETS[part]}")
    return folder
