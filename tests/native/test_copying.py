import itertools

import numpy as np
import pytest

from ulna.native.aligned import aligned_zeros
from ulna.native.copying import Copier


@pytest.mark.parametrize("threads", [1, 3])
def test_exactly_the_bytes_asked_for_are_copied_at_any_alignment(threads):
    copy, source = Copier(threads), np.random.default_rng(0).integers(1, 256, 300_000, np.uint8)
    for start, size in itertools.product([0, 1, 16, 63], [0, 1, 47, 64, 129, 2**16, 2**16 + 1, 299_997]):
        block = aligned_zeros(start + size + 128)
        copy(block[start : start + size], source[3 : 3 + size])
        np.testing.assert_array_equal(block, np.pad(source[3 : 3 + size], (start, 128)))
