"""The options of the recurrent operators. `asymmetric_quantize_inputs` tunes a rounding that Ulna does not make."""

from __future__ import annotations

from ulna.importers.flatbuffer import Boolean, Enum, Float, Integer
from ulna.importers.tflite.options import Options

_ACTIVATIONS = ("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT")


class SVDFOptions(Options):
    TAG = 6
    rank = Integer(0)
    fused_activation_function = Enum(1, _ACTIVATIONS)
    asymmetric_quantize_inputs = Boolean(2)


class RNNOptions(Options):
    TAG = 7
    fused_activation_function = Enum(0, _ACTIVATIONS)
    asymmetric_quantize_inputs = Boolean(1)


class SequenceRNNOptions(Options):
    TAG = 31
    time_major = Boolean(0)
    fused_activation_function = Enum(1, _ACTIVATIONS)
    asymmetric_quantize_inputs = Boolean(2)


class BidirectionalSequenceRNNOptions(Options):
    TAG = 70
    time_major = Boolean(0)
    fused_activation_function = Enum(1, _ACTIVATIONS)
    merge_outputs = Boolean(2)
    asymmetric_quantize_inputs = Boolean(3)


class CellOptions(Options):
    """The fields with which every LSTM's table starts."""

    fused_activation_function = Enum(0, _ACTIVATIONS)
    cell_clip = Float(1)
    proj_clip = Float(2)


class LSTMOptions(CellOptions):
    TAG = 14
    kernel_type = Enum(3, ("FULL", "BASIC"))
    asymmetric_quantize_inputs = Boolean(4)


class UnidirectionalSequenceLSTMOptions(CellOptions):
    TAG = 71
    time_major = Boolean(3)
    asymmetric_quantize_inputs = Boolean(4)
    diagonal_recurrent_tensors = Boolean(5)


class BidirectionalSequenceLSTMOptions(CellOptions):
    TAG = 69
    merge_outputs = Boolean(3)
    time_major = Boolean(4, default=True)
    asymmetric_quantize_inputs = Boolean(5)
