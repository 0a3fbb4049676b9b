"""Long short-term memory. The state is an ordinary operand and result, which the caller feeds back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from ulna.errors import ModelError, UnsupportedError
from ulna.ir.graph import Node
from ulna.ir.scalar import functions
from ulna.ir.scalar.dtypes import INT32, is_float
from ulna.ir.types import Quantization
from ulna.layers.recurrent import lstm
from ulna.layers.recurrent.integer_lstm import Intermediates, integer_basic_lstm, integer_lstm
from ulna.layers.recurrent.lstm import Lstm
from ulna.layers.tensor.movement import concat, expand_dims, transpose
from ulna.network.arguments import Operand
from ulna.network.operands import Operands, shared_quantization
from ulna.network.recorder import layer
from ulna.network.tensor import Tensor, Value

CellActivation: TypeAlias = Literal["tanh", "sigmoid", "relu", "relu6", "none"]

_ACTIVATIONS: dict[str, lstm.Activation] = {
    "tanh": lstm.tanh,
    "sigmoid": functions.sigmoid,
    "relu": lambda x: functions.maximum(x, 0),
    "relu6": lambda x: functions.clamp(x, 0, 6),
    "none": lambda x: x,
}


class _Gates(NamedTuple):
    input_weights: Sequence[Operand]
    recurrent_weights: Sequence[Operand]
    biases: Sequence[Operand]
    peephole_weights: Sequence[Operand] | None = None
    norm_weights: Sequence[Operand] | None = None

    def require_count(self, gates: int) -> None:
        for what, operands in self._asdict().items():
            wanted = gates - (what == "peephole_weights")  # the cell gate has none
            if operands is not None and len(operands) != wanted:
                raise ModelError(f"with {gates} gates, {what} must list {wanted} operands, not {len(operands)}")


class Recurrent(Operands):
    """Recurrent layers"""

    @layer
    def lstm(
        self,
        x: Operand,
        output_state: Operand,
        cell_state: Operand,
        input_weights: Sequence[Operand],
        recurrent_weights: Sequence[Operand],
        biases: Sequence[Operand],
        *,
        peephole_weights: Sequence[Operand] | None = None,
        norm_weights: Sequence[Operand] | None = None,
        projection_weights: Operand | None = None,
        projection_bias: Operand | None = None,
        cell_clip: float = 0.0,
        projection_clip: float = 0.0,
        activation: CellActivation = "tanh",
        name: str | None = None,
    ) -> tuple[Tensor, ...]:
        """One step in floats. It gives the next output state, which is also the output, and the next cell state.

        `x` is `[batch, features]`, `output_state` `[batch, outputs]` and `cell_state` `[batch, cells]`. Each list has
        an entry for the input, forget, cell and output gates, in that order, though the cell gate has no peephole.
        Leaving out the input gate's couples it to the forget gate (CIFG). `input_weights` are `[cells, features]`,
        `recurrent_weights` `[cells, outputs]`, `projection_weights` `[outputs, cells]`, and the rest vectors.
        `norm_weights` turn on layer normalization. A clip of 0 is none.
        """
        if self._value(x).quantization is not None:
            raise ModelError("x is quantized, which is for q_lstm and quantized_lstm")
        gates = _Gates(input_weights, recurrent_weights, biases, peephole_weights, norm_weights)
        cell = self._cell(x, gates, projection_weights, projection_bias, cell_clip, projection_clip)
        return self._give_all(self._run(_one_step(self._value(x)), output_state, cell_state, cell, activation)[1:])

    @layer
    def q_lstm(
        self,
        x: Operand,
        output_state: Operand,
        cell_state: Operand,
        input_weights: Sequence[Operand],
        recurrent_weights: Sequence[Operand],
        biases: Sequence[Operand],
        *,
        peephole_weights: Sequence[Operand] | None = None,
        norm_weights: Sequence[Operand] | None = None,
        projection_weights: Operand | None = None,
        projection_bias: Operand | None = None,
        cell_clip: float = 0.0,
        projection_clip: float = 0.0,
        hidden_quantization: Quantization | None = None,
        norm_scales: Sequence[float] | None = None,
        name: str | None = None,
    ) -> tuple[Tensor, ...]:
        """As `lstm`, in fixed point. The states keep their quantization.

        `x`, the output state and the matrices are int8; the cell state, peepholes and norms int16; and the biases plain
        int32. Only `x` and the output state may have a zero point, and the cell state's scale is a power of two.
        A projection needs the `hidden_quantization` of what it takes. Layer normalization needs `norm_scales`: for each
        gate, the scale of what is normalized.
        """
        if self._value(x).quantization is None:
            raise ModelError(f"x must be quantized; plain {self._value(x).stored.dtype} is for lstm")
        gates = _Gates(input_weights, recurrent_weights, biases, peephole_weights, norm_weights)
        cell = self._cell(x, gates, projection_weights, projection_bias, cell_clip, projection_clip)
        step = _one_step(self._value(x))
        return self._give_all(
            self._run(step, output_state, cell_state, cell, "tanh", hidden_quantization, norm_scales)[1:]
        )

    @layer
    def unidirectional_sequence_lstm(
        self,
        x: Operand,
        output_state: Operand,
        cell_state: Operand,
        input_weights: Sequence[Operand],
        recurrent_weights: Sequence[Operand],
        biases: Sequence[Operand],
        *,
        peephole_weights: Sequence[Operand] | None = None,
        norm_weights: Sequence[Operand] | None = None,
        projection_weights: Operand | None = None,
        projection_bias: Operand | None = None,
        cell_clip: float = 0.0,
        projection_clip: float = 0.0,
        activation: CellActivation = "tanh",
        time_major: bool = False,
        hidden_quantization: Quantization | None = None,
        norm_scales: Sequence[float] | None = None,
        name: str | None = None,
    ) -> tuple[Tensor, ...]:
        """`lstm` along a sequence, or `q_lstm` if `x` is quantized. It gives every step's output, then the two states.

        `x` and the outputs are `[batch, time, ...]`, or `[time, batch, ...]` if `time_major`.
        """
        gates = _Gates(input_weights, recurrent_weights, biases, peephole_weights, norm_weights)
        cell = self._cell(x, gates, projection_weights, projection_bias, cell_clip, projection_clip)
        lstm.batch_and_features(self._value(x).stored)

        def turned(sequence: Value) -> Value:
            return sequence if time_major else Value(transpose(sequence.stored, [1, 0, 2]), sequence.quantization)

        outputs, *states = self._run(
            turned(self._value(x)), output_state, cell_state, cell, activation, hidden_quantization, norm_scales
        )
        return self._give_all([turned(outputs), *states])

    @layer
    def quantized_lstm(
        self,
        x: Tensor,
        output_state: Tensor,
        cell_state: Tensor,
        input_weights: Sequence[Tensor],
        recurrent_weights: Sequence[Tensor],
        biases: Sequence[Operand],
        *,
        name: str | None = None,
    ) -> tuple[Tensor, ...]:
        """As `lstm` with four gates and no options, in Arm NN's older fixed point.

        `x` and the output state are uint8 with a scale of 1/128 and a zero point of 128, and the cell state is int16
        with a scale of 1/2048. The eight matrices are uint8 of one quantization, and the biases plain int32.
        """
        gates = _Gates(input_weights, recurrent_weights, biases)
        gates.require_count(4)
        matrices = [self._value(each) for each in (*input_weights, *recurrent_weights)]
        quantization = shared_quantization(matrices)
        if quantization is None:
            raise ModelError("the eight matrices must share one quantization, with one scale")
        inputs, output, cell = map(self._value, (x, output_state, cell_state))
        _require_states(_one_step(inputs).stored, output, cell, self._cell(x, gates))
        order = (0, 2, 1, 3)  # one matrix holds them all, with the cell gate before the forget gate
        weights = concat([concat([matrices[i].stored, matrices[4 + i].stored], 1) for i in order], 0)
        bias = concat([self._value(biases[i], INT32).real() for i in order], 0)
        results = integer_basic_lstm(
            inputs.real(), output.real(), cell.real(), Value(weights, quantization).real(), bias
        )
        return self._give_all(
            [Value(results.output, output.quantization), Value(results.cell_state, cell.quantization)]
        )

    def _cell(
        self,
        x: Operand,
        gates: _Gates,
        projection_weights: Operand | None = None,
        projection_bias: Operand | None = None,
        cell_clip: float = 0,
        projection_clip: float = 0,
    ) -> Lstm:
        count, like = len(gates.input_weights), self._value(x)
        if count not in (3, 4):
            raise ModelError(f"input_weights must list 4 matrices, or 3 without an input gate, not {count}")
        gates.require_count(count)
        if projection_clip and projection_weights is None:
            raise ModelError("the projection has a clip, but no weights")

        def weights(operand: Operand) -> Node:
            return self._value(operand, like.real_dtype).real()

        def bias(operand: Operand) -> Node:
            return weights(operand) if like.quantization is None else self._value(operand, INT32).real()

        peepholes: list[Node | None] = [None] * count
        if gates.peephole_weights is not None:
            peepholes = [*map(weights, gates.peephole_weights)]
            peepholes.insert(-1, None)
        norms = [None] * count if gates.norm_weights is None else map(weights, gates.norm_weights)
        matrices = map(weights, gates.input_weights), map(weights, gates.recurrent_weights)
        *first, forget, candidate, output = map(lstm.Gate, *matrices, map(bias, gates.biases), peepholes, norms)
        return Lstm(
            first[0] if first else None,
            forget,
            candidate,
            output,
            None if projection_weights is None else weights(projection_weights),
            None if projection_bias is None else bias(projection_bias),
            cell_clip,
            projection_clip,
        )

    def _run(
        self,
        x: Value,
        output_state: Operand,
        cell_state: Operand,
        cell: Lstm,
        activation: str,
        hidden: Quantization | None = None,
        norm_scales: Sequence[float] | None = None,
    ) -> list[Value]:
        """The outputs and the last states, for a sequence with time first."""
        output, memory = self._value(output_state, x.real_dtype), self._value(cell_state, x.real_dtype)
        _require_states(x.stored, output, memory, cell)
        if x.quantization is None:
            if hidden is not None or norm_scales is not None:
                raise ModelError("hidden_quantization and norm_scales are for a quantized x")
            if not is_float(x.stored.dtype):
                raise UnsupportedError(f"only floats are supported, not {x.stored.dtype}")
            return [*map(Value, lstm.lstm(x.real(), output.real(), memory.real(), cell, _ACTIVATIONS[activation]))]
        if activation != "tanh":
            raise UnsupportedError(f"an integer LSTM's activation must be tanh, not {activation}")
        inner = _intermediates(cell, output, hidden, norm_scales)
        results = integer_lstm(x.real(), output.real(), memory.real(), cell, inner)
        return [Value(node, like.quantization) for node, like in zip(results, [output, output, memory], strict=True)]


def _one_step(x: Value) -> Value:
    if x.stored.rank != 2:
        raise ModelError(f"x must be [batch, features], not {list(x.stored.shape)}")
    return Value(expand_dims(x.stored, [0]), x.quantization)


def _require_states(x: Node, output: Value, memory: Value, cell: Lstm) -> None:
    """Check the states' shapes.

    A file may give a state any shape of the right size, but here another shape is a mistake.
    """
    output_shape, cell_shape = lstm.state_shapes(x, cell)
    lstm.require_shape(output.stored, output_shape, "the output state")
    lstm.require_shape(memory.stored, cell_shape, "the cell state")


def _intermediates(
    cell: Lstm, output: Value, hidden: Quantization | None, norm_scales: Sequence[float] | None
) -> Intermediates:
    if cell.projection_weights is None:
        if hidden not in (None, output.quantization):
            raise ModelError("without a projection the hidden value is the output, and must be quantized as that is")
        hidden = output.quantization
    if hidden is None or isinstance(hidden.scale, tuple) or isinstance(hidden.zero_point, tuple):
        what = "the output state must be quantized" if cell.projection_weights is None else "give hidden_quantization"
        raise ModelError(f"{what}, with one scale")
    if norm_scales is not None and cell.forget_gate.norm_weights is None:
        raise ModelError("norm_scales are for a layer with norm_weights")
    return Intermediates(hidden.scale, hidden.zero_point, norm_scales or ())
