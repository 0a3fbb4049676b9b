import numpy as np
import pytest

import ulna
from tests.support.onnx import Constant, Net, assert_agrees, assert_close, floats, one_node, run_onnxruntime

X = np.concatenate([floats(3, 37) * 3, np.resize(np.float32([0, -100, 100, 1, -1e-6, 25]), (1, 37))])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_activations_agree_with_onnxruntime(target, dtype):
    net = Net(24)
    x = net.input("x", [None, None], dtype)
    model = net.build(
        **{op: net.node(op, x) for op in ["Elu", "Gelu", "Mish", "Selu", "Shrink", "Softplus", "Softsign", "Swish"]},
        elu=net.Elu(x, alpha=-0.5),
        gelu=net.Gelu(x, approximate="tanh"),
        selu=net.Selu(x, alpha=2.0, gamma=0.5),
        shrink=net.Shrink(x, bias=1.5, lambd=2.0),
        swish=net.Swish(x, alpha=0.5),
        threshold=net.ThresholdedRelu(x),
        prelu=net.PRelu(x, floats(37, dtype=dtype)),
    )
    assert_agrees(target, model, {"x": X.astype(dtype)}, {"x": X[:3].astype(dtype)})


def test_celu_dropout_and_integers(target):
    net = Net()
    x, n = net.input("x", X.shape), net.input("n", [7], np.int32)
    kept, mask = net.Dropout(x, 0.5, False, outputs=2, seed=1)
    model = net.build(celu=net.Celu(x, alpha=2.0), kept=kept, mask=mask, shrink=net.Shrink(n, bias=1.0, lambd=1.5))
    assert_agrees(target, model, {"x": X, "n": np.arange(-3, 4, dtype=np.int32)})


def test_small_results_keep_their_digits_and_gates_multiply(target):
    net, x = Net(29), np.float32([-1e-6, -1e-12, -0.01, -12, -30])
    a, b = net.input("a", x.shape), net.constant(floats(5))
    outputs = {op: net.node(op, a) for op in ["Elu", "Expm1", "Mish", "Softplus"]}
    model = net.build(**outputs, Log1p=net.Log1p(net.Neg(a)), SwiGLU=net.SwiGLU(a, b), GeGLU=net.GeGLU(a, b))
    found, wide = target.load(model).run(x), x.astype(np.float64)
    softplus = np.log1p(np.exp(wide))
    expected = {"Elu": np.expm1(wide), "Expm1": np.expm1(wide), "Log1p": np.log1p(-wide), "Softplus": softplus}
    expected |= {"Mish": wide * np.tanh(softplus), "SwiGLU": wide / (1 + np.exp(-wide)) * floats(5)}
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=2e-6, err_msg=name)
    assert_close(found["GeGLU"], run_onnxruntime(one_node("Gelu", x), {"x0": x})["y0"] * floats(5))


@pytest.mark.parametrize("mode", [Constant(True), np.array(False)], ids=["on", "chosen by a run"])
def test_dropout_is_refused_if_it_may_be_training(mode):
    with pytest.raises(ulna.UnsupportedError, match="training mode"):
        ulna.load(one_node("Dropout", X, Constant(0.5), mode))
