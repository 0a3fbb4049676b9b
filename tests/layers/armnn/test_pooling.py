import itertools
import math

import numpy as np
import pytest

from tests.support.layers import assert_computes, graph_of
from tests.support.onnx import floats, integers
from tests.support.onnx_cases import cases
from ulna import ModelError, Quantization
from ulna.layers.armnn.pooling import pooling
from ulna.layers.quantized.conversion import dequantize, quantize

METHODS = [("max", False), *itertools.product(["average", "l2"], [False, True])]


def pooled(x, algorithm, counts_padding, size, strides, padding, round_up):
    """The definition, with channels last."""
    windows = []
    for length, taps, stride, (front, back) in zip(x.shape[1:-1], size, strides, padding, strict=True):
        count = (math.ceil if round_up else math.floor)((length + front + back - taps) / stride) + 1
        count -= (count - 1) * stride >= length + front
        windows.append([range(i * stride - front, min(i * stride - front + taps, length + back)) for i in range(count)])
    result = np.zeros((len(x), *map(len, windows), x.shape[-1]))
    for place in np.ndindex(*result.shape[1:-1]):
        spans = [each[i] for each, i in zip(windows, place, strict=True)]
        covered = x[(slice(None), *(slice(max(span.start, 0), max(span.stop, 0)) for span in spans))]
        if covered.size:
            terms = np.float64(covered).reshape(len(x), -1, x.shape[-1])
            count = math.prod(map(len, spans)) if counts_padding else terms.shape[1]
            means = {"average": terms.sum(1) / count, "l2": np.sqrt((terms**2).sum(1) / count)}
            result[(slice(None), *place)] = terms.max(1) if algorithm == "max" else means[algorithm]
    return result


@cases(
    {
        "uneven padding": ("NHWC", [3, 2], [2, 1], [(1, 2), (0, 1)], False),
        "rounded up beyond the padding": ("NCHW", [3, 4], [3, 3], [(1, 0), (1, 1)], True),
        "a last window that would start in the padding": ("NHWC", [2, 2], [4, 3], [(1, 1), (1, 1)], True),
        "windows of padding alone": ("NHWC", [2, 2], [1, 2], [(3, 4), (2, 3)], False),
        "volume": ("NCDHW", [2, 3, 2], [2, 2, 3], [(0, 1), (1, 1), (0, 0)], True),
    }
)
def test_each_method_follows_its_definition(target, row):
    layout, *window, round_up = row
    x, axis = floats(2, *[7, 8, 5][: len(layout) - 2], 3), layout.index("C")
    assert_computes(
        target,
        lambda y: [
            pooling(y, name, *window, counts_padding=counts, round_up=round_up, layout=layout)
            for name, counts in METHODS
        ],
        [np.moveaxis(x, -1, axis)],
        [np.moveaxis(pooled(x, *method, *window, round_up), -1, axis) for method in METHODS],
        dynamic=round_up,
    )


def test_strides_of_zero_give_one_window(target):
    x = floats(2, 4, 5, 3)
    assert_computes(target, lambda y: [pooling(y, "average", [4, 5], [0, 0])], [x], [x.mean((1, 2), keepdims=True)])


def test_quantized_padding_stands_for_zero(target):
    x, record, window = integers(np.int8, 1, 5, 6, 3), Quantization(1.0, 9), ([3, 3], [2, 2], [(3, 1), (1, 2)])

    def layers(y):
        results = (pooling(dequantize(y, record), name, *window, counts_padding=True) for name in ("max", "average"))
        return [quantize(each, x.dtype, record) for each in results]

    answers = [np.int8(np.rint(pooled(x - 9.0, name, True, *window, False)) + 9) for name in ("max", "average")]
    assert_computes(target, layers, [x], answers)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"algorithm": "min"}, "one of max"),
        ({"layout": "NDHWC"}, "does not suit"),
        ({"layout": "HWCN"}, "one of NHWC"),
        ({"size": [5, 2]}, "does not fit"),
        ({"strides": [0, 1]}, "positive"),
        ({"strides": []}, "do not suit"),
        ({"padding": [(1, 1)]}, "does not suit"),
    ],
)
def test_nonsense_is_refused(changes, message):
    options = {"algorithm": "max", "size": [2, 2], "strides": [1, 1]} | changes
    with pytest.raises(ModelError, match=message):
        graph_of(lambda x: [pooling(x, **options)], floats(1, 4, 4, 1))
