import numpy as np
import pytest

from tests.support.onnx import Constant, Net, assert_agrees, assert_close, floats
from tests.support.onnx_cases import case, cases

X = floats(2, 5, 3, 19)


def statistics(*shape):
    return [floats(*shape, seed=1), floats(*shape, seed=2), floats(*shape, seed=3), floats(*shape, seed=4) ** 2 + 0.1]


@cases(
    {
        "batch norm": case("BatchNormalization", X, *map(Constant, statistics(5)), epsilon=0.1, momentum=0.5),
        "batch norm of rows": case("BatchNormalization", floats(3, 5), *map(Constant, statistics(5)), dynamic=True),
        "batch norm by inputs": case("BatchNormalization", X, *statistics(5), opset=9),
        "batch norm of each position": case("BatchNormalization", X, *statistics(5, 3, 19), spatial=0, opset=7),
        "layer norm": case("LayerNormalization", X, Constant(floats(19)), Constant(floats(19, seed=1))),
        "layer norm with its statistics": case("LayerNormalization", X, floats(3, 19), axis=2, epsilon=0.1, outputs=3),
        "layer norm of dynamic sizes": case("LayerNormalization", X, floats(19), floats(19, seed=1), dynamic=True),
        "layer norm of halves": case("LayerNormalization", (X * 200).astype(np.float16), floats(19, dtype=np.float16)),
        "softmax": case("Softmax", X, dynamic=True),
        "softmax of large numbers": case("Softmax", X * 1000),
        "softmax of a masked row": case("Softmax", np.float32([[0, -np.inf, 1], [-3e38, -3e38, -3e38]])),
        "softmax along one axis": case("Softmax", X, axis=1),
        "softmax of all later axes": case("Softmax", X, opset=11),
        "softmax of the last axis": case("Softmax", X, axis=-1, opset=11),
    }
)
def test_agrees_with_onnxruntime(target, row):
    row.assert_agrees(target)


def test_the_other_normalizations(target):
    net, (scale, bias, mean, variance) = Net(23), statistics(6)
    x = net.input("x", [None, 6, None, 19])
    trained = net.BatchNormalization(x, scale, bias, mean, variance, training_mode=1, momentum=0.7, outputs=3)
    model = net.build(
        **dict(zip(["trained", "running_mean", "running_variance"], trained, strict=True)),
        instance=net.InstanceNormalization(x, scale, bias, epsilon=0.1),
        group=net.GroupNormalization(x, scale, bias, num_groups=2),
        rms=net.RMSNormalization(x, floats(19)),
        l1=net.LpNormalization(x, p=1, axis=1),
        l2=net.LpNormalization(net.Relu(x), axis=0),
        standard=net.MeanVarianceNormalization(x),
        response=net.LRN(x, size=5, alpha=0.5),
        response_by_power=net.LRN(x, size=3, alpha=0.5, beta=0.6, bias=2.0),
    )
    assert_agrees(target, model, {"x": floats(2, 6, 3, 19)}, {"x": floats(1, 6, 1, 19)})


@pytest.mark.parametrize("opset", [11, 13])
def test_the_kin_of_softmax(target, opset):
    net = Net(opset)
    x = net.input("x", [None] * 4)
    model = net.build(log=net.LogSoftmax(x), log_of_rows=net.LogSoftmax(x, axis=2), hard=net.Hardmax(x, axis=2))
    assert_agrees(target, model, {"x": X}, {"x": np.rint(X) * 1000})


def test_what_onnxruntime_lacks(target):
    """A scale for each group, an even window, and a norm whose square is beyond float32."""
    net, x, scale = Net(18), floats(2, 4, 3), floats(2)
    name = net.input("x", x.shape)
    model = net.build(
        group=net.GroupNormalization(name, scale, scale, num_groups=2),
        response=net.LRN(name, size=2, alpha=2.0, beta=0.5),
        norm=net.LpNormalization(net.Mul(name, 1e30)),
    )
    found, groups = target.load(model).run(x), x.reshape(2, 2, 6)
    standard = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    assert_close(found["group"], ((standard + 1) * scale[:, None]).reshape(x.shape))
    assert_close(found["response"], x / np.sqrt(1 + x**2 + np.pad(x[:, 1:], [(0, 0), (0, 1), (0, 0)]) ** 2))
    assert_close(found["norm"], x / np.linalg.norm(x, axis=2, keepdims=True))
