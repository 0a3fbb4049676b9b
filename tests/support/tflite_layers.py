"""One small use of each TFLite operator that takes several types, for any type."""

import numpy as np

from tests.support.tflite import constant, feed, op, quantization_for, random, type_code
from ulna import Quantization

PICTURE = (2, 4, 6, 4)


class Operands:
    """Makes the tensors of one type. Integers of 8 and 16 bits are quantized, and the first axis is dynamic."""

    def __init__(self, dtype):
        self.dtype, self._rng = np.dtype(dtype), np.random.default_rng(0)
        self.is_quantized = self.dtype.kind in "iu" and self.dtype.itemsize <= 2
        self.batched = []

    def scaled(self, reach, shift=11):
        return quantization_for(self.dtype, reach, shift) if self.is_quantized else None

    def spanning(self, low, high):
        """The record that LiteRT prescribes for results from `low` to `high`. That for int16 is symmetric."""
        if not self.is_quantized or self.dtype == np.int16:
            return self.scaled(max(-low, high))
        return Quantization(
            (high - low) / 256, min(round(-low * 256 / (high - low)), 255) + int(np.iinfo(self.dtype).min)
        )

    def array(self, shape, least=None):
        if self.dtype.kind in "iu" and not self.is_quantized:
            return self._rng.integers(-9 if least is None else 1, 9, shape).astype(self.dtype)
        values = random(self._rng, shape, self.dtype)
        if least is None:
            return values
        if not self.is_quantized:
            return (abs(values) + least).astype(self.dtype)
        record = self.scaled(4)
        lowest = record.zero_point + int(least / record.scale)
        return self._rng.integers(lowest, np.iinfo(self.dtype).max, shape, self.dtype)

    def __call__(self, shape=PICTURE, *, reach=4, shift=11, least=None):
        self.batched.append(feed(self.array(shape, least), self.scaled(reach, shift), dynamic_axes=[0]))
        return self.batched[-1]

    def fixed(self, shape):
        return constant(self.array(shape), self.scaled(4))

    def weights(self, shape):
        if not self.is_quantized:
            return self.fixed(shape)
        if self.dtype == np.uint8:
            return constant(random(self._rng, shape, np.uint8), Quantization(2**-8, 120))
        return constant(random(self._rng, shape, np.int8).clip(-127), Quantization(2**-8))

    def bias(self, count):
        if not self.is_quantized:
            return self.fixed(count)
        values = self._rng.integers(-999, 999, count, np.int64 if self.dtype == np.int16 else np.int32)
        return constant(values, Quantization(self.scaled(4).scale * 2**-8))


def _same(*arguments, **options):
    """The result has the input's scale."""
    return lambda name, x: op(name, x(), *arguments, **options)


def _rescaled(*arguments, reach=5.3, least=None, **options):
    return lambda name, x: op(name, x(least=least), *arguments, quantization=x.scaled(reach, -20), **options)


def _bounded(low, high, **options):
    return lambda name, x: op(name, x(), quantization=x.spanning(low, high), **options)


def _binary(reach, **options):
    return lambda name, x: op(name, x(), x((2, 1, 6, 1), reach=3.1, shift=-5), quantization=x.scaled(reach), **options)


def _dividing(**options):
    return lambda name, x: op(name, x(), x(least=1), quantization=x.scaled(4.7), **options)


def _weighted(shape, **options):
    return lambda name, x: op(name, x(), x.weights(shape), x.bias(4), quantization=x.scaled(9.7), **options)


def _selecting(name, x):
    x.batched.append(feed(random(np.random.default_rng(1), PICTURE, bool), dynamic_axes=[0]))
    return op(name, x.batched[-1], x(), x(), dtype=x.dtype, quantization=x.scaled(4))


def _transposed(name, x):
    picture = x()
    shape = op("MUL", _shape_of(picture), [1, 2, 1, 1], **_PLAIN)
    operands = shape, x.weights((4, 3, 3, 4)), picture, x.bias(4)
    return op(name, *operands, dtype=x.dtype, quantization=x.scaled(9.7), **_WINDOW)


def _like(name, x, *inputs, **options):
    return op(name, *inputs, dtype=x.dtype, quantization=x.scaled(4), **options)


def _shape_of(tensor):
    return op("SHAPE", tensor, dtype=np.int32, out_type=type_code(np.int32))


_PLAIN = {"fused_activation_function": "NONE"}
_WINDOW = {"padding": "SAME", "stride_h": 2, "stride_w": 1}
_POOL = {**_WINDOW, "filter_height": 3, "filter_width": 2, "fused_activation_function": "RELU_N1_TO_1"}
_MARGINS = [[0, 0], [1, 2], [2, 0], [0, 1]]

_GROUPS = {
    "ABS COS ELU GELU HARD_SWISH NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 SIN": _rescaled(),
    "CEIL FLOOR ROUND SIGN ZEROS_LIKE": _same(),
    "EXP SQUARE": _rescaled(reach=60),
    "LOG RSQRT SQRT": _rescaled(least=0.5),
    "LEAKY_RELU": _rescaled(alpha=0.3),
    "LOGISTIC": _bounded(0, 1),
    "SOFTMAX": _bounded(0, 1, beta=0.7),
    "TANH L2_NORMALIZATION": _bounded(-1, 1),
    "LOG_SOFTMAX": _bounded(-16, 0),
    "LOCAL_RESPONSE_NORMALIZATION": _same(radius=1, bias=1.0, alpha=0.3, beta=0.6),
    "QUANTIZE": _rescaled(),
    "DEQUANTIZE CAST": _same(dtype=np.float32),
    "ADD SUB": _binary(7.7, fused_activation_function="RELU6"),
    "MUL": _binary(13, **_PLAIN),
    "SQUARED_DIFFERENCE": _binary(55),
    "ATAN2 MAXIMUM MINIMUM": lambda name, x: op(name, x(), x()),
    "ADD_N": lambda name, x: op(name, x(), x(), x()),
    "PRELU": lambda name, x: op(name, x(), x.weights((1, 1, 4)), quantization=x.scaled(4.3)),
    "DIV": _dividing(**_PLAIN),
    "FLOOR_DIV FLOOR_MOD": _dividing(),
    "POW": lambda name, x: op(name, x(least=0.5), x(least=0.5)),
    "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL": lambda name, x: op(name, x(), x(reach=2), dtype=bool),
    "SELECT SELECT_V2": _selecting,
    "ARG_MAX ARG_MIN": _same(2, dtype=np.int32, output_type=type_code(np.int32)),
    "MEAN": _rescaled([1, 2], reach=1.9, keep_dims=True),
    "SUM": _rescaled([1, -1], reach=30, keep_dims=False),
    "REDUCE_PROD": _rescaled([3], reach=99, keep_dims=False),
    "REDUCE_MAX REDUCE_MIN": _same([2], keep_dims=True),
    "CUMSUM": _same(1, exclusive=True),
    "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D": _same(**_POOL),
    "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR": _same([7, 5], half_pixel_centers=True),
    "CONV_2D": _weighted((4, 3, 2, 4), **_WINDOW),
    "DEPTHWISE_CONV_2D": _weighted((1, 3, 2, 4), depth_multiplier=1, **_WINDOW),
    "FULLY_CONNECTED": _weighted((4, 4), keep_num_dims=True),
    "TRANSPOSE_CONV": _transposed,
    "BATCH_MATMUL": lambda name, x: op(name, x(), x(reach=2, shift=-3), quantization=x.scaled(21), adj_y=True),
    "RESHAPE": _same([-1, 8]),
    "EXPAND_DIMS": _same(1),
    "SQUEEZE": lambda name, x: op(name, x((2, 1, 3)), squeeze_dims=[1]),
    "TRANSPOSE": _same([2, 0, 3, 1]),
    "TILE": _same([2, 1, 1, 2]),
    "BROADCAST_TO": lambda name, x: op(name, x((2, 1, 6, 1)), _shape_of(x())),
    "FILL": lambda name, x: _like(name, x, _shape_of(x()), x.fixed(())),
    "PAD": _same(_MARGINS),
    "PADV2": lambda name, x: op(name, x(), _MARGINS, x.fixed(1)),
    "MIRROR_PAD": _same(_MARGINS, mode="REFLECT"),
    "CONCATENATION": lambda name, x: op(name, x(), x(), axis=2),
    "PACK": lambda name, x: op(name, x(), x(), axis=1, values_count=2),
    "UNPACK": _same(axis=3, num=4, count=4),
    "SPLIT": lambda name, x: _like(name, x, 2, x(), count=2, num_splits=2),
    "SPLIT_V": _same([1, -1], 2, count=2, num_splits=2),
    "SPACE_TO_DEPTH DEPTH_TO_SPACE": _same(block_size=2),
    "SPACE_TO_BATCH_ND": _same([2, 2], [[1, 1], [0, 2]]),
    "BATCH_TO_SPACE_ND": _same([1, 2], [[0, 0], [1, 0]]),
    "SLICE": _same([0, 1, 2, 0], [-1, 2, 3, -1]),
    "STRIDED_SLICE": _same([0, 3, 0, 1], [0, 0, 6, 2], [1, -1, 2, 1], end_mask=1, shrink_axis_mask=8),
    "REVERSE_V2": _same([1]),
    "GATHER": _same([3, 0, 3], axis=1),
    "GATHER_ND": _same([[1, 3], [0, 2]]),
    "ONE_HOT": lambda name, x: _like(name, x, feed(np.int32([2, 0])), 3, x.fixed(()), x.fixed(()), axis=0),
    "MATRIX_DIAG": lambda name, x: op(name, x(shift=-128 * (x.dtype == np.uint8))),
    "MATRIX_SET_DIAG": lambda name, x: op(name, x(), x((2, 4, 4))),
    "DYNAMIC_UPDATE_SLICE": lambda name, x: op(name, x(), x((2, 1, 2, 4)), [0, 2, 3, 0]),
    "DILATE": lambda name, x: op(name, x(), [1, 2, 1, 3], x.fixed(())),
    "REVERSE_SEQUENCE": _same([6, 1, 0, 4], seq_dim=2, batch_dim=1),
    "SPARSE_TO_DENSE": lambda name, x: _like(name, x, [3, 1], [5], x.fixed(2), x.fixed(()), validate_indices=False),
    "EMBEDDING_LOOKUP": lambda name, x: _like(name, x, feed(np.int32([2, 0, 2])), x.fixed((3, 5))),
    "RANGE": lambda name, x: op(name, *(feed(x.dtype.type(each)) for each in (1, 9, 3))),
    "WHERE": lambda name, x: op(name, x(shift=0), dtype=np.int64),
}

LAYERS = {name: build for names, build in _GROUPS.items() for name in names.split()}


def layer(name, operands):
    """The operator's results."""
    results = LAYERS[name](name, operands)
    return results if isinstance(results, list) else [results]
