import numpy as np

from tests.support.onnx import Constant, floats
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
