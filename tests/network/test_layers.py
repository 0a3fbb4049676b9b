"""Each method on plain tensors, against NumPy."""

import itertools
import math

import numpy as np
import pytest

from tests.network.harness import Case, assert_computes, cases
from tests.support.onnx import floats
from tests.support.sampling import IS_FULL
from ulna import Quantization

X, Y = floats(2, 3, 4) * 3, floats(3, 4, seed=1)
POSITIVE = np.abs(X) + 0.1
WHOLE, OTHER_WHOLE = np.rint(X).astype(np.int32), np.rint(Y * 2).astype(np.int32)
PICTURE, VOLUME = floats(2, 6, 8, 4), floats(1, 4, 5, 6, 2)


def first(x):
    """With the channels first."""
    return np.moveaxis(x, -1, 1)


def call(method, arrays, answer, *arguments, **options):
    return Case(lambda net, *tensors: getattr(net, method)(*tensors, *arguments, **options), arrays, answer)


def in_both_layouts(method, x, answer, *arguments, **options):
    layout = "NCHW" if x.ndim < 5 else "NCDHW"
    return {
        method: call(method, [x], answer, *arguments, **options),
        f"{method} {layout}": call(method, [first(x)], first(answer), *arguments, layout=layout, **options),
    }


# Elementwise

ACTIVATIONS = {
    "abs": abs(X),
    "bounded_relu": X.clip(0, 6),
    "elu": np.where(X < 0, np.expm1(X), X),
    "gelu": X * (1 + np.vectorize(math.erf)(X / math.sqrt(2))) / 2,
    "hard_swish": X * (X + 3).clip(0, 6) / 6,
    "leaky_relu": np.where(X < 0, X / 100, X),
    "linear": X,
    "relu": X.clip(0),
    "sigmoid": 1 / (1 + np.exp(-X)),
    "soft_relu": np.log1p(np.exp(X)),
    "square": X * X,
    "tanh": np.tanh(X),
}
UNARY = {"abs": np.abs, "ceil": np.ceil, "exp": np.exp, "neg": np.negative, "sin": np.sin}
ON_POSITIVES = {"log": np.log, "sqrt": np.sqrt, "rsqrt": lambda x: x**-0.5}
BINARY = ["add", "subtract", "multiply", "divide", "maximum", "minimum"]
COMPARISONS = ["equal", "not_equal", "less", "less_or_equal", "greater", "greater_or_equal"]

ARITHMETIC = {
    **{name: call("activation", [X], answer, name) for name, answer in ACTIVATIONS.items()},
    "sqrt": call("activation", [POSITIVE], np.sqrt(POSITIVE), "sqrt"),
    "a is the upper bound": call("activation", [X], X.clip(-1, 2), "bounded_relu", a=2, b=-1),
    "scaled tanh": call("activation", [X], 2 * np.tanh(X / 4), "tanh", a=2, b=0.25),
    "a line": call("activation", [X], X + 3, "linear", b=3),
    "prelu": call("prelu", [X, Y], np.where(X < 0, X * Y, X)),
    "floor": call("floor", [X], np.floor(X)),
    **{f"unary {name}": call("elementwise_unary", [X], f(X), name) for name, f in UNARY.items()},
    **{f"unary {name}": call("elementwise_unary", [POSITIVE], f(POSITIVE), name) for name, f in ON_POSITIVES.items()},
    "not": call("elementwise_unary", [X > 0], X <= 0, "logical_not"),
    **{name: call(name, [X, Y], getattr(np, name)(X, Y)) for name in BINARY},
    **{f"binary {name}": call("elementwise_binary", [X, Y], getattr(np, name)(X, Y), name) for name in BINARY},
    "squared difference": call("elementwise_binary", [X, Y], (X - Y) ** 2, "squared_difference"),
    "power": call("elementwise_binary", [POSITIVE, Y], POSITIVE**Y, "power"),
    "integer division": call("divide", [WHOLE], np.trunc(WHOLE / 2).astype(np.int32), 2),
    "a number first": Case(lambda net, x: net.subtract(1, x), [X], 1 - X),
    "doubles become halves": call("add", [X.astype("f2")], X.astype("f2") + Y.astype("f2"), Y.astype("f8")),
    **{
        name: call("comparison", [WHOLE, OTHER_WHOLE], getattr(np, name.replace("_or", ""))(WHOLE, OTHER_WHOLE), name)
        for name in COMPARISONS
    },
    "and": call("logical_binary", [X > 0, Y > 0], (X > 0) & (Y > 0), "and"),
    "or": call("logical_binary", [X > 0, Y > 0], (X > 0) | (Y > 0), "or"),
}

HALF_STEPS = Quantization(0.5, 3)

PORTS = {
    "constant": Case(lambda net, x: net.add(x, net.constant(Y.astype(">f8"), "float32")), [X], X + Y),
    "integers as a constant of floats": Case(lambda net, x: net.constant(WHOLE, "float32"), [X], np.rint(X)),
    "a list as an output": Case(lambda net, x: net.constant([[1, 2]]), [X], np.int32([[1, 2]])),
    "an input as an output": Case(lambda net, x: x, [X], X),
    "fill": Case(lambda net, x: net.fill([2, 3], 7, "int8"), [X], np.full((2, 3), 7, np.int8)),
    "fill to a shape": Case(lambda net, x: net.fill(net.shape(x), 1.5), [X], np.full(X.shape, 1.5)),
    "shape": call("shape", [X], np.int32(X.shape)),
    "rank": call("rank", [X], np.int32(3)),
    "cast": call("cast", [X], X.astype(np.int32), np.int32),
    "to halves": call("cast", [X], X.astype(np.float16), "float16"),
    "from halves": call("cast", [X.astype("f2")], X.astype("f2").astype("f4"), "float32"),
    "through bfloat16": Case(lambda net, x: net.cast(net.cast(x, "bfloat16"), "int32"), [WHOLE], WHOLE),
    "quantize": call("quantize", [X], (np.rint(X * 2) + 3).astype(np.int8), "int8", HALF_STEPS),
    "dequantize": Case(lambda net, x: net.dequantize(net.quantize(x, "int16", HALF_STEPS)), [X], np.rint(X * 2) / 2),
    "fake quantization": call("fake_quantization", [POSITIVE], np.rint(POSITIVE * 10), 0, 25.5),
}


# Windows


def windows(x, size, strides, margins, dilation=1, fill=0):
    """`[batch, output..., channels, window...]`."""
    padded = np.pad(x, [(0, 0), *margins, (0, 0)], constant_values=fill)
    spans = [(taps - 1) * dilation + 1 for taps in size]
    view = np.lib.stride_tricks.sliding_window_view(padded, spans, range(1, x.ndim - 1))
    steps = [1, *strides, 1, *[dilation] * len(size)]
    return view[tuple(slice(None, None, step) for step in steps)]


def scattered(x, weights, stride):
    """The whole of a transposed convolution, with nothing cut off."""
    (batch, height, width, _), (outputs, rows, columns, _) = x.shape, weights.shape
    result = np.zeros((batch, (height - 1) * stride + rows, (width - 1) * stride + columns, outputs))
    for i, j in itertools.product(range(height), range(width)):
        part = np.einsum("nc,ohwc->nhwo", x[:, i, j], weights)
        result[:, i * stride : i * stride + rows, j * stride : j * stride + columns] += part
    return result


def adjugate(x):
    return np.linalg.inv(x.astype(float)) * np.linalg.det(x.astype(float))[..., None, None]


KERNEL, BIAS, MARGINS = floats(5, 3, 2, 4, seed=1), floats(5, seed=2), [(1, 0), (0, 2)]
DEPTHWISE, CUBE, MATRIX = floats(1, 3, 3, 8, seed=1), floats(2, 3, 2, 2, 5, seed=1), floats(12, 5, seed=1)
CONVOLVED = np.einsum("nyxchw,ohwc->nyxo", windows(PICTURE, (3, 2), (2, 1), MARGINS), KERNEL) + BIAS
SCATTERED, SQUARES = scattered(PICTURE, KERNEL, 2) + BIAS, floats(2, 3, 3)

LINEAR = {
    "convolution": call("convolution_2d", [PICTURE], CONVOLVED, KERNEL, BIAS, strides=(2, 1), padding=MARGINS),
    "convolution NCHW": call(
        "convolution_2d",
        [first(PICTURE)],
        first(CONVOLVED),
        first(KERNEL),
        BIAS,
        strides=(2, 1),
        padding=MARGINS,
        layout="NCHW",
    ),
    "dilated groups": call(
        "convolution_2d",
        [PICTURE],
        np.einsum(
            "nyxgchw,gohwc->nyxgo",
            windows(PICTURE, (3, 2), (1, 1), [(2, 2), (1, 1)], 2).reshape(2, 6, 8, 2, 2, 3, 2),
            KERNEL[:4, ..., :2].reshape(2, 2, 3, 2, 2),
        ).reshape(2, 6, 8, 4),
        KERNEL[:4, ..., :2],
        dilations=2,
        groups=2,
        padding="same",
    ),
    **in_both_layouts(
        "depthwise_convolution_2d",
        PICTURE,
        np.einsum("nyxchw,hwc->nyxc", windows(PICTURE, (3, 3), (2, 2), [(0, 1)] * 2), DEPTHWISE[0, ..., :4]),
        DEPTHWISE[..., :4],
        strides=2,
        padding="same",
    ),
    **in_both_layouts(
        "convolution_3d",
        VOLUME,
        np.einsum("nzyxcdhw,dhwco->nzyxo", windows(VOLUME, (2, 3, 2), (1, 2, 3), [(1, 1), *MARGINS]), CUBE) + BIAS,
        CUBE,
        BIAS,
        strides=[1, 2, 3],
        padding=[(1, 1), *MARGINS],
    ),
    "transposed": call(
        "transpose_convolution_2d", [PICTURE], SCATTERED[:, 1:, :-2], KERNEL, BIAS, strides=2, padding=MARGINS
    ),
    "transposed NCHW": call(
        "transpose_convolution_2d", [first(PICTURE)], first(SCATTERED), first(KERNEL), BIAS, strides=2, layout="NCHW"
    ),
    "transposed same": call(
        "transpose_convolution_2d", [PICTURE], SCATTERED[:, :12], KERNEL, BIAS, strides=2, padding="same"
    ),
    "transposed to a size": call(
        "transpose_convolution_2d",
        [PICTURE],
        SCATTERED[:, 1:12, :15],
        KERNEL,
        BIAS,
        strides=2,
        padding="same",
        output_size=(11, 15),
    ),
    "fully connected": call("fully_connected", [X], X.reshape(2, 12) @ MATRIX + BIAS, MATRIX, BIAS),
    "weights as an input": call("fully_connected", [X, MATRIX.T], X.reshape(2, 12) @ MATRIX, transpose_weights=True),
    "batch matmul": call("batch_matmul", [X, Y], X @ Y.T, form_of_b="transpose"),
    "matrices before channels": call(
        "batch_matmul",
        [PICTURE, PICTURE],
        np.einsum("nkic,nkjc->nijc", PICTURE, PICTURE),
        form_of_a="transpose",
        layout="NHWC",
    ),
}

WITH_CONSTANT_SIZES = {
    "adjoint": call("batch_matmul", [SQUARES, X], adjugate(SQUARES) @ X, form_of_a="adjoint"),
    "depth multiplier": call(
        "depthwise_convolution_2d",
        [PICTURE],
        np.einsum("nyxchw,hwc->nyxc", windows(PICTURE.repeat(2, -1), (3, 3), (1, 1), [(0, 0)] * 2), DEPTHWISE[0]),
        DEPTHWISE,
    ),
    "concat views": Case(
        lambda net, x, y: net.concat_views([x, y, y], [(0, 4), (0, 0), (3, 0)]),
        [MATRIX[:6], Y],
        np.hstack([np.vstack([Y, Y]), MATRIX[:6]]),
    ),
}

SAME, LAST_TWO = ((3, 3), (2, 2), [(0, 1)] * 2), (-2, -1)
DEEP = PICTURE.reshape(2, 3, 2, 4, 2, 4).transpose(0, 1, 3, 2, 4, 5).reshape(2, 3, 4, 16)
BATCHES = np.concatenate(
    [np.pad(PICTURE, [(0, 0), (1, 1), (0, 1), (0, 0)])[:, i::2, j::3] for i, j in np.ndindex(2, 3)]
)


def interpolated(x, axis, places):
    return np.apply_along_axis(lambda row: np.interp(places, np.arange(len(row)), row), axis, x)


PICTURES = {
    **in_both_layouts("pooling_2d", PICTURE, windows(PICTURE, (2, 2), (2, 2), [(0, 0)] * 2).max(LAST_TWO), "max", 2),
    "padding is left out": call(
        "pooling_2d",
        [PICTURE],
        np.nanmean(windows(PICTURE, *SAME, fill=np.nan), LAST_TWO),
        "average",
        3,
        strides=2,
        padding="same",
    ),
    **{
        f"padding {padding} counts": call(
            "pooling_2d",
            [PICTURE],
            np.sqrt(np.mean(windows(PICTURE, *SAME) ** 2, LAST_TWO)),
            "l2",
            3,
            strides=2,
            padding=padding,
            counts_padding=True,
        )
        for padding in ("same", SAME[2])
    },
    "rounding up": call(
        "pooling_2d", [PICTURE], windows(PICTURE, *SAME, fill=-np.inf).max(LAST_TWO), "max", 3, strides=2, round_up=True
    ),
    **in_both_layouts(
        "pooling_3d",
        VOLUME,
        windows(VOLUME, (2, 2, 3), (2, 2, 3), [(0, 0)] * 3).mean((-3, -2, -1)),
        "average",
        [2, 2, 3],
    ),
    **in_both_layouts("resize", PICTURE, PICTURE.repeat(2, 1)[:, :, ::2], (12, 4), "nearest"),
    "nearest centres": call("resize", [PICTURE], PICTURE[:, :, 1::2], (6, 4), "nearest", half_pixel_centers=True),
    "bilinear corners": call(
        "resize", [PICTURE], interpolated(PICTURE, 1, np.linspace(0, 5, 9)), (9, 8), "bilinear", align_corners=True
    ),
    "bilinear centres": Case(
        lambda net, x, size: net.resize(x, net.reshape(size, [2]), "bilinear", half_pixel_centers=True),
        [PICTURE, np.int32([6, 16])],
        interpolated(PICTURE, 2, np.arange(16) / 2 - 0.25),
    ),
    **in_both_layouts("space_to_depth", PICTURE, DEEP, 2),
    **in_both_layouts("depth_to_space", DEEP, PICTURE, 2),
    **in_both_layouts("space_to_batch_nd", PICTURE, BATCHES, [2, 3], padding=[(1, 1), (0, 1)]),
    **in_both_layouts("batch_to_space_nd", BATCHES, PICTURE, [2, 3], crops=[(1, 1), (0, 1)]),
    "blocks of a sequence": call("space_to_batch_nd", [X], np.concatenate([X[:, i::3] for i in range(3)]), [3]),
}


# Normalization and reduction

MEAN, VARIANCE, SCALE, OFFSET = np.abs(floats(4, 4, seed=3))
CENTRED = PICTURE - PICTURE.mean((1, 2), keepdims=True)
ACROSS = np.apply_along_axis(np.convolve, -1, PICTURE**2, np.ones(3), "same")
WITHIN = windows(PICTURE**2, (3, 3), (1, 1), [(1, 1)] * 2).sum(LAST_TWO)
SOFTMAX = np.exp(X / 2) / np.exp(X / 2).sum(1, keepdims=True)

STATISTICS = {
    **in_both_layouts(
        "batch_normalization",
        PICTURE,
        (PICTURE - MEAN) / np.sqrt(VARIANCE + 0.1) * SCALE + OFFSET,
        MEAN,
        VARIANCE,
        scale=SCALE,
        bias=OFFSET,
        epsilon=0.1,
    ),
    **in_both_layouts(
        "instance_normalization", PICTURE, CENTRED / CENTRED.std((1, 2), keepdims=True) * 2 + 1, scale=2, bias=1
    ),
    **in_both_layouts("l2_normalization", PICTURE, PICTURE / np.linalg.norm(PICTURE, axis=-1, keepdims=True)),
    **in_both_layouts("normalization", PICTURE, PICTURE / (2 + ACROSS / 4) ** 0.6, 3, alpha=0.25, beta=0.6, k=2),
    "within a channel": call(
        "normalization", [PICTURE], PICTURE / (1 + WITHIN) ** 0.5, 3, alpha=1, beta=0.5, within_channel=True
    ),
    "softmax": call("softmax", [X], SOFTMAX, axis=1, beta=0.5),
    "log softmax": call("log_softmax", [X], np.log(SOFTMAX), axis=1, beta=0.5),
    **{
        f"reduce {name}": call("reduce", [X], getattr(np, name)(X, (0, 2)), name, [0, -1])
        for name in ("sum", "prod", "max", "min", "mean")
    },
    "all axes": call("reduce", [WHOLE], WHOLE.sum(dtype=np.int32), "sum"),
    "mean": call("mean", [X], X.mean(1, keepdims=True), 1, keep_dims=True),
    "arg max": call("arg_min_max", [WHOLE], WHOLE.argmax(-1).astype(np.int32), "max"),
    "arg min": call("arg_min_max", [X], X.argmin(1), "min", axis=1, dtype=np.int64),
}


# Movement

PAIRS, PLACES, UPDATES = [(0, 1), (2, 0), (1, 3)], np.int32([[2], [0], [2]]), floats(3, 4, seed=4)
SUBSCRIPTS = [np.s_[1], np.s_[..., ::-2], np.s_[None, 1:, ..., None, -1], np.s_[:, 9:, :-1], np.s_[0, 1, 2]]
SCATTERS = {"add": np.add, "sub": np.subtract, "max": np.maximum, "min": np.minimum, "mul": np.multiply}


def updated(function, start):
    result = start.copy()
    function.at(result, PLACES[:, 0], UPDATES)
    return result


MOVEMENT = {
    "reshape": call("reshape", [X], X.reshape(4, 6), [4, -1]),
    "reshape to a tensor's shape": Case(lambda net, x, y: net.reshape(x, net.shape(y)), [X, X.T], X.reshape(4, 3, 2)),
    "transpose": call("transpose", [X], X.transpose(1, 2, 0), [1, 2, 0]),
    "permute": call("permute", [X], np.moveaxis(X, [0, 1, 2], [1, 2, 0]), [1, 2, 0]),
    "channel shuffle": call("channel_shuffle", [PICTURE], PICTURE[:, [0, 3, 1, 4, 2, 5]], 2, axis=1),
    "broadcast": call("broadcast_to", [Y], np.broadcast_to(Y, X.shape), X.shape),
    "tile": call("tile", [Y], np.tile(Y, (2, 3)), (2, 3)),
    "pad": call("pad", [WHOLE], np.pad(WHOLE, PAIRS, constant_values=9), PAIRS, value=9),
    **{
        mode: call("pad", [X], np.pad(X, PAIRS, mode), PAIRS, mode=mode)
        for mode in ("constant", "reflect", "symmetric")
    },
    "stack": Case(lambda net, y: net.stack([y, UPDATES], -1), [Y], np.stack([Y, UPDATES], -1)),
    "concat": Case(lambda net, y: net.concat([UPDATES, y, y], 1), [Y], np.hstack([UPDATES, Y, Y])),
    "split equally": call("split", [X], np.split(X, 2, -1), 2, -1),
    "split": call("split", [X], np.split(X, [1], 1), [1, 2], 1),
    "split views": call("split_views", [Y], [Y[:2, 1:], Y[1:, :2]], [(0, 1), (1, 0)], [(2, 3), (2, 2)]),
    "slice": call("slice", [X], X[1:2, 1:, :2], [1, 1, 0], [1, -1, 2]),
    **{f"subscript {i}": call("strided_slice", [X], X[each], each) for i, each in enumerate(SUBSCRIPTS)},
    "reverse": call("reverse", [X], X[::-1, :, ::-1], [0, -1]),
    "gather": call("gather", [X], X.take([[2, -1]], 1), [[2, -1]], 1),
    "gather from a constant": Case(lambda net, i: net.gather(Y, i), [PLACES], Y[PLACES]),
    "gather nd": call("gather_nd", [X], X[[1, 0], [2, 1]], [[1, 2], [0, 1]]),
    "scatter": Case(
        lambda net, y: net.scatter_nd(PLACES, UPDATES, into=y), [Y], np.stack([UPDATES[1], Y[1], UPDATES[2]])
    ),
    **{
        f"scatter {name}": Case(
            lambda net, y, name=name: net.scatter_nd(PLACES, UPDATES, into=y, function=name), [Y], updated(function, Y)
        )
        for name, function in SCATTERS.items()
    },
    "scatter into zeros": Case(
        lambda net, u: net.scatter_nd(PLACES, u, shape=[3, 4], function="add"), [UPDATES], updated(np.add, 0 * Y)
    ),
}

FAMILIES = [ARITHMETIC, PORTS, LINEAR, PICTURES, STATISTICS, MOVEMENT]
ANY_SIZES = {f"{number}: {name}": case for number, family in enumerate(FAMILIES) for name, case in family.items()}
ALL = ANY_SIZES | WITH_CONSTANT_SIZES


@cases(ALL)
def test_each_layer_computes_what_numpy_does(case):
    assert_computes(case)


@cases(ANY_SIZES)
def test_every_size_may_be_dynamic(case):
    assert_computes(case, dynamic=True)


@pytest.mark.parametrize("name", list(ALL)[:: 1 if IS_FULL else 9])
def test_layers_on_every_backend(target, name):
    assert_computes(ALL[name], target)
