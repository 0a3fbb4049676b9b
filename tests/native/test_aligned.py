import numpy as np
import pytest

from ulna.native.aligned import aligned_zeros, is_whole_allocation

VIEWS = {
    "itself": (lambda content: content, True),
    "another type and shape": (lambda content: content.view(np.float32).reshape(16, 16), True),
    "by way of a memoryview": (lambda content: np.frombuffer(content.data.toreadonly(), np.int16), True),
    "a part": (lambda content: content[:512], False),
    "transposed": (lambda content: content.reshape(32, 32).T, False),
    "a copy": (np.copy, False),
    "of bytes": (lambda content: np.frombuffer(bytes(content), np.uint8), False),
}


@pytest.mark.parametrize(("view", "is_whole"), VIEWS.values(), ids=VIEWS)
def test_only_a_whole_allocation_in_order_is_recognised(view, is_whole):
    assert is_whole_allocation(view(aligned_zeros(1024))) == is_whole
