"""A call that makes no sense says so, names its layer, and changes nothing."""

import inspect
import pickle

import numpy as np
import pytest

import ulna
from tests.network.harness import load
from tests.network.test_layers import ALL
from tests.support.sampling import IS_FULL
from ulna import ModelError, Network, Quantization, UnsupportedError

HALF = Quantization(0.5)
KERNEL = np.ones((2, 3, 3, 3))
GATES = np.ones((4, 2, 3)), np.ones((4, 2, 2)), np.ones((4, 2))
STATES = np.ones((1, 2)), np.ones((1, 2))
DETECTOR = {"num_classes": 2, "max_detections": 1, "score_threshold": 0, "iou_threshold": 0.5, "scales": [1] * 4}


class Scene:
    def __init__(self):
        self.net = net = Network()
        self.x, self.row = net.input("x", ["batch", 4, 4, 3]), net.input("row", [1, 3])
        self.whole, self.q = net.input("whole", [3], "int32"), net.input("q", [1, 4, 4, 3], "int8", quantization=HALF)
        self.foreign = Network().input("x", [1])
        net.output("y", self.x)


MISTAKES = {
    # Python's types
    "must be a Tensor or an array of real numbers, not 'x'": lambda s: s.net.floor("x"),
    "array of real numbers, not None": lambda s: s.net.add(s.x, None),
    r"array of real numbers, not \[\[1\], \[1, 2\]\]": lambda s: s.net.constant([[1], [1, 2]]),
    "array of real numbers, not 1j": lambda s: s.net.add(s.x, 1j),
    "tensor must be a Tensor": lambda s: s.net.output("z", np.ones(1)),
    "axis must be a 32-bit integer, not 1.0": lambda s: s.net.softmax(s.x, axis=1.0),
    "axis must be a 32-bit integer, not True": lambda s: s.net.softmax(s.x, axis=True),
    "beta must be a number that float32 can hold, not nan": lambda s: s.net.softmax(s.x, beta=np.nan),
    "keep_dims must be True or False, not 1": lambda s: s.net.mean(s.x, keep_dims=1),
    r"parts must be a list \(each a Tensor": lambda s: s.net.concat(s.x),
    r"padding must be a list \(each a list of 2": lambda s: s.net.pad(s.whole, [1, 1]),
    "subscript must be a subscript": lambda s: s.net.strided_slice(s.x, [0, 1]),
    "dtype must be a NumPy type": lambda s: s.net.cast(s.x, "real"),
    "name must be a name": lambda s: s.net.floor(s.x, name=""),
    "must be a ulna.Quantization": lambda s: s.net.floor(s.q, quantization=0.5),
    "unexpected keyword argument 'stride'": lambda s: s.net.convolution_2d(s.x, KERNEL, stride=2),
    "missing a required argument: 'b'": lambda s: s.net.add(s.x),
    # Names
    "b has the tensor 'x' of another network": lambda s: s.net.add(s.x, s.foreign),
    "parts has the tensor 'x' of another network": lambda s: s.net.stack([s.foreign]),
    "the name 'x' is taken": lambda s: s.net.input("x", [1]),
    "floor 'row': the name 'row' is taken": lambda s: s.net.floor(s.x, name="row"),
    "split 'y': the name 'y' is taken": lambda s: s.net.split(s.x, 2, 1, name="y"),
    "output 'y': the name 'y' is taken": lambda s: s.net.output("y", s.row),
    "output 'q': the name 'q' is taken": lambda s: s.net.output("q", s.row),
    # Options
    "function must be one of 'abs', .*, not 'swish'": lambda s: s.net.activation(s.x, "swish"),
    "layout must be one of 'NHWC', 'NCHW', not 'NDHWC'": lambda s: s.net.pooling_2d(s.x, "max", 2, layout="NDHWC"),
    "relu takes no parameter a": lambda s: s.net.activation(s.x, "relu", a=6),
    "strides must be one number or 2": lambda s: s.net.convolution_2d(s.x, KERNEL, strides=[1, 1, 1, 1]),
    "must be positive": lambda s: s.net.convolution_2d(s.x, KERNEL, strides=0),
    "cannot be rounded up": lambda s: s.net.pooling_2d(s.x, "max", 3, padding="same", round_up=True),
    "cannot both be set": lambda s: s.net.resize(s.x, [2, 2], "nearest", align_corners=True, half_pixel_centers=True),
    "a value is for the mode constant": lambda s: s.net.pad(s.whole, [(1, 1)], mode="reflect", value=1),
    "padding cannot be negative": lambda s: s.net.pad(s.whole, [(-1, 1)]),
    "axes cannot be empty": lambda s: s.net.mean(s.x, []),
    "either into or shape": lambda s: s.net.scatter_nd([[0]], [1]),
    "only one ellipsis": lambda s: s.net.strided_slice(s.x, (..., 0, ...)),
    "must list 3 operands, not 4": lambda s: s.net.lstm(s.row, *STATES, *GATES, peephole_weights=GATES[2]),
    "has a clip, but no weights": lambda s: s.net.lstm(s.row, *STATES, *GATES, projection_clip=1),
    # Shapes
    "a size cannot be negative": lambda s: s.net.input("z", [-1, 3]),
    "add 'add_5': sizes .* do not broadcast": lambda s: s.net.add(s.x, [1, 2]),
    "has 3 channels, but the weights are for 2": lambda s: s.net.convolution_2d(s.x, KERNEL[..., :2]),
    "the weights must have 4 axes": lambda s: s.net.convolution_2d(s.x, KERNEL[0]),
    "a bias of 3 elements does not suit 2": lambda s: s.net.convolution_2d(s.x, KERNEL, [1, 2, 3]),
    r"must be \[1, height, width, outputs\]": lambda s: s.net.depthwise_convolution_2d(s.x, KERNEL),
    "the layout NHWC does not suit": lambda s: s.net.convolution_2d(s.row, KERNEL),
    "x has 48 inputs, but the weights are for 3": lambda s: s.net.fully_connected(s.x, np.ones((3, 2))),
    "axis 4 is out of range": lambda s: s.net.softmax(s.x, axis=4),
    "3 elements cannot take a shape that holds 4": lambda s: s.net.reshape(s.row, [2, 2]),
    "3 equal parts leave 1 elements over": lambda s: s.net.split(s.x, 3, 1),
    "a slice ends at 5 on an axis of size 4": lambda s: s.net.slice(s.x, [1, 2, 0, 0], [1, 3, 1, 1]),
    "at least one operand": lambda s: s.net.concat([]),
    "axis 0 of the output state": lambda s: s.net.lstm(s.row, STATES[0].T, STATES[1], *GATES),
    "must have 3 axes": lambda s: s.net.detection_post_process(s.row, s.row, s.row, **DETECTOR),
    # Types and quantization
    "not float32 and int32": lambda s: s.net.add(s.row, s.whole),
    "float64 is given where int32 is needed": lambda s: s.net.multiply(s.whole, 0.5),
    "int8 cannot hold a constant's values": lambda s: s.net.constant([300], "int8"),
    "a logical and takes bool, not int32": lambda s: s.net.logical_binary(s.whole, s.whole, "and"),
    "indices must be integers": lambda s: s.net.gather(s.x, [0.0]),
    "must be int32 or int64": lambda s: s.net.arg_min_max(s.x, "max", dtype="int8"),
    "the result needs a quantization": lambda s: s.net.add(s.q, s.q),
    "is for a layer on quantized tensors": lambda s: s.net.floor(s.x, quantization=HALF),
    "say what it stands for": lambda s: s.net.convolution_2d(s.q, KERNEL.astype(np.int8), quantization=HALF),
    "not quantized": lambda s: s.net.dequantize(s.whole),
    "is for 8- and 16-bit integers, not float32": lambda s: s.net.input("z", [1], quantization=HALF),
    "scale must be positive and finite": lambda s: s.net.quantize(s.x, "int8", Quantization(0)),
    "zero point lies outside": lambda s: s.net.input("z", [1], "uint8", quantization=Quantization(1, -1)),
    "2 scales do not suit an axis of size 3": lambda s: s.net.quantize(s.x, "int8", Quantization((1, 2), 0, 3)),
    "x must be quantized": lambda s: s.net.q_lstm(s.row, *STATES, *GATES),
}

LIMITS = {
    "only floats are supported, not int32": lambda s: s.net.softmax(s.whole),
    "tensors of type complex64": lambda s: s.net.input("z", [1], "complex64"),
    "a mean of bool": lambda s: s.net.mean([True]),
    "may have 32 axes, not 70": lambda s: s.net.fill([1] * 70, 0),
    "has 33 axes, and the limit is 32": lambda s: s.net.strided_slice(s.whole, (None,) * 32),
    "must have a constant shape": lambda s: s.net.convolution_2d(s.x, s.x),
}


@pytest.mark.parametrize("message", MISTAKES | LIMITS)
def test_a_bad_call_is_refused_and_leaves_no_trace(message):
    scene = Scene()
    before = pickle.dumps(scene.net), dict(scene.net._values), set(scene.net._names)
    with pytest.raises(ModelError if message in MISTAKES else UnsupportedError, match=message) as caught:
        (MISTAKES | LIMITS)[message](scene)
    assert hasattr(Network, str(caught.value).split()[0].rstrip(":"))
    assert (pickle.dumps(scene.net), scene.net._values, scene.net._names) == before


def test_what_a_failed_call_assumed_is_forgotten():
    net = Network()
    x = net.input("x", [None, 2])
    with pytest.raises(ModelError, match="do not broadcast"):
        net.add(x, np.ones((5, 3)), name="sum")  # it has taken the batch to be 5 by then
    net.output("y", net.add(x, 1, name="sum"))
    model = load(net)
    assert model.run(np.zeros((3, 2)))["y"].tolist() == [[1, 1]] * 3
    assert [layer.name for layer in model.placement] == ["sum"]


def test_a_run_names_the_layer_that_its_sizes_do_not_suit():
    net = Network()
    net.output("y", net.split(net.input("x", [None]), 2, name="halves")[0])
    with pytest.raises(ulna.InputError, match="split 'halves': 2 equal parts leave 1"):
        load(net).run(np.zeros(3))


ODD = [None, "same", 0, -1, 2**70, 1.5, [], [0], [-1, 0], [[0, 0]], [[]], object(), np.ones(0), np.ones((1, 1)), HALF]


@pytest.mark.parametrize("name", list(ALL)[:: 1 if IS_FULL else 8])
def test_no_argument_raises_anything_but_an_error_of_ulna_s(name):
    net, case = Network(), ALL[name]
    case.build(net, *(net.input(f"x{i}", x.shape, x.dtype) for i, x in enumerate(case.arrays)))
    call = net._calls[-1]
    method, refused = getattr(net, call.method), 0
    arguments = net._restored(call.arguments) | {"name": None}
    for key in inspect.signature(method).parameters:
        for value in ODD:
            try:
                method(**arguments | {key: value})
            except ulna.Error:
                refused += 1
    assert refused
