import numpy as np
import pytest

from tests.support.layers import assert_computes, graph_of
from tests.support.onnx import floats
from ulna import ModelError, UnsupportedError
from ulna.layers.armnn.matrices import adjugate, batch_matmul


def transposed_cofactors(x):
    result = np.empty(x.shape)
    for row, column in np.ndindex(*x.shape[-2:]):
        minor = np.delete(np.delete(np.float64(x), row, -2), column, -1)
        result[..., column, row] = (-1) ** (row + column) * np.linalg.det(minor)
    return result


@pytest.mark.parametrize("size", [1, 2, 3, 12])
def test_an_adjugate_is_the_transposed_cofactors_even_of_a_singular_matrix(target, size):
    x = floats(3, size, size)
    x[0, 0] = x[0, -1]
    assert_computes(target, lambda y: [adjugate(y)], [x], [transposed_cofactors(x)])


def test_either_operand_may_be_transposed_or_adjoint(target):
    a, b = floats(2, 1, 4, 4), floats(3, 4, 4)
    forms = {"plain": np.float64, "transpose": lambda x: x.swapaxes(-1, -2), "adjoint": transposed_cofactors}
    pairs = [("plain", "transpose"), ("transpose", "adjoint"), ("adjoint", "plain")]
    answers = [forms[left](a) @ forms[right](b) for left, right in pairs]
    assert_computes(target, lambda x, y: [batch_matmul(x, y, *pair) for pair in pairs], [a, b], answers)


@pytest.mark.parametrize(
    ("shape", "form", "error", "message"),
    [
        ((3, 4), "adjoint", ModelError, "no adjugate"),
        ((13, 13), "adjoint", UnsupportedError, "from 1 to 12"),
        ((3, 3), "inverse", ModelError, "plain, transpose or adjoint"),
        ((3,), "plain", ModelError, "no matrices"),
    ],
)
def test_nonsense_is_refused(shape, form, error, message):
    with pytest.raises(error, match=message):
        graph_of(lambda x: [batch_matmul(x, x, form)], floats(*shape))
