"""Mistakes that other engines have shipped. Each answer is written out or comes from NumPy, never from a peer.

A row lists cases of both formats with their answers. Those of one format share a model, which runs twice.
"""

import numpy as np
import pytest

from tests.support import tflite
from tests.support.onnx import assert_close, floats, integers
from tests.support.onnx_cases import cases
from tests.support.onnx_packs import Fed, node, packed
from tests.support.tflite import constant, feed, op
from ulna import InputError, ModelError, Quantization

UNIT = Quantization(1.0)
UNIT_STRIDES = {"stride_h": 1, "stride_w": 1}


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def channels_first(x):
    return np.ascontiguousarray(np.moveaxis(x, -1, 1))


def gathers(x, indices, axis):
    """With the indices as a constant, and as an input."""
    indices = np.array(indices, np.int32)
    expected = np.take(x, indices, axis)
    return [
        *((op("GATHER", feed(x), given(indices), axis=axis), expected) for given in (constant, feed)),
        *((node("Gather", Fed(x), given, axis=axis), expected) for given in (indices, Fed(indices))),
    ]


def negative_batched_coordinates():
    indices, rows = np.int64([[[-1], [0]], [[-1], [1]]]), np.float32([[[12], [0]], [[27], [18]]]) + counting(3)
    return [(node("GatherND", Fed(counting(2, 5, 3)), given, batch_dims=1), rows) for given in (indices, Fed(indices))]


def shrunk_slices():
    x = counting(3, 4, 5)
    return [
        (op("STRIDED_SLICE", feed(x), [1, 0, 2], [2, 4, 3], [1, 1, 1], shrink_axis_mask=0b101), x[1, :, 2]),
        (op("STRIDED_SLICE", feed(x), feed(np.int32([-1])), [0], [1], shrink_axis_mask=1), x[-1]),
    ]


def slices_of_named_axes():
    x = counting(3, 2, 4, 5)
    return [
        (op("STRIDED_SLICE", feed(x), [0, 0, 2], [0, 1, 0], [1, 1, 1], ellipsis_mask=1, end_mask=4), x[..., :1, 2:]),
        (op("STRIDED_SLICE", feed(x), [1, 0, 0, 0], [2, 2, 4, 5], [1, 1, 1, 1]), x[1:2]),
        (node("Slice", Fed(x), [0, 2], [1, 2**31], [-2, -1]), x[..., :1, 2:]),
        (node("Slice", Fed(x), [1], [2], [0]), x[1:2]),
    ]


def reversals():
    x = counting(19)
    return [
        (op("STRIDED_SLICE", feed(x), [-1], [0], [-1], end_mask=1), x[::-1]),
        (op("STRIDED_SLICE", feed(x), [0], [0], [-1], begin_mask=1, end_mask=1), x[::-1]),
        (node("Slice", Fed(x), [-1], [-(2**63)], [0], [-1]), x[::-1]),
    ]


def backwards_from_before_the_start():
    x = np.float32([5, 6, 7, 8])
    return [
        (node("Slice", Fed(x), [-10], [-20], [0], [-1]), x[:1]),
        (op("STRIDED_SLICE", feed(x), [-10], [-20], [-1]), x[:0]),
    ]


def integer_divisions():
    x, three = np.int32([-3, -7, -10]), np.int32([3])
    return [
        *((op("FLOOR_DIV", feed(x), given(three)), np.int32([-1, -3, -4])) for given in (constant, feed)),
        *((node("Div", Fed(x), given), np.int32([-1, -2, -3])) for given in (three, Fed(three))),
    ]


def roundings(name, x, expected):
    x, expected = np.float32(x), np.float32(expected)
    return [(op(name.upper(), feed(x)), expected), (node(name, Fed(x)), expected)]


def quantizations(x, expected):
    """With a scale of 1."""
    x, expected, one = np.float32(x), np.int8(expected), np.float32(1)
    return [
        (op("QUANTIZE", feed(x), dtype=np.int8, quantization=UNIT), expected),
        *((node("QuantizeLinear", Fed(x), scale, np.int8(0)), expected) for scale in (one, Fed(one))),
    ]


def quantized_halves():
    """The quotient is just over a half, which float16 would round to a tie."""
    x, scale = np.float16([0.0500183, -0.0500183]), np.float16(0.0999756)
    return [(node("QuantizeLinear", Fed(x), given, np.int8(0)), np.int8([1, -1])) for given in (scale, Fed(scale))]


def large_byte_products():
    """The first two products alone pass -32768. Tiled, the same numbers fill whole vectors too."""
    a, b = np.uint8([[210, 198, 234]]), np.int8([[-81], [-80], [127]])
    rows, columns = np.tile(a, (9, 1)), np.tile(b, (1, 33))
    signed = feed((a - 128).view(np.int8), Quantization(1.0, -128))
    return [
        (node("MatMulInteger", Fed(a), b), np.int32([[-3132]])),
        *(
            (node("MatMulInteger", Fed(rows), given), np.full((9, 33), -3132, np.int32))
            for given in (columns, Fed(columns))
        ),
        (op("FULLY_CONNECTED", signed, constant(b.T, UNIT), dtype=np.int16, quantization=UNIT), np.int16([[-3132]])),
    ]


def scales_for_each_channel():
    """As many outputs as inputs, and as wide a window, so that scales along any other axis would fit too."""
    x, weights, scales = integers(np.int8, 1, 3, 3, 3) // 64, integers(np.int8, 3, 3, 3, 3) // 64, (1.0, 2.0, 4.0)
    full = np.int8((x * weights).sum((1, 2, 3)) * scales).reshape(1, 1, 1, 3)
    depthwise = np.int8((x * weights[:1]).sum((1, 2), keepdims=True) * scales)
    options, unit = {"padding": "VALID", **UNIT_STRIDES}, (np.float32(1), np.int8(0))

    def onnx(filters, groups):
        operands = Fed(channels_first(x)), *unit, filters, np.float32(scales), np.zeros(3, np.int8), *unit
        return node("QLinearConv", *operands, group=groups)

    return [
        (op("CONV_2D", feed(x, UNIT), constant(weights, Quantization(scales, 0, 0)), None, **options), full),
        (
            op("DEPTHWISE_CONV_2D", feed(x, UNIT), constant(weights[:1], Quantization(scales, 0, 3)), None, **options),
            depthwise,
        ),
        (onnx(channels_first(weights), 1), channels_first(full)),
        (onnx(weights[:1].transpose(3, 0, 1, 2), 3), channels_first(depthwise)),
    ]


def byte_pools():
    options = {"padding": "VALID", "filter_height": 2, "filter_width": 2, "stride_h": 2, "stride_w": 2}
    for width in range(2, 18):
        x = integers(np.int8, 1, 2, width, 1)
        maxima = x[:, :, : width // 2 * 2].reshape(1, 1, 2, -1, 2, 1).max((2, 4))
        yield op("MAX_POOL_2D", feed(x, Quantization(0.5, 3)), **options), maxima
        yield node("MaxPool", Fed(channels_first(x)), kernel_shape=[2, 2], strides=[2, 2]), channels_first(maxima)


def dilated_convolutions():
    x, weights = floats(1, 9, 10, 2), floats(3, 3, 3, 2)
    for dilation in (2, 4):
        padded = np.pad(x, [(0, 0), (dilation, dilation), (dilation, dilation), (0, 0)])
        expected = sum(
            padded[:, i * dilation :, j * dilation :][:, :9, :10] @ weights[:, i, j].T for i, j in np.ndindex(3, 3)
        )
        options = {"padding": "SAME", "dilation_h_factor": dilation, "dilation_w_factor": dilation, **UNIT_STRIDES}
        yield op("CONV_2D", feed(x), weights, None, **options), expected
        operands = Fed(channels_first(x)), channels_first(weights)
        yield node("Conv", *operands, auto_pad="SAME_UPPER", dilations=[dilation] * 2), channels_first(expected)


def pool_rounded_up():
    x = floats(1, 2, 3, 6, 5)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 2), (1, 2), (1, 0)], constant_values=-np.inf)
    expected = padded.reshape(1, 2, 2, 3, 3, 3, 2, 3).max((3, 5, 7))
    return [(node("MaxPool", Fed(x), kernel_shape=[3] * 3, strides=[3] * 3, pads=[1] * 6, ceil_mode=1), expected)]


def nearest_at_a_tie():
    """Output 4 lies at 14.5 exactly, and output 1 at 4.5."""
    x, expected = counting(1, 1, 1, 20), np.float32([1, 5, 8, 11, 15, 18]).reshape(1, 1, 1, 6)
    options = {"mode": "nearest", "coordinate_transformation_mode": "half_pixel", "nearest_mode": "round_prefer_ceil"}
    return [
        (node("Resize", Fed(x), None, None, [1, 1, 1, 6], **options), expected),
        (node("Resize", Fed(x, dynamic=True), None, None, [1, 1, 1, 6], **options), expected),
        (
            op("RESIZE_NEAREST_NEIGHBOR", feed(x.swapaxes(2, 3)), [1, 6], half_pixel_centers=True),
            expected.swapaxes(2, 3),
        ),
    ]


def bilinear_conventions():
    x = np.float32([[5, 1], [1, 5]]).reshape(1, 2, 2, 1)
    for mode, options, first_row in [
        ("asymmetric", {}, [5, 4.2, 3.4, 2.6, 1.8, 1, 1, 1, 1, 1]),
        ("align_corners", {"align_corners": True}, np.linspace(5, 1, 10)),
        ("half_pixel", {"half_pixel_centers": True}, [5, 5, 5, 4.2, 3.4, 2.6, 1.8, 1, 1, 1]),
    ]:
        # Each corner is 3 + 2 or 3 - 2, so the picture is 3 plus a product of the same ramp along both axes.
        ramp = np.float32(first_row) - 3
        expected = (3 + np.outer(ramp, ramp) / 2).reshape(1, 10, 10, 1)
        yield op("RESIZE_BILINEAR", feed(x), [10, 10], **options), expected
        operands = Fed(channels_first(x)), None, None, [1, 1, 10, 10]
        yield node("Resize", *operands, mode="linear", coordinate_transformation_mode=mode), channels_first(expected)


def broadcasts(name, function, *pairs):
    """In both orders."""
    for first, second in pairs:
        for a, b in ((floats(*first), floats(*second)), (floats(*second), floats(*first))):
            yield op(name.upper(), feed(a), feed(b)), function(a, b)
            yield node(name, Fed(a), Fed(b)), function(a, b)


def trimmed_transposed_convolutions():
    x, weights, whole = counting(1, 1, 3, 3), floats(1, 1, 3, 3), np.zeros((1, 1, 7, 7), np.float32)
    for i, j in np.ndindex(3, 3):
        whole[..., 2 * i : 2 * i + 3, 2 * j : 2 * j + 3] += x[0, 0, i, j] * weights
    operands = [1, 6, 6, 1], weights.reshape(1, 3, 3, 1), feed(x.reshape(1, 3, 3, 1))
    return [
        (node("ConvTranspose", Fed(x), weights, strides=[2, 2], auto_pad="SAME_UPPER"), whole[..., :6, :6]),
        (node("ConvTranspose", Fed(x), weights, strides=[2, 2], auto_pad="SAME_LOWER"), whole[..., 1:, 1:]),
        (
            op("TRANSPOSE_CONV", *operands, dtype=np.float32, padding="SAME", stride_h=2, stride_w=2),
            whole[..., :6, :6].reshape(1, 6, 6, 1),
        ),
    ]


def models_of(row):
    """For each format that the row has cases of: a model, its feeds, and the answers."""
    of_tflite = [(case, answer) for case, answer in row if isinstance(case, tflite.Tensor)]
    of_onnx = [(case, answer) for case, answer in row if not isinstance(case, tflite.Tensor)]
    if of_tflite:
        model = tflite.Model(*(case for case, _ in of_tflite))
        yield model.content, model.feeds, [answer for _, answer in of_tflite]
    if of_onnx:
        yield *packed({f"case {i}": case for i, (case, _) in enumerate(of_onnx)}), [answer for _, answer in of_onnx]


PITFALLS = {
    "a scalar index drops its axis of five": [
        *gathers(counting(2, 3, 4, 2, 3), 1, 0),
        *gathers(counting(2, 3, 4, 2, 3), 3, 2),
    ],
    "indices of any rank replace an inner axis": [
        *gathers(counting(2, 3, 4), [[2, 0], [1, 1]], 1),
        *gathers(counting(2, 3, 4), [[[3, 0]], [[1, 2]]], 2),
    ],
    "index -1 is the last element": gathers(np.float32([7, 9]), [-1], 0),
    "a negative coordinate stays in its own batch": negative_batched_coordinates(),
    "a shrunk axis is dropped by every run": shrunk_slices(),
    "an ellipsis and the batch axis slice as in NumPy": slices_of_named_axes(),
    "a reversal includes the first element": reversals(),
    "going backwards from before the start, only ONNX keeps an element": backwards_from_before_the_start(),
    "TFLite's integer division floors and ONNX's truncates": integer_divisions(),
    "floor goes down": roundings("Floor", [0.3, 1.7, -0.4, -1.6], [0, 1, -1, -2]),
    "round takes ties to even": roundings("Round", [0.5, -0.5, 1.5, -1.5, 2.5], [0, 0, 2, -2, 2]),
    "half floats are quantized in float32": quantized_halves(),
    "quantizing saturates": quantizations([-129, -128, 127, 128], [-128, -128, 127, 127]),
    "quantizing takes ties to even": quantizations([0.5, 1.5, 2.7], [0, 2, 3]),
    "products of bytes do not saturate at 16 bits": large_byte_products(),
    "scales follow the output channels": scales_for_each_channel(),
    "a max pool of bytes is right at every width": list(byte_pools()),
    "same padding allows for the dilation": list(dilated_convolutions()),
    "rounding up makes no window of padding alone": pool_rounded_up(),
    "a nearest resize keeps its ties": nearest_at_a_tie(),
    "each convention of bilinear resizing has its own places": list(bilinear_conventions()),
    "either factor may stretch": list(broadcasts("Mul", np.multiply, [(1, 10, 1), (1, 10, 3)], [(1, 10, 1), (3,)])),
    "shapes align from the right": list(broadcasts("Add", np.add, [(20, 128, 128), (1, 1, 128, 128)])),
    "a transposed convolution is trimmed at the named end": trimmed_transposed_convolutions(),
}


@cases(PITFALLS)
def test_the_answer_is_right_both_times(target, row):
    for model, feeds, answers in models_of(row):
        loaded = target.load(model)
        for _ in range(2):
            for found, answer in zip(loaded.run(feeds).values(), answers, strict=True):
                assert_close(found, answer)


def test_unequal_batch_sizes_are_refused(target):
    def gather_nd(dynamic):
        operands = Fed(counting(3, 3), dynamic), Fed(np.int64([[1], [2]]))
        return packed({"rows": node("GatherND", *operands, batch_dims=1)})

    message = "the batch size is 3 in the data, but 2 in the indices"
    with pytest.raises(ModelError, match=message):
        target.load(gather_nd(dynamic=False)[0])
    model, feeds = gather_nd(dynamic=True)
    loaded = target.load(model)
    for _ in range(2):
        with pytest.raises(InputError, match=message):
            loaded.run(feeds)
