"""One GPU has the same limits under each of its drivers, and sizes are comparable between makers."""

import pytest

from tests.support.gpu_devices import LIMITS

EXPECTED = {  # compute units, local memory, register budget, fma
    "Iris Xe": (6, True, 128, True),
    "Iris Xe on Mesa": (6, True, 128, False),
    "Arc A770": (32, True, 128, True),
    "Radeon VII": (30, True, 128, True),
    "RX 6800 XT": (36, True, 128, True),
    "RX 6800 XT on Mesa": (36, True, 128, False),
    "GT 1030": (3, True, None, True),
    "Mali-G610": (2, False, None, True),
    "Mali-G610 on Mesa": (2, False, None, False),
    "PoCL": (64, False, None, True),
    "llvmpipe": (8, False, None, False),
}


@pytest.mark.parametrize("name", LIMITS)
def test_limits_follow_from_the_hardware(name):
    limits = LIMITS[name]
    assert (limits.compute_units, limits.has_local_memory, limits.register_budget, limits.has_fma) == EXPECTED[name]
