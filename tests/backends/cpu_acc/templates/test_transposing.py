import numpy as np
import pytest

from tests.support.cpu import kernels_that_agree
from tests.support.gpu_templates import load_on
from tests.support.onnx import Net, assert_same_bits, floats, integers, one_node
from ulna.backends.cpu_acc import CpuAcc


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64, np.complex128])
def test_a_transpose_of_any_size_copies_bits(isa, dtype):
    def array(*shape):
        return integers(np.uint8, *shape[:-1], shape[-1] * np.dtype(dtype).itemsize).view(dtype)

    model = load_on(one_node("Transpose", array(1, 1, 1), dynamic=True, perm=[0, 2, 1]), CpuAcc(3, isa))
    for shape in [(1, 16, 16), (2, 15, 40), (2, 40, 15), (1, 0, 20), (3, 17, 33), (1, 531, 70)]:
        x = array(*shape)
        assert_same_bits(model.run(x)["y0"], x.transpose(0, 2, 1).copy())


@pytest.mark.parametrize(
    ("shape", "order"), [((5, 7), (1, 0)), ((9, 260), (1, 0)), ((257, 6), (1, 0)), ((19, 3, 2, 21), (3, 2, 1, 0))]
)
def test_a_short_axis_gets_a_smaller_tile(isa, shape, order):
    x = floats(*shape)
    model = load_on(one_node("Transpose", x, perm=order), CpuAcc(3, isa))
    assert_same_bits(model.run(x)["y0"], x.transpose(order).copy())


def test_transposed_operands_of_two_types_meet_plain_ones_inside_a_concatenation(isa):
    net = Net()
    a, b, c = net.input("a", [37, 21]), net.input("b", [37, 21], np.int8), net.input("c", [21, 37])
    total = net.Add(net.Mul(net.Transpose(a), net.Cast(net.Transpose(b), to=1)), net.Sub(c, floats(21, 1)))
    model = net.build(y=net.Concat(c, net.Tanh(total), axis=1))
    assert kernels_that_agree(isa, model, {"a": floats(37, 21), "b": integers(np.int8, 37, 21), "c": floats(21, 37)})
