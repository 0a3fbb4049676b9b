"""Long folds with few results, which CpuAcc takes in two stages."""

import numpy as np
import pytest

from tests.support.cpu import kernels_that_agree
from tests.support.gpu_templates import load_on
from tests.support.onnx import Net, floats, integers
from ulna.backends.cpu_acc import CpuAcc
from ulna.backends.cpu_acc.target.isa import chosen_isa


def reduced(op, shape, axes, dtype=np.float32):
    net = Net()
    return net.build(y=net.node(op, net.input("x", shape, dtype), axes))


@pytest.mark.parametrize("op", ["ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"])
@pytest.mark.parametrize(
    ("shape", "axes", "kernels"),
    [
        ((1, 56, 56, 40), [1, 2], 2),
        ((128, 768), [0, 1], 2),
        ((16, 3, 5000), [0, 2], 1),
        ((3 * 2**15 + 17,), [0], 1),
        ((1, 14, 14, 40), [1, 2], 1),
        ((64, 4096), [1], 1),
    ],
    ids=["a global pool", "everything", "few terms each", "no small factor", "small", "many rows"],
)
def test_which_folds_are_split(op, shape, axes, kernels):
    names = kernels_that_agree(chosen_isa(), reduced(op, shape, axes), {"x": floats(*shape) + 1})
    assert names.count("reduce") == kernels


def test_a_dynamic_fold_is_split_where_a_factor_is_known():
    runs = [{"x": integers(np.int32, rows, 1536)} for rows in (100, 1, 0)]
    assert (
        kernels_that_agree(chosen_isa(), reduced("ReduceSum", ["rows", 1536], [0, 1], np.int32), *runs).count("reduce")
        == 2
    )


def test_a_softmax_of_one_row_stays_whole():
    net = Net()
    content = net.build(y=net.Softmax(net.input("x", [1, 512])))
    assert " | " not in kernels_that_agree(chosen_isa(), content, {"x": floats(1, 512)})


def test_the_sum_does_not_depend_on_the_threads():
    content, x = reduced("ReduceSum", (1, 56, 56, 40), [1, 2]), floats(1, 56, 56, 40)
    assert len({load_on(content, CpuAcc(threads)).run(x)["y"].tobytes() for threads in (1, 2, 7)}) == 1
