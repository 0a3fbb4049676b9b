import numpy as np

from tests.support.onnx import Constant, Net, assert_agrees, assert_close, feeds_for, floats, one_node
from tests.support.onnx_cases import case, cases


@cases(
    {
        "weights": case("MatMul", floats(7, 33), Constant(floats(33, 67))),
        "one row": case("MatMul", floats(1, 130), Constant(floats(130, 19))),
        "a batch and weights": case("MatMul", floats(2, 3, 5, 9), Constant(floats(9, 17))),
        "a batch of weights": case("MatMul", floats(3, 5, 9), Constant(floats(2, 1, 9, 17))),
        "weights on the left": case("MatMul", Constant(floats(5, 9)), floats(2, 9, 17)),
        "two inputs": case("MatMul", floats(2, 3, 13, 9), floats(2, 3, 9, 35)),
        "two dynamic inputs": case("MatMul", floats(2, 13, 9), floats(2, 9, 35), dynamic=True),
        "both batches stretched": case("MatMul", floats(2, 1, 4, 5), floats(3, 5, 6)),
        "a dynamic batch stretched": case("MatMul", floats(1, 4, 5), floats(3, 5, 6), dynamic=True),
        "vector by batch": case("MatMul", floats(5), floats(2, 5, 3)),
        "batch by vector": case("MatMul", floats(2, 3, 5), floats(5)),
        "dot product": case("MatMul", floats(37), floats(37)),
        "nothing to sum": case("MatMul", floats(2, 0), floats(0, 3)),
        "doubles": case("MatMul", floats(3, 5, dtype=np.float64), floats(5, 4, dtype=np.float64)),
        "halves": case("MatMul", floats(3, 5, dtype=np.float16), Constant(floats(5, 4, dtype=np.float16))),
        "integers": case("MatMul", np.arange(6).reshape(2, 3) << 33, np.arange(12).reshape(3, 4)),
        "einsum": case("Einsum", floats(2, 3, 5), Constant(floats(4, 5)), equation="...i, oi -> ...o"),
        "gemm": case("Gemm", floats(3, 20), Constant(floats(11, 20)), Constant(floats(11)), transB=1, opset=7),
        "gemm without bias": case("Gemm", floats(3, 5), floats(5, 4), alpha=0.5, beta=2.0),
        "gemm with all": case(
            "Gemm", floats(5, 3), floats(4, 5), floats(3, 1), transA=1, transB=1, alpha=2.0, beta=3.0
        ),
        "gemm ignores an unweighted bias": case("Gemm", floats(3, 5), floats(5, 1), np.float32([np.nan]), beta=0.0),
    }
)
def test_agrees_with_onnxruntime(target, row):
    row.assert_agrees(target)


def test_gemm_takes_a_batch_since_opset_29(target):
    a, b, c = floats(2, 5, 3), floats(5, 4), floats(4)
    found = target.load(one_node("Gemm", a, b, c, transA=1, opset=29)).run(feeds_for(a, b, c))["y0"]
    assert_close(found, a.swapaxes(1, 2) @ b + c)


def test_attention_runs_at_any_batch_and_length(target):
    net = Net()
    x = net.input("x", ["batch", "length", 10])
    query, key = (net.MatMul(x, floats(10, 6, seed=seed) / 3) for seed in (1, 2))
    scores = net.Add(net.MatMul(query, net.Transpose(key, perm=[0, 2, 1])), net.input("mask", ["batch", 1, "length"]))
    runs = ({"x": floats(b, n, 10), "mask": floats(b, 1, n)} for b, n in [(1, 1), (2, 17), (1, 70), (3, 5), (2, 17)])
    assert_agrees(target, net.build(y=net.MatMul(net.Softmax(scores), x)), *runs)
