import os

import pytest

from benchmarks import arm_tools


@pytest.fixture(scope="session")
def tools():
    """CI must have everything, so there a test that lacks the tools fails."""
    if not arm_tools.are_installed():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("qemu and llvm-mca are missing: make aarch64")
    return arm_tools
