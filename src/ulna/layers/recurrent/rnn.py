"""Recurrent layers without gates: the plain RNN, and the SVDF filter. Operands are laid out as in `lstm`."""

from __future__ import annotations

import numpy as np

from ulna.errors import ModelError
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import INT8, INT16, INT32
from ulna.layers.builder import constant, require_at_most
from ulna.layers.nn.linear import matmul
from ulna.layers.quantized import fixed_point, integer
from ulna.layers.quantized.fixed_point import integer_bias, quantized, rescale, symmetric
from ulna.layers.recurrent.lstm import Activation, as_state, batch_and_features, require_shape
from ulna.layers.recurrent.scanning import scan
from ulna.layers.tensor.elementwise import add, apply, cast, multiply
from ulna.layers.tensor.movement import concat, expand_dims, narrow, reshape, transpose
from ulna.layers.tensor.reduction import reduce


def rnn(
    x: Node, state: Node, input_weights: Node, recurrent_weights: Node, bias: Node, activation: Activation
) -> tuple[Node, Node]:
    """Run a plain RNN along a sequence, and return the output of every step, and of the last."""
    batch, features = batch_and_features(x)
    require_shape(bias, [bias.size], "the bias")
    require_shape(input_weights, [bias.size, features], "the input weights")
    require_shape(recurrent_weights, [bias.size, bias.size], "the recurrent weights")
    from_inputs = add(matmul(x, transpose(input_weights, [1, 0])), bias)
    recurrent_matrix = transpose(recurrent_weights, [1, 0])

    def step(_: Node, output: Node, from_input: Node) -> list[Node]:
        return [apply(activation, add(matmul(output, recurrent_matrix), from_input))] * 2

    state, outputs = scan(step, [from_inputs], [as_state(state, [batch, bias.size])], [recurrent_matrix])
    return outputs, state


def svdf(
    x: Node, state: Node, feature_weights: Node, time_weights: Node, bias: Node | None, rank: int
) -> tuple[Node, Node]:
    """One step on `[batch, features]`, which gives the output and the next state.

    Each filter weighs the features, and then its own last results, which the state holds, oldest first. An output is
    the sum of `rank` neighbouring filters.
    """
    units = _check_svdf(x, feature_weights, time_weights, bias, rank)
    state = _remember(state, matmul(x, transpose(feature_weights, [1, 0])), time_weights.shape[1])
    total = _sum_by_unit(multiply(state, time_weights), units, rank)
    return total if bias is None else add(total, bias), state


def integer_svdf(
    x: Node,
    state: Node,
    feature_weights: Node,
    time_weights: Node,
    bias: Node | None,
    rank: int,
    *,
    output_scale: float,
    output_zero_point: int,
) -> tuple[Node, Node]:
    """`svdf` of dequantized tensors and an int32 bias. The results are integers, and the output is int8."""
    units = _check_svdf(x, feature_weights, time_weights, bias, rank)
    inputs, features = quantized(x, "the input", INT8), symmetric(feature_weights, "the feature weights", INT8)
    past, times = symmetric(state, "the state", INT16), symmetric(time_weights, "the time weights", INT16)
    matrix = transpose(features.integers, [1, 0])
    sums = integer.matmul(inputs.integers, constant(inputs.zero_point, INT8), matrix, constant(0, INT8))
    newest = fixed_point.apply(lambda y: rescale(y, inputs.scale * features.scale / past.scale), INT16, sums)
    state = _remember(past.integers, newest, time_weights.shape[1])
    total = _sum_by_unit(multiply(cast(state, INT32), cast(times.integers, INT32)), units, rank)
    total = total if bias is None else add(total, integer_bias(bias))
    factor = past.scale * times.scale / np.float32(output_scale)
    return fixed_point.apply(lambda y: rescale(y, factor) + output_zero_point, INT8, total), state


def _check_svdf(x: Node, feature_weights: Node, time_weights: Node, bias: Node | None, rank: int) -> Dim:
    """Check an SVDF's operands, and return the number of outputs."""
    if rank < 1 or time_weights.rank != 2:
        raise ModelError(f"the rank must be positive and the time weights a matrix, not {rank} and {time_weights.type}")
    units, memory = time_weights.shape[0] // rank, time_weights.shape[1]
    require_at_most(1, memory, "a filter must remember at least {} step, not {}")
    require_shape(time_weights, [units * rank, memory], "the time weights")
    require_shape(feature_weights, [units * rank, x.shape[1]], "the feature weights")
    if bias is not None:
        require_shape(bias, [units], "the bias")
    return units


def _remember(state: Node, newest: Node, memory: Dim) -> Node:
    """The next state, as `[batch, filters, memory]`."""
    batch, filters = newest.shape
    past = reshape(as_state(state, [batch, filters * memory]), [batch, filters, memory])
    return concat([narrow(past, 2, 1, memory - 1), expand_dims(newest, [2])], 2)


def _sum_by_unit(weighed: Node, units: Dim, rank: int) -> Node:
    batch, _, memory = weighed.shape
    return reduce("add", reshape(weighed, [batch, units, rank * memory]), [2], keep_axes=False)
