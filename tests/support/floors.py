"""The lowest versions that pyproject.toml allows. As a script, it prints them as constraints for pip."""

import re
import tomllib
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_SETTINGS = tomllib.loads((_ROOT / "pyproject.toml").read_text())

REQUIRED = [*_SETTINGS["build-system"]["requires"], *_SETTINGS["project"]["dependencies"]]
OPTIONAL = [each for extra in _SETTINGS["project"]["optional-dependencies"].values() for each in extra]


def versions(requirements, relation):
    """Return the version that follows `relation`, such as ">=", by the name of each package that has one."""
    matches = (re.match(rf"([\w.-]+)(?:\[.*\])?{relation}([\w.]+)", each) for each in requirements)
    return {re.sub("[_.]", "-", match[1].lower()): match[2] for match in matches if match}


def pinned():
    """Return the versions that `make test` runs."""
    return versions((_ROOT / "constraints.txt").read_text().splitlines(), "==")


if __name__ == "__main__":
    for name, version in (pinned() | versions(REQUIRED, ">=")).items():
        print(f"{name}=={version}")
