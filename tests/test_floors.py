"""Every lowest version in pyproject.toml is one that some suite runs."""

from packaging.version import Version

from tests.support.floors import OPTIONAL, REQUIRED, pinned, versions


def test_each_dependency_has_a_floor_for_make_test_floors():
    assert len(versions(REQUIRED, ">=")) == len(REQUIRED)


def test_the_floor_of_an_extra_is_the_version_that_the_suite_runs():
    floors = {name: Version(version) for name, version in versions(OPTIONAL, ">=").items()}
    assert floors == {name: Version(pinned()[name]) for name in floors}
