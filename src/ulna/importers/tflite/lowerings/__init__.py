"""The operators that Ulna supports. To add one, write its function, give it a row here, and test it against LiteRT.

A lowering computes on real numbers, and leaves quantization to `Operation` and the passes.
"""

from __future__ import annotations

from ulna.importers.tflite import options
from ulna.importers.tflite.lowerings import activations, arithmetic, indexing, linear, movement, pictures, reduction
from ulna.importers.tflite.lowerings.arithmetic import binary, fused, unary
from ulna.importers.tflite.operation import Lowering
from ulna.scalar import call, functions

LOWERINGS: dict[str, Lowering] = {
    # Products
    "BATCH_MATMUL": linear.batch_matmul,
    "CONV_2D": linear.conv_2d,
    "DEPTHWISE_CONV_2D": linear.depthwise_conv_2d,
    "FULLY_CONNECTED": linear.fully_connected,
    # Pictures
    "AVERAGE_POOL_2D": pictures.average_pool_2d,
    "MAX_POOL_2D": pictures.max_pool_2d,
    "RESIZE_BILINEAR": pictures.resize_bilinear,
    "RESIZE_NEAREST_NEIGHBOR": pictures.resize_nearest_neighbor,
    # Activations
    "HARD_SWISH": unary(activations.hard_swish),
    "LEAKY_RELU": activations.leaky_relu,
    "LOGISTIC": unary(functions.sigmoid),
    "PRELU": binary(activations.prelu),
    "RELU": activations.rectifier("RELU"),
    "RELU6": activations.rectifier("RELU6"),
    "RELU_0_TO_1": activations.rectifier("RELU_0_TO_1"),
    "RELU_N1_TO_1": activations.rectifier("RELU_N1_TO_1"),
    "TANH": unary("tanh"),
    # Functions of one element
    "ABS": unary("abs"),
    "CEIL": unary("ceil"),
    "COS": unary("cos"),
    "EXP": unary("exp"),
    "FLOOR": unary("floor"),
    "LOG": unary("log"),
    "NEG": unary("neg"),
    "ROUND": unary("rint"),
    "RSQRT": unary(lambda x: 1 / call("sqrt", x)),
    "SIN": unary("sin"),
    "SQRT": unary("sqrt"),
    "SQUARE": unary(lambda x: x * x),
    # Arithmetic
    "ADD": fused("add", options.AddOptions),
    "DIV": fused("div", options.DivOptions),
    "FLOOR_DIV": binary(functions.floor_divide),
    "FLOOR_MOD": binary(functions.floor_modulo),
    "MAXIMUM": binary("max"),
    "MINIMUM": binary("min"),
    "MUL": fused("mul", options.MulOptions),
    "SQUARED_DIFFERENCE": binary(lambda a, b: (a - b) * (a - b)),
    "SUB": fused("sub", options.SubOptions),
    # Comparisons and logic
    "EQUAL": binary("eq"),
    "GREATER": binary(lambda a, b: a > b),
    "GREATER_EQUAL": binary(lambda a, b: a >= b),
    "LESS": binary("lt"),
    "LESS_EQUAL": binary("le"),
    "LOGICAL_AND": binary("and"),
    "LOGICAL_NOT": unary("not"),
    "LOGICAL_OR": binary("or"),
    "NOT_EQUAL": binary("ne"),
    "SELECT_V2": arithmetic.select,
    # Conversions
    "CAST": arithmetic.cast,
    "DEQUANTIZE": arithmetic.dequantize,
    "QUANTIZE": arithmetic.quantize,
    # Reductions
    "ARG_MAX": reduction.arg_reducer("max"),
    "ARG_MIN": reduction.arg_reducer("min"),
    "MEAN": reduction.mean,
    "REDUCE_ALL": reduction.reducer("min"),
    "REDUCE_ANY": reduction.reducer("max"),
    "REDUCE_MAX": reduction.reducer("max"),
    "REDUCE_MIN": reduction.reducer("min"),
    "REDUCE_PROD": reduction.reducer("mul"),
    "SOFTMAX": reduction.softmax,
    "SUM": reduction.reducer("add"),
    # Movement
    "CONCATENATION": movement.concatenation,
    "EXPAND_DIMS": movement.expand_dims,
    "PACK": movement.pack,
    "PAD": movement.pad,
    "PADV2": movement.pad,
    "RESHAPE": movement.reshape,
    "SHAPE": movement.shape,
    "SPLIT": movement.split,
    "SPLIT_V": movement.split_v,
    "SQUEEZE": movement.squeeze,
    "TRANSPOSE": movement.transpose,
    "UNPACK": movement.unpack,
    # Indexing
    "GATHER": indexing.gather,
    "GATHER_ND": indexing.gather_nd,
    "SLICE": indexing.slice_,
    "STRIDED_SLICE": indexing.strided_slice,
}
