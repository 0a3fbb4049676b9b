import gc

import pytest

import ulna
from ulna.native.heap import fewer_collections


@pytest.fixture(autouse=True)
def thresholds():
    before = gc.get_threshold()
    gc.set_threshold(700, *before[1:])
    yield gc.get_threshold()
    gc.set_threshold(*before)


def test_the_collector_runs_seldom_only_inside_the_block(thresholds):
    with fewer_collections():
        with fewer_collections():
            pass
        assert gc.get_threshold()[0] > 10 * thresholds[0]
    assert gc.get_threshold() == thresholds


def test_blocks_that_overlap_leave_the_collector_as_it_was(thresholds):
    first, second = fewer_collections(), fewer_collections()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert gc.get_threshold() == thresholds


def test_a_failed_load_leaves_the_collector_as_it_was(thresholds):
    with pytest.raises(ulna.ModelError):
        ulna.load(b"no model")
    assert gc.get_threshold() == thresholds


@pytest.mark.parametrize("own", [0, 10**6])
def test_a_program_that_collects_less_is_left_alone(own):
    gc.set_threshold(own)
    with fewer_collections():
        assert gc.get_threshold()[0] == own


def test_a_threshold_that_is_set_meanwhile_stays():
    with fewer_collections():
        gc.set_threshold(123)
    assert gc.get_threshold()[0] == 123
