"""Every ONNX operator that Ulna runs, with its lowering."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from ulna.importers.onnx.layer import Lowering
from ulna.importers.onnx.lowerings import (
    elementwise,
    generators,
    indexing,
    linear,
    movement,
    normalization,
    quantized,
    reduction,
    windows,
)
from ulna.importers.onnx.lowerings.elementwise import binary, unary, variadic
from ulna.scalar import call, functions


@dataclass(frozen=True)
class Domain:
    """A newer opset may change what an operator means, so one is refused until its changes have been read."""

    opsets: range
    lowerings: Mapping[str, Lowering]


_STANDARD: dict[str, Lowering] = {
    "Abs": unary(operator.abs),
    "Add": binary(operator.add),
    "And": binary(operator.and_),
    "ArgMax": partial(reduction.arg_reduce, "max"),
    "ArgMin": partial(reduction.arg_reduce, "min"),
    "AveragePool": windows.average_pool,
    "BatchNormalization": normalization.batch_normalization,
    "Cast": elementwise.cast,
    "CastLike": elementwise.cast_like,
    "Ceil": unary(partial(call, "ceil")),
    "Clip": elementwise.clip,
    "Concat": movement.concat,
    "Constant": generators.constant,
    "ConstantOfShape": generators.constant_of_shape,
    "Conv": windows.conv,
    "Cos": unary(partial(call, "cos")),
    "DequantizeLinear": quantized.dequantize_linear,
    "Div": binary(operator.truediv),
    "Equal": binary(functions.equal),
    "Erf": unary(partial(call, "erf")),
    "Exp": unary(partial(call, "exp")),
    "Expand": movement.expand,
    "Flatten": movement.flatten,
    "Floor": unary(partial(call, "floor")),
    "Gather": indexing.gather,
    "GatherND": indexing.gather_nd,
    "Gemm": linear.gemm,
    "GlobalAveragePool": windows.global_average_pool,
    "GlobalMaxPool": windows.global_max_pool,
    "Greater": binary(operator.gt),
    "GreaterOrEqual": binary(operator.ge),
    "HardSigmoid": elementwise.hard_sigmoid,
    "HardSwish": elementwise.hard_swish,
    "Identity": movement.identity,
    "LayerNormalization": normalization.layer_normalization,
    "LeakyRelu": elementwise.leaky_relu,
    "Less": binary(operator.lt),
    "LessOrEqual": binary(operator.le),
    "Log": unary(partial(call, "log")),
    "MatMul": linear.matmul,
    "Max": variadic(functions.maximum),
    "MaxPool": windows.max_pool,
    "Min": variadic(functions.minimum),
    "Mul": binary(operator.mul),
    "Neg": unary(operator.neg),
    "Not": unary(operator.invert),
    "Or": binary(operator.or_),
    "Pad": movement.pad,
    "Pow": elementwise.power,
    "QuantizeLinear": quantized.quantize_linear,
    "Reciprocal": elementwise.reciprocal,
    "ReduceL1": reduction.reduce_l1,
    "ReduceL2": reduction.reduce_l2,
    "ReduceLogSum": reduction.reduce_log_sum,
    "ReduceLogSumExp": reduction.reduce_log_sum_exp,
    "ReduceMax": partial(reduction.reduce, "max"),
    "ReduceMean": reduction.reduce_mean,
    "ReduceMin": partial(reduction.reduce, "min"),
    "ReduceProd": partial(reduction.reduce, "mul"),
    "ReduceSum": reduction.reduce_sum,
    "ReduceSumSquare": reduction.reduce_sum_square,
    "Relu": elementwise.relu,
    "Reshape": movement.reshape,
    "Round": unary(partial(call, "rint")),
    "Shape": generators.shape,
    "Sigmoid": elementwise.sigmoid,
    "Sin": unary(partial(call, "sin")),
    "Size": generators.size,
    "Slice": indexing.slice_,
    "Softmax": normalization.softmax,
    "Split": movement.split,
    "Sqrt": unary(partial(call, "sqrt")),
    "Squeeze": movement.squeeze,
    "Sub": binary(operator.sub),
    "Sum": variadic(operator.add),
    "Tanh": unary(partial(call, "tanh")),
    "Transpose": movement.transpose,
    "Unsqueeze": movement.unsqueeze,
    "Where": elementwise.where,
    "Xor": binary(operator.xor),
}

DOMAINS = {"": Domain(range(7, 30), _STANDARD)}
