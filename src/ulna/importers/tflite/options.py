"""The operators' options, with the names and slots of the format's `schema.fbs`.

A file that fills a slot which is not declared here is refused, so an option from a newer schema is never ignored.
Some declared fields need no reader: they repeat what the tensors say, or choose among LiteRT's kernels for one result.
"""

from __future__ import annotations

from typing import ClassVar

from ulna.importers.flatbuffer import Boolean, Enum, Float, Integer, Integers, Numbers, Table
from ulna.importers.tflite.schema import TENSOR_TYPES

_PADDINGS = ("SAME", "VALID")
_ACTIVATIONS = ("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT")


class Options(Table):
    TAG: ClassVar[int]
    """The table's number in the union `BuiltinOptions`."""


# Products and windows


class Conv2DOptions(Options):
    TAG = 1
    padding = Enum(0, _PADDINGS)
    stride_w = Integer(1)
    stride_h = Integer(2)
    fused_activation_function = Enum(3, _ACTIVATIONS)
    dilation_w_factor = Integer(4, default=1)
    dilation_h_factor = Integer(5, default=1)
    quantized_bias_type = Enum(6, TENSOR_TYPES)


class DepthwiseConv2DOptions(Options):
    TAG = 2
    padding = Enum(0, _PADDINGS)
    stride_w = Integer(1)
    stride_h = Integer(2)
    depth_multiplier = Integer(3)
    fused_activation_function = Enum(4, _ACTIVATIONS)
    dilation_w_factor = Integer(5, default=1)
    dilation_h_factor = Integer(6, default=1)


class TransposeConvOptions(Options):
    TAG = 49
    padding = Enum(0, _PADDINGS)
    stride_w = Integer(1)
    stride_h = Integer(2)
    fused_activation_function = Enum(3, _ACTIVATIONS)
    quantized_bias_type = Enum(4, TENSOR_TYPES)


class Conv3DOptions(Options):
    TAG = 106
    padding = Enum(0, _PADDINGS)
    stride_d = Integer(1)
    stride_w = Integer(2)
    stride_h = Integer(3)
    fused_activation_function = Enum(4, _ACTIVATIONS)
    dilation_d_factor = Integer(5, default=1)
    dilation_w_factor = Integer(6, default=1)
    dilation_h_factor = Integer(7, default=1)


class Pool2DOptions(Options):
    TAG = 5
    padding = Enum(0, _PADDINGS)
    stride_w = Integer(1)
    stride_h = Integer(2)
    filter_width = Integer(3)
    filter_height = Integer(4)
    fused_activation_function = Enum(5, _ACTIVATIONS)


class FullyConnectedOptions(Options):
    TAG = 8
    fused_activation_function = Enum(0, _ACTIVATIONS)
    weights_format = Enum(1, ("DEFAULT", "SHUFFLED4x16INT8"))
    keep_num_dims = Boolean(2)
    asymmetric_quantize_inputs = Boolean(3)
    quantized_bias_type = Enum(4, TENSOR_TYPES)
    quant_spec = Numbers(5, "B")


class BatchMatMulOptions(Options):
    TAG = 101
    adj_x = Boolean(0)
    adj_y = Boolean(1)
    asymmetric_quantize_inputs = Boolean(2)


# Elementwise work


class ArithmeticOptions(Options):
    fused_activation_function = Enum(0, _ACTIVATIONS)


class AddOptions(ArithmeticOptions):
    TAG = 11
    pot_scale_int16 = Boolean(1, default=True)


class SubOptions(AddOptions):
    TAG = 28


class MulOptions(ArithmeticOptions):
    TAG = 21


class DivOptions(ArithmeticOptions):
    TAG = 29


class LeakyReluOptions(Options):
    TAG = 75
    alpha = Float(0)


class GeluOptions(Options):
    TAG = 116
    approximate = Boolean(0)


class FakeQuantOptions(Options):
    TAG = 58
    min = Float(0)
    max = Float(1)
    num_bits = Integer(2)
    narrow_range = Boolean(3)


class BucketizeOptions(Options):
    TAG = 115
    boundaries = Numbers(0, "f")


class RandomOptions(Options):
    TAG = 114
    seed = Integer(0, "q")
    seed2 = Integer(1, "q")


# Reductions


class ReducerOptions(Options):
    TAG = 27
    keep_dims = Boolean(0)


class CumsumOptions(Options):
    TAG = 102
    exclusive = Boolean(0)
    reverse = Boolean(1)


class SoftmaxOptions(Options):
    TAG = 9
    beta = Float(0)


class L2NormOptions(Options):
    TAG = 12
    fused_activation_function = Enum(0, _ACTIVATIONS)


class LocalResponseNormalizationOptions(Options):
    TAG = 13
    radius = Integer(0)
    bias = Float(1)
    alpha = Float(2)
    beta = Float(3)


# Movement


class SpaceToDepthOptions(Options):
    TAG = 19
    block_size = Integer(0)


class DepthToSpaceOptions(SpaceToDepthOptions):
    TAG = 94


class MirrorPadOptions(Options):
    TAG = 77
    mode = Enum(0, ("REFLECT", "SYMMETRIC"))


class OneHotOptions(Options):
    TAG = 61
    axis = Integer(0)


class ReshapeOptions(Options):
    TAG = 17
    new_shape = Integers(0)


class SqueezeOptions(Options):
    TAG = 30
    squeeze_dims = Integers(0)


class ConcatenationOptions(Options):
    TAG = 10
    axis = Integer(0)
    fused_activation_function = Enum(1, _ACTIVATIONS)


class PackOptions(Options):
    TAG = 59
    values_count = Integer(0)
    axis = Integer(1)


class UnpackOptions(Options):
    TAG = 64
    num = Integer(0)
    axis = Integer(1)


class GatherOptions(Options):
    TAG = 23
    axis = Integer(0)
    batch_dims = Integer(1)


class ReverseSequenceOptions(Options):
    TAG = 87
    seq_dim = Integer(0)
    batch_dim = Integer(1)


class StridedSliceOptions(Options):
    TAG = 32
    begin_mask = Integer(0)
    end_mask = Integer(1)
    ellipsis_mask = Integer(2)
    new_axis_mask = Integer(3)
    shrink_axis_mask = Integer(4)
    offset = Boolean(5)


class ResizeBilinearOptions(Options):
    TAG = 15
    new_height = Integer(0)
    new_width = Integer(1)
    align_corners = Boolean(2)
    half_pixel_centers = Boolean(3)


class ResizeNearestNeighborOptions(Options):
    TAG = 74
    align_corners = Boolean(0)
    half_pixel_centers = Boolean(1)
