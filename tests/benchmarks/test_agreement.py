import numpy as np
import pytest

from benchmarks.agreement import Reference, reference_from

PEER = np.float32([3, 4])


@pytest.mark.parametrize(
    ("found", "plain", "quantized", "agrees"),
    [
        (PEER * 1.00009, PEER, False, True),
        (PEER * 1.00011, PEER, False, False),
        (PEER * 1.019, PEER, True, True),
        (PEER * 1.021, PEER, True, False),
        (PEER * 1.29, PEER * 0.9, False, True),
        (PEER * 1.31, PEER * 0.9, True, False),
        (np.float32([3, np.nan]), PEER, True, False),
        (PEER.astype(np.float64), PEER, False, False),
        (PEER[None], PEER, False, False),
    ],
)
def test_the_limit_is_the_larger_of_the_fixed_one_and_thrice_the_spread(found, plain, quantized, agrees):
    assert (reference_from([PEER], [plain], quantized).disagreements([found]) == []) == agrees


@pytest.mark.parametrize(("off", "agrees"), [(9e-6, True), (2e-5, False)])
def test_tiny_outputs_are_judged_by_their_elements(off, agrees):
    zeros = np.zeros(3, np.float32)
    assert (reference_from([zeros], [zeros], False).disagreements([zeros + off]) == []) == agrees


def test_unsigned_differences_do_not_wrap():
    peer = np.uint8([200, 200])
    assert reference_from([peer], [peer], True).disagreements([peer - 1]) == []


def test_every_output_counts():
    reference = reference_from([PEER, PEER], [PEER, PEER], False)
    assert reference.disagreements([PEER]) == ["there are 1 outputs, but the peer has 2"]
    assert reference.disagreements([PEER, -PEER]) == ["output 1 has a relative error of 2, more than 0.0001"]


@pytest.mark.parametrize(("moved", "agrees"), [([0.04, -0.04, 0.5], True), ([0, 0.06, 0], False)])
def test_keypoints_are_judged_by_y_and_x_alone(moved, agrees):
    pose = np.full((1, 1, 17, 3), 0.5, np.float32)
    reference = Reference([pose], [0], keypoints=np.full((17, 2), 0.5))
    assert (reference.disagreements([pose + np.float32(moved)]) == []) == agrees
