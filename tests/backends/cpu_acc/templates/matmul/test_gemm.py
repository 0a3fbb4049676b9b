import numpy as np
import pytest

from tests.support.cpu import kernels_that_agree
from tests.support.gpu_templates import load_on
from tests.support.onnx import Net, floats, integers
from ulna.backends.cpu_acc import CpuAcc
from ulna.backends.cpu_acc.target.isa import chosen_isa
from ulna.backends.cpu_acc.templates.choices import routines_of
from ulna.compiler.assignment import Assignment
from ulna.compiler.fusion import fuse
from ulna.compiler.fusion.kernels import Buffer
from ulna.compiler.pipeline import optimize
from ulna.importers.model_file import ModelFile


@pytest.mark.parametrize(("depth", "columns"), [(24, 24), (25, 33), (26, 100), (27, 47), (203, 64), (400, 17)])
@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8])
def test_any_number_of_rows_is_left_over(isa, dtype, depth, columns):
    net = Net()
    x = net.input("x", ["rows", depth], dtype)
    if dtype is np.float32:
        y, made = net.MatMul(x, floats(depth, columns)), floats
    else:
        y = net.MatMulInteger(x, integers(dtype, depth, columns), dtype(9), dtype(0 if dtype is np.int8 else 120))
        made = lambda *shape: integers(dtype, *shape)  # noqa: E731
    runs = [{"x": made(rows, depth)} for rows in (*range(1, 10), 131, 0)]
    assert "matmul" in kernels_that_agree(isa, net.build(y=y), *runs)


@pytest.mark.parametrize("largest", [64, 65, 127])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_the_largest_products_do_not_saturate(isa, dtype, largest):
    weights = integers(np.int8, 50, 40) // 2
    weights[:, :2] = largest, -largest
    x = integers(dtype, 13, 50)
    x[0], x[1] = np.iinfo(dtype).max, np.iinfo(dtype).min
    net = Net()
    model = net.build(y=net.MatMulInteger(net.input("x", x.shape, dtype), weights, dtype(9)))
    (y,) = load_on(model, CpuAcc(2, isa)).run(x).values()
    np.testing.assert_array_equal(y, (x.astype(np.int32) - 9) @ weights)


@pytest.mark.parametrize(
    ("op", "dtype", "shape", "weights_shape"),
    [
        ("Conv", np.float32, (1, 0, 8, 8), (32, 0, 3, 3)),
        ("ConvInteger", np.int8, (1, 0, 8, 8), (32, 0, 3, 3)),
        ("ConvInteger", np.uint8, (1, 0, 8, 8), (32, 0, 3, 3)),
        ("MatMulInteger", np.int8, (3, 0), (0, 30)),
        ("MatMulInteger", np.uint8, (3, 0), (0, 30)),
    ],
)
def test_sums_of_no_products_are_zero(isa, op, dtype, shape, weights_shape):
    net = Net()
    model = net.build(y=net.node(op, net.input("x", shape, dtype), np.zeros(weights_shape, dtype)))
    (y,) = load_on(model, CpuAcc(2, isa)).run(np.zeros(shape, dtype)).values()
    assert y.size and not y.any()


def test_constant_weights_settle_a_depth_that_is_a_formula(isa):
    net = Net()
    x = net.Slice(net.input("x", [5, "depth"], np.uint8), [1], [-2], [1])
    model = net.build(y=net.MatMulInteger(x, integers(np.uint8, 50, 48), np.uint8(9), np.uint8(120)))
    assert "[5, 50] x 48" in kernels_that_agree(isa, model, {"x": integers(np.uint8, 5, 53)})


def test_products_with_the_same_weights_share_one_packed_copy():
    net = Net()
    weights, y = net.constant(floats(32, 32)), net.input("x", [4, 32])
    for _ in range(5):
        y = net.Tanh(net.MatMul(y, weights))
    backend = CpuAcc(1)
    ((_, part),) = Assignment(optimize(ModelFile(net.build(y=y)).read()), [backend]).partitions()
    routines = list(routines_of(fuse(part.inputs, part.nodes, part.outputs), chosen_isa()))
    buffers = {each for routine in routines for each in routine.code.arguments if isinstance(each, Buffer)}
    assert (len(routines), sum(each.array is not None for each in buffers)) == (5, 1)


def test_a_quotient_that_is_then_rounded_down_is_exact(isa):
    net = Net()
    sums = net.MatMul(net.input("x", [200, 1]), np.ones((1, 16), np.float32))
    model = net.build(y=net.Floor(net.Div(net.Mul(sums, net.Min(sums, 1.0)), 41.0)))
    assert "matmul" in kernels_that_agree(isa, model, {"x": np.arange(200, dtype=np.float32)[:, None] * 41})
