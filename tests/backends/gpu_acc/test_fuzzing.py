import pytest

from tests.support.gpu_fuzzing import FORMS, check
from tests.support.sampling import seeds


@pytest.mark.parametrize("seed", seeds(3, 4 * len(FORMS)))
def test_a_random_graph_is_right_on_a_random_device(gpu, seed):
    check(seed)
