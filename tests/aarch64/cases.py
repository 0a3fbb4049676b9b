"""Small models that between them reach every template of CpuAcc, and every path of Arm's dots.

A case is a model and the feeds for some runs. Most models are TFLite's, as ONNX's are slow to read under qemu.
"""

import numpy as np

from tests.support.depthwise import integer_layer
from tests.support.packed import Blocks
from tests.support.tflite import Model, constant, feed, op, quantization_for, random
from ulna import Quantization

SAME = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
STRIDED = SAME | {"stride_w": 2}


def numbers(shape, dtype=np.float32):
    return random(np.random.default_rng(shape), shape, dtype)


def case(output, *more_feeds):
    """Each of `more_feeds` gives arrays for the inputs named x and w."""
    model = Model(output)
    return model.content, [model.feeds, *more_feeds]


def _input(name, shape, dtype, dynamic_axes=()):
    return feed(numbers(shape, dtype), quantization_for(dtype, 4, 11), name=name, dynamic_axes=dynamic_axes)


def _weights(shape, dtype, zero=None):
    zero = (113 if dtype is np.uint8 else 0) if zero is None else zero
    return constant(numbers(shape, dtype), None if dtype is np.float32 else Quantization(2**-7, zero))


def _result(dtype, depth):
    """This scale leaves most values inside the range, so that a wrong sum shows."""
    return quantization_for(dtype, 5.3 * depth**0.5, -8)


def product(dtype, rows, depth, columns, *, weights=None, zero=None, more_rows=()):
    """`weights` is their type, if it differs from the input's."""
    x, w = (
        _input("x", (rows, depth), dtype, [0] if more_rows else []),
        _weights((columns, depth), weights or dtype, zero),
    )
    bias = constant(numbers((columns,))) if dtype is np.float32 else None
    y = op("FULLY_CONNECTED", x, w, bias, quantization=_result(dtype, depth))
    return case(y, *({"x": numbers((count, depth), dtype)} for count in more_rows))


def product_of_inputs(dtype):
    """Every size is dynamic."""
    x, w = _input("x", (2, 7, 9), dtype, range(3)), _input("w", (2, 9, 19), dtype, range(3))
    sizes = (1, 1, 1, 1), (1, 13, 16, 33), (3, 2, 3, 5)
    more = ({"x": numbers((b, m, k), dtype), "w": numbers((b, k, n), dtype)} for b, m, k, n in sizes)
    return case(op("BATCH_MATMUL", x, w, quantization=_result(dtype, 100)), *more)


def attention(dtype):
    """Several bands of queries, and then too few to fill a tile."""
    q = _input("x", (2, 101, 9), dtype, [1])
    k, v = _input("w", (2, 9, 19), dtype), _input("v", (2, 19, 21), dtype)
    scores = op("BATCH_MATMUL", q, k, quantization=_result(dtype, 100))
    weights = op("SOFTMAX", scores, beta=1.0) if dtype is np.float32 else scores
    y = op("BATCH_MATMUL", weights, v, quantization=_result(dtype, 10**5))
    return case(y, *({"x": numbers((2, count, 9), dtype), "w": k.array, "v": v.array} for count in (1, 7)))


def in_blocks(weights, *, rounds):
    """A single row, and then a tile of them with one left over."""
    return weights.model(rounds=rounds), [{"x": numbers((rows, weights.depth))} for rows in (1, 9)]


def convolution(dtype, shape, weights_shape, window):
    x, w = _input("x", shape, dtype), _weights(weights_shape, dtype)
    return case(op("CONV_2D", x, w, None, quantization=_result(dtype, w.array[0].size), **window))


def depthwise(dtype, shape, side, window):
    x, w = _input("x", shape, dtype), _weights((1, side, side, shape[-1]), dtype)
    options = {"quantization": _result(dtype, side**2), "fused_activation_function": "RELU6", "depth_multiplier": 1}
    return case(op("DEPTHWISE_CONV_2D", x, w, None, **options, **window))


def rescaled(scale, activation):
    """Every byte times a few small weights."""
    x = feed(np.arange(-128, 128, dtype=np.int8)[:, None], Quantization(2**-4))
    w, result = constant(np.arange(-9, 10, dtype=np.int8)[:, None], Quantization(1.0)), Quantization(scale, 3)
    return case(op("FULLY_CONNECTED", x, w, None, quantization=result, fused_activation_function=activation))


def quantized(dtype, zero, **options):
    edges = np.float32([np.nan, np.inf, -np.inf, 3e9, -3e9, 4e4, -4e4, -0.0, *np.arange(-260, 260, 0.5), np.nan])
    return case(op("QUANTIZE", feed(edges, **options), dtype=dtype, quantization=Quantization(1.0, zero)))


def floats(*shape, **options):
    return feed(numbers(shape), **options)


SOME_NANS = np.where(numbers((5, 37)) > 2, np.float32(np.nan), numbers((5, 37)))

# These differ most from one CPU to the next. The default run shares the rest among them.
ON_EVERY_CPU = {
    "int8 product": product(np.int8, 13, 40, 19),
    "int8 product of ragged depth": product(np.int8, 5, 27, 10),
    "long int8 product of any rows": product(np.int8, 150, 392, 8, more_rows=(1, 2, 3, 11)),
    "uint8 convolution": convolution(np.uint8, (1, 5, 7, 8), (9, 3, 3, 8), STRIDED),
    "int8 depthwise": depthwise(np.int8, (1, 5, 9, 6), 3, STRIDED),
    "uint8 depthwise of odd width": depthwise(np.uint8, (1, 3, 13, 19), 3, SAME),
    "4-bit weights by rounded activations": in_blocks(Blocks(19, 64, scale_type=np.float16), rounds=True),
}
ON_SOME_CPU = {
    "uint8 Winograd": convolution(np.uint8, (1, 12, 11, 32), (40, 3, 3, 32), SAME),  # only the first CPU has it
    "int8 product of inputs": product_of_inputs(np.int8),
    "float depthwise": depthwise(np.float32, (1, 5, 9, 10), 3, SAME),
    "float product": product(np.float32, 13, 23, 19),
    "float Winograd": convolution(np.float32, (1, 11, 12, 34), (37, 3, 3, 34), SAME),
    "quantizing": quantized(np.int8, 5),
    "softmax": case(op("SOFTMAX", floats(3, 37, dynamic_axes=[0, 1]), beta=1.0)),
    "maximum with NaN": case(op("REDUCE_MAX", feed(SOME_NANS), [1], keep_dims=False)),
    "float product of inputs": product_of_inputs(np.float32),
    "rescaling to ties, in a narrow range": rescaled(2**-3, "RELU6"),
    "running total": case(op("CUMSUM", floats(3, 5, 2), 1, reverse=True)),
    "float attention": attention(np.float32),
    "4-bit weights by floats": in_blocks(Blocks(19, 64, zero_points="packed"), rounds=False),
}
IN_FULL_RUNS = {
    **{
        f"{dtype.__name__} product of {sizes}": product(dtype, *sizes)
        for dtype in (np.float32, np.int8, np.uint8)
        for sizes in [(1, 64, 70), (2, 8, 3), (7, 1, 1), (3, 6, 5), (97, 400, 50), (6, 20, 12)]
    },
    **{
        f"{bits}-bit weights in blocks of {block}, rounding: {rounds}": in_blocks(
            Blocks(33, 128, block, bits, "packed"), rounds=rounds
        )
        for bits, block in [(2, 32), (4, 16), (4, 64), (8, 32)]
        for rounds in (False, True)
    },
    "float product of several rounds a loop": product(np.float32, 13, 48, 24),
    "long float product of any rows": product(np.float32, 150, 101, 33, more_rows=(0, 1, 4, 11)),
    "uint8 by int8 product": product(np.uint8, 9, 24, 17, weights=np.int8),
    "int8 by uint8 product": product(np.int8, 9, 24, 17, weights=np.uint8),
    "weights with the least zero point": product(np.uint8, 9, 37, 17, zero=0),
    "weights with the greatest zero point": product(np.uint8, 9, 37, 17, zero=255),
    "int8 weights with a zero point": product(np.int8, 9, 32, 17, zero=-20),
    "int8 attention": attention(np.int8),
    "uint8 product of inputs": product_of_inputs(np.uint8),
    **{
        f"{dtype.__name__} first convolution": convolution(dtype, (1, 9, 8, 3), (10, 3, 3, 3), STRIDED)
        for dtype in (np.float32, np.int8, np.uint8)
    },
    "uint8 grouped convolution": convolution(np.uint8, (2, 4, 5, 32), (6, 2, 3, 16), STRIDED),
    "int8 Winograd": convolution(np.int8, (2, 12, 11, 32), (40, 3, 3, 32), SAME),
    "uint8 depthwise of three channels": depthwise(np.uint8, (2, 6, 7, 3), 5, SAME),
    **{f"depthwise sums {seed}": integer_layer(seed) for seed in range(24)},
    "rescaling past an int32": rescaled(2**-30, "NONE"),
    "quantizing to uint8": quantized(np.uint8, 131, dynamic_axes=[0]),
    "clip with NaN": case(op("RELU6", feed(SOME_NANS))),
    "pool": case(op("MAX_POOL_2D", floats(1, 4, 5, 5), filter_height=3, filter_width=3, **STRIDED)),
    "transpose": case(op("TRANSPOSE", floats(4, 3, 5), [2, 1, 0])),
    "planes to pixels": case(op("TRANSPOSE", floats(3, 37), [1, 0])),
    "streaming past the cache": case(op("FLOOR", floats(1024, 4096))),
    "gather": case(op("GATHER", floats(5, 8), feed(np.int32([4, 0, 2])), axis=0)),
}
