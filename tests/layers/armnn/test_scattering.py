import numpy as np
import pytest

from tests.support.layers import assert_computes, graph_of
from tests.support.onnx import floats
from ulna import ModelError
from ulna.layers.armnn.scattering import scatter

FUNCTIONS = {
    "update": lambda old, new: new,
    "add": np.add,
    "sub": np.subtract,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
}
INDICES = np.int32([[2, 1], [0, 3], [2, 1], [1, 0]])


def scattered(data, updates, function):
    result = data.copy()
    for place, update in zip(map(tuple, INDICES), updates, strict=True):
        result[place] = function(result[place], update)
    return result


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_each_function_applies_its_updates_in_order_to_a_tensor_or_to_zeros(target, dtype):
    data, updates = (floats(3, 4, 5) * 9).astype(dtype), (floats(4, 5) * 9).astype(dtype)
    assert_computes(
        target,
        lambda x, *operands: [scatter(start, *operands, name) for start in (x, x.shape) for name in FUNCTIONS],
        [data, INDICES, updates],
        [scattered(start, updates, each) for start in (data, np.zeros_like(data)) for each in FUNCTIONS.values()],
    )


@pytest.mark.parametrize(
    ("shape", "function", "message"), [((3, 4), "div", "one of update"), ((3, -4), "add", "at least 0")]
)
def test_nonsense_is_refused(shape, function, message):
    with pytest.raises(ModelError, match=message):
        graph_of(lambda *operands: [scatter(shape, *operands, function)], INDICES, floats(4))
