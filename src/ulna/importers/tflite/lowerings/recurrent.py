"""LSTMs, RNNs and SVDF. Each keeps its state in inputs that it updates in place.

A float input with quantized weights is computed in float32, where LiteRT would round the input to 8 bits first.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.tflite import recurrent_options as tables
from ulna.importers.tflite.operation import Lowering, Operation
from ulna.ir import scalar
from ulna.ir.graph import Node
from ulna.ir.scalar import functions
from ulna.ir.scalar.dtypes import FLOAT32, INT8, INT32, UINT8, is_float
from ulna.ir.types import Quantization, quantization_arrays
from ulna.layers.builder import constant
from ulna.layers.quantized.conversion import dequantize
from ulna.layers.recurrent import lstm, rnn
from ulna.layers.recurrent.integer_lstm import Intermediates, integer_basic_lstm, integer_lstm
from ulna.layers.tensor import elementwise
from ulna.layers.tensor.indexing import Range, subscript
from ulna.layers.tensor.movement import concat, expand_dims, squeeze, transpose

_ACTIVATIONS: dict[str, lstm.Activation] = {
    "NONE": lambda x: x,
    "RELU": lambda x: functions.maximum(x, 0),
    "RELU6": lambda x: functions.clamp(x, 0, 6),
    "RELU_N1_TO_1": lambda x: functions.clamp(x, -1, 1),
    "SIGN_BIT": lambda x: scalar.cast(scalar.bitcast(x, INT32) < 0, FLOAT32),
    "TANH": lstm.tanh,
}


# LSTM


@dataclass(frozen=True)
class _Positions:
    """Where each group of a cell's inputs starts. A group for the gates has the input, forget, cell and output's."""

    weights: int
    """Four input matrices, four recurrent ones, three peepholes, four biases, and the projection with its bias."""
    states: int
    norms: int | None = None
    auxiliary_weights: int | None = None


_ONE_WAY = _Positions(weights=1, states=18, norms=20)
_FORWARD = _Positions(weights=1, states=35, auxiliary_weights=40)
_BACKWARD = _Positions(weights=18, states=37, auxiliary_weights=44)


def lstm_(op: Operation) -> Node | Sequence[Node]:
    options = op.options(tables.LSTMOptions)
    if options.kernel_type == "BASIC":
        return _basic_lstm(op, options)
    return squeeze(_one_way_lstm(op, options, expand_dims(op.stored(0, rank=2), [0])), [0])


def unidirectional_sequence_lstm(op: Operation) -> Node:
    options = op.options(tables.UnidirectionalSequenceLSTMOptions)
    x = _turned(op.stored(0, rank=3), options.time_major)
    return _turned(_one_way_lstm(op, options, x), options.time_major)


def bidirectional_sequence_lstm(op: Operation) -> list[Node]:
    options = op.options(tables.BidirectionalSequenceLSTMOptions)
    return _both_ways(
        op,
        options,
        lambda x: _float_lstm(op, options, x, _FORWARD),
        lambda x: _float_lstm(op, options, x, _BACKWARD),
        auxiliary=39,
        is_weighted=op.has_input(41),
    )


def _one_way_lstm(op: Operation, options: tables.CellOptions, x: Node) -> Node:
    """Lower one direction of an LSTM. `x` is the input as it is stored, with time first."""
    quantization = op.quantization(0)
    if quantization is None:
        return _float_lstm(op, options, _float32(x), _ONE_WAY)
    if options.fused_activation_function != "TANH":
        raise UnsupportedError(f"an integer LSTM's activation must be TANH, not {options.fused_activation_function}")
    layer = _cell(op, options, _ONE_WAY, op.input)
    results = integer_lstm(dequantize(x, quantization), op.input(18), op.input(19), layer, _intermediates(op, layer))
    return _keep_state(op, _ONE_WAY, results)


def _float_lstm(op: Operation, options: tables.CellOptions, x: Node, positions: _Positions) -> Node:
    layer = _cell(op, options, positions, lambda position: _floats(op, position))
    states = _floats(op, positions.states), _floats(op, positions.states + 1)
    return _keep_state(op, positions, lstm.lstm(x, *states, layer, _ACTIVATIONS[options.fused_activation_function]))


def _keep_state(op: Operation, positions: _Positions, results: lstm.Results) -> Node:
    op.update(positions.states, results.output_state)
    op.update(positions.states + 1, results.cell_state)
    return results.outputs


def _cell(op: Operation, options: tables.CellOptions, positions: _Positions, read: Callable[[int], Node]) -> lstm.Lstm:
    first = positions.weights

    def optional(start: int | None, offset: int | None) -> Node | None:
        return None if start is None or offset is None or not op.has_input(start + offset) else read(start + offset)

    def gate(number: int, peephole: int | None) -> lstm.Gate:
        weights = _widened(read(first + number), optional(positions.auxiliary_weights, number))
        recurrent_weights, bias = read(first + 4 + number), read(first + 11 + number)
        return lstm.Gate(weights, recurrent_weights, bias, optional(first, peephole), optional(positions.norms, number))

    has_input_gate = any(op.has_input(first + offset) for offset in (0, 4, 11))
    gates = gate(0, 8) if has_input_gate else None, gate(1, 9), gate(2, None), gate(3, 10)
    return lstm.Lstm(*gates, optional(first, 15), optional(first, 16), options.cell_clip, options.proj_clip)


def _intermediates(op: Operation, layer: lstm.Lstm) -> Intermediates:
    """Read the quantization inside an LSTM.

    The file has one for each of the four gates, and then the hidden value's.
    """
    records = op.intermediate_quantizations()
    if len(records) != 5:
        raise UnsupportedError(f"an integer LSTM must have 16-bit gates and 5 intermediates, not {len(records)}")
    scale, zero_point = _scale_and_zero_point(records[4], "the last intermediate")
    normalized = records[4 - len(layer.gates) : 4] if layer.forget_gate.norm_weights else []
    norm_scales = [_scale_and_zero_point(each, "a layer norm's intermediate")[0] for each in normalized]
    # Before a projection LiteRT negates the zero point, which changes only where the hidden value saturates.
    return Intermediates(scale, -zero_point if layer.projection_weights else zero_point, norm_scales)


def _basic_lstm(op: Operation, options: tables.LSTMOptions) -> Sequence[Node]:
    """Lower the basic LSTM. The inputs are the tensor, the output state, the weights, the bias and the cell state."""
    if options.fused_activation_function != "TANH" or options.cell_clip or options.proj_clip:
        raise UnsupportedError("the basic kernel takes only TANH, and no clip")
    if is_float(op.stored(0, rank=2).dtype):
        results = lstm.basic_lstm(*(_floats(op, position) for position in (0, 1, 4, 2, 3)))
    else:
        results = integer_basic_lstm(*map(op.input, (0, 1, 4, 2, 3)))
    op.update(1, results.output)
    op.update(4, results.cell_state)
    return results


# RNN and SVDF


def rnn_(op: Operation) -> Node:
    activation = op.options(tables.RNNOptions).fused_activation_function
    return squeeze(_rnn(op, activation, expand_dims(_floats(op, 0, rank=2), [0])), [0])


def unidirectional_sequence_rnn(op: Operation) -> Node:
    options = op.options(tables.SequenceRNNOptions)
    x = _turned(_floats(op, 0, rank=3), options.time_major)
    return _turned(_rnn(op, options.fused_activation_function, x), options.time_major)


def bidirectional_sequence_rnn(op: Operation) -> list[Node]:
    options = op.options(tables.BidirectionalSequenceRNNOptions)
    return _both_ways(
        op,
        options,
        lambda x: _rnn(op, options.fused_activation_function, x, first=1, auxiliary_weights=10),
        lambda x: _rnn(op, options.fused_activation_function, x, first=5, auxiliary_weights=11),
        auxiliary=9,
        is_weighted=op.has_input(10),
    )


def _rnn(op: Operation, activation: str, x: Node, first: int = 1, auxiliary_weights: int | None = None) -> Node:
    """Lower one direction of an RNN.

    From `first` on, the inputs are the input weights, the recurrent weights, the bias and the state.
    """
    weights, recurrent_weights, bias, state = (_floats(op, first + offset) for offset in range(4))
    if auxiliary_weights is not None and op.has_input(auxiliary_weights):
        weights = _widened(weights, _floats(op, auxiliary_weights))
    outputs, state = rnn.rnn(x, state, weights, recurrent_weights, bias, _ACTIVATIONS[activation])
    op.update(first + 3, state)
    return outputs


def svdf(op: Operation) -> Node:
    """Lower SVDF. The inputs are the tensor, the feature weights, the time weights, an optional bias and the state."""
    options = op.options(tables.SVDFOptions)
    activation = options.fused_activation_function
    if is_float(op.stored(0, rank=2).dtype):
        x, state, features, times = (_floats(op, position) for position in (0, 4, 1, 2))
        output, state = rnn.svdf(x, state, features, times, _floats(op, 3) if op.has_input(3) else None, options.rank)
        output = elementwise.apply(_ACTIVATIONS[activation], output)
    else:
        if activation not in ("NONE", "RELU"):
            raise UnsupportedError(f"an integer SVDF's activation must be NONE or RELU, not {activation}")
        scale, zero_point = _scale_and_zero_point(op.quantization_of_output(0), "the output")
        x, state, features, times = map(op.input, (0, 4, 1, 2))
        bias = op.input(3) if op.has_input(3) else None
        output, state = rnn.integer_svdf(
            x, state, features, times, bias, options.rank, output_scale=scale, output_zero_point=zero_point
        )
        output = elementwise.clamp(output, zero_point if activation == "RELU" else None)
    op.update(4, state)
    return output


# Sequences and operands


def _both_ways(
    op: Operation,
    options: tables.BidirectionalSequenceLSTMOptions | tables.BidirectionalSequenceRNNOptions,
    forward: Callable[[Node], Node],
    backward: Callable[[Node], Node],
    *,
    auxiliary: int,
    is_weighted: bool,
) -> list[Node]:
    """Run a recurrent layer in both directions.

    An auxiliary input with weights of its own is more features for both directions.

    Without weights, it is what the backward direction reads in place of the input.
    """
    for_forward = for_backward = _turned(_floats(op, 0, rank=3), options.time_major)
    if is_weighted or op.has_input(auxiliary):
        for_backward = _turned(_floats(op, auxiliary, rank=3), options.time_major)
    if is_weighted:
        for_forward = for_backward = concat([for_forward, for_backward], 2)
    outputs = [forward(for_forward), _reversed(backward(_reversed(for_backward)))]
    return [_turned(each, options.time_major) for each in ([concat(outputs, 2)] if options.merge_outputs else outputs)]


def _widened(weights: Node, auxiliary_weights: Node | None) -> Node:
    return weights if auxiliary_weights is None else concat([weights, auxiliary_weights], -1)


def _turned(sequence: Node, is_time_major: bool) -> Node:
    """Convert between the file's order of axes and the one with time first, either way."""
    return sequence if is_time_major else transpose(sequence, [1, 0, 2])


def _reversed(sequence: Node) -> Node:
    return subscript(sequence, [Range(step=-1)])


def _floats(op: Operation, position: int, *, rank: int | None = None) -> Node:
    """Read an input as floats.

    Constant weights become floats at once, so that a long sequence's loop has them as constants too.
    """
    stored, quantization = op.stored(position), op.quantization(position)
    real = op.input(position, rank=rank)  # which also checks the scales against the shape
    if stored.array is None or quantization is None:
        return _float32(real)
    scales, zero_points = quantization_arrays(quantization, stored.rank)
    if stored.dtype == UINT8:
        # Old converters stored signed weights under this type, and LiteRT still reads them so.
        return constant(stored.array.view(INT8) * scales, FLOAT32)
    return constant((stored.array - zero_points).astype(FLOAT32) * scales)


def _float32(x: Node) -> Node:
    if x.dtype != FLOAT32:
        raise UnsupportedError(f"unquantized {x.dtype} is not supported")
    return x


def _scale_and_zero_point(quantization: Quantization | None, what: str) -> tuple[float, int]:
    if quantization is None or isinstance(quantization.scale, tuple) or isinstance(quantization.zero_point, tuple):
        raise ModelError(f"in an integer layer, {what} must be quantized with one scale")
    return quantization.scale, quantization.zero_point


LOWERINGS: dict[str, Lowering] = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": bidirectional_sequence_lstm,
    "BIDIRECTIONAL_SEQUENCE_RNN": bidirectional_sequence_rnn,
    "LSTM": lstm_,
    "RNN": rnn_,
    "SVDF": svdf,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": unidirectional_sequence_lstm,
    "UNIDIRECTIONAL_SEQUENCE_RNN": unidirectional_sequence_rnn,
}
