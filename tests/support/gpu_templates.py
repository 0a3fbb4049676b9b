"""Tiny models that between them reach every variant of GpuAcc's templates. Run it to check them all on one device."""

import dataclasses

import numpy as np

import ulna
from tests.support.onnx import Constant, Net, assert_close, feeds_for, floats, one_node
from tests.support.targets import model_on
from ulna.backends.gpu_acc import GpuAcc, open_device
from ulna.importers.model_file import ModelFile

DEVICES = {
    "one work-item for each sum": {"compute_units": 0, "has_local_memory": False},
    "sums split among lanes": {"compute_units": 132, "has_local_memory": True},
}


def plain(op, *operands, **attributes):
    return one_node(op, *operands, **attributes), feeds_for(*operands)


def quantized(op, shape, weights_shape, dtype=np.int8, *, is_constant=True, **attributes):
    random, limits, net = np.random.default_rng(0), np.iinfo(dtype), Net()
    feeds = {
        name: random.integers(limits.min, limits.max, size, dtype, endpoint=True)
        for name, size in (("x", shape), ("w", weights_shape))
    }
    weights = feeds.pop("w") if is_constant else net.input("w", weights_shape, dtype)
    x = net.DequantizeLinear(net.input("x", shape, dtype), 0.1, dtype(11))
    y = net.node(op, x, net.DequantizeLinear(weights, 0.01, dtype(0 if dtype is np.int8 else 113)), **attributes)
    return net.build(y=net.QuantizeLinear(y, 1.5, dtype(limits.min + 120))), feeds


PADDED = {"pads": [1, 2, 1, 0], "strides": [1, 2]}
CASES = {
    "map of vectors": plain("Add", floats(3, 8), floats(8)),
    "map of a ragged row": plain("Floor", floats(67), dynamic=True),
    "transpose": plain("Transpose", floats(4, 3, 5), perm=[2, 1, 0]),
    "pad": plain("Pad", floats(3, 4), Constant([1, 0, 2, 4])),
    "reversed slice": plain("Slice", floats(3, 8), *map(Constant, ([-1], [-9], [1], [-1]))),
    "gather of rows": plain("Gather", floats(5, 8), np.array([4, -5, 2])),
    "gather of elements": plain("GatherND", floats(5, 3), np.array([[4, -1], [0, 0], [1, 2], [-5, 0]])),
    "pool": plain("MaxPool", floats(1, 4, 4, 5), kernel_shape=[3, 3], **PADDED),
    "sum along rows": plain("ReduceSum", floats(3, 70), Constant([1])),
    "sum down columns": plain("ReduceSum", floats(35, 12), Constant([0]), dynamic=True),
    "sum in two launches": plain("ReduceSum", floats(3008, 2), Constant([0])),
    "arg-max": plain("ArgMax", floats(2, 37), axis=1),
    "softmax": plain("Softmax", floats(3, 37), dynamic=True),
    "norm": plain("LayerNormalization", floats(3, 140), Constant(floats(140))),
    "norm of an even row": plain("LayerNormalization", floats(5, 96), Constant(floats(96))),
    "softmax of short rows": plain("Softmax", floats(5, 24)),
    "softmax of a long row": plain("Softmax", floats(2, 560)),
    "softmax of a long dynamic row": plain("Softmax", floats(2, 150), dynamic=True),
    "sum of vectors over two axes": plain("ReduceSum", floats(3, 2, 12), Constant([0, 2])),
    "sum of a few vectors": plain("ReduceSum", floats(3, 8), Constant([1])),
    "channels of a picture": plain("Transpose", floats(2, 3, 2, 4), perm=[0, 2, 3, 1]),
    "channels of a picture of bytes": plain("Transpose", np.arange(16, dtype=np.uint8).reshape(2, 8), perm=[1, 0]),
    "gather of rows of bytes": plain("Gather", np.arange(-80, 80, dtype=np.int8).reshape(5, 32), np.array([4, -5])),
    "map of shorts": plain("Neg", np.arange(-12, 12, dtype=np.int16)),
    "pool of bytes": plain("MaxPool", np.arange(96, dtype=np.uint8).reshape(1, 16, 2, 3), kernel_shape=[2, 2]),
    "running total": plain("CumSum", floats(3, 5, 2), Constant(1), reverse=1, exclusive=1),
    "scatter": plain("ScatterND", floats(4, 3), np.array([[1], [-3], [2]]), floats(3, 3), reduction="add"),
    "product with weights": plain("Gemm", floats(5, 32), Constant(floats(32, 70)), Constant(floats(70))),
    "product of inputs": plain("MatMul", floats(2, 3, 9), floats(2, 9, 5), dynamic=True),
    "product of aligned inputs": plain("MatMul", floats(4, 16), floats(16, 8)),
    "first convolution": plain("Conv", floats(1, 3, 4, 5), Constant(floats(5, 3, 3, 3)), **PADDED),
    "grouped convolution": plain("Conv", floats(1, 32, 2, 3), Constant(floats(6, 16, 2, 3)), group=2, **PADDED),
    "depthwise": plain("Conv", floats(1, 8, 3, 5), Constant(floats(8, 1, 3, 3)), group=8, **PADDED),
    "depthwise of ragged channels": plain("Conv", floats(2, 3, 3, 5), Constant(floats(3, 1, 2, 3)), group=3, **PADDED),
    "int8 product": quantized("MatMul", (5, 64), (64, 7)),
    "int8 product of inputs": quantized("MatMul", (3, 16), (16, 5), is_constant=False),
    "int8 convolution of ragged channels": quantized("Conv", (1, 5, 3, 4), (4, 5, 3, 3), **PADDED),
    "uint8 convolution": quantized("Conv", (1, 20, 3, 4), (5, 20, 2, 3), np.uint8, **PADDED),
    "uint8 convolution of ragged channels": quantized("Conv", (1, 3, 3, 4), (4, 3, 3, 3), np.uint8, **PADDED),
    "uint8 depthwise": quantized("Conv", (1, 4, 3, 5), (4, 1, 3, 3), np.uint8, group=4, **PADDED),
}


def gpu_with(precision="float32", threads=2, **limits):
    """GpuAcc on the test device, which claims these limits in place of its own."""
    device = open_device(None)
    device = dataclasses.replace(device, limits=dataclasses.replace(device.limits, **limits))
    return GpuAcc(device, precision=precision, threads=threads)


def load_on(content, *backends, is_stored=False):
    return model_on(ModelFile(content).read(), backends, is_stored=is_stored)


def check(name, **limits):
    content, feeds = CASES[name]
    found, expected = (
        load_on(content, gpu_with(**limits)).run(feeds),
        ulna.load(content, backends=["CpuRef"]).run(feeds),
    )
    for output in expected:
        assert_close(found[output], expected[output])


if __name__ == "__main__":
    for device in DEVICES.values():
        for case in CASES:
            check(case, **device)
    print(open_device(None).name, open_device(None).limits.group_size)
