"""What Ulna tells the logger `ulna`."""

import logging

import pytest

from ulna import log


@pytest.fixture(autouse=True)
def everything_is_logged(caplog):
    caplog.set_level(logging.DEBUG, "ulna")


def test_a_phase_logs_its_start_and_its_time(caplog):
    with log.phase("reading 100%s"):
        (start,) = caplog.records
    _, end = caplog.records
    assert (start.levelname, start.message, start.seconds) == ("DEBUG", "reading 100%s", None)
    assert (end.levelname, end.message) == ("INFO", f"reading 100%s took {end.seconds:.3f} s")
    assert start.pathname == end.pathname == __file__


def test_a_phase_that_fails_ends_too(caplog):
    with pytest.raises(KeyError), log.phase("reading"):
        raise KeyError
    assert caplog.messages[-1].startswith("reading stopped after ")
