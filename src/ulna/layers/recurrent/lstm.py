"""Long short-term memory in floats, as TFLite and Arm NN define it. `integer_lstm` has the quantized forms.

A sequence is `[time, batch, features]`, and a matrix of weights has a row for each of its results.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ulna.errors import ModelError
from ulna.ir import scalar
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.scalar import Expr, functions
from ulna.layers.builder import require_equal
from ulna.layers.nn.linear import matmul
from ulna.layers.nn.normalization import standardize
from ulna.layers.recurrent.scanning import scan
from ulna.layers.tensor.elementwise import add, apply, clamp, multiply
from ulna.layers.tensor.movement import concat, places, reshape, split, transpose

Activation: TypeAlias = Callable[[Expr], Expr]

_NORM_EPSILON = 1e-8


def tanh(x: Expr) -> Expr:
    return scalar.call("tanh", x)


@dataclass(frozen=True, eq=False)
class Gate:
    """One gate's parameters.

    `recurrent_weights` may be a vector, for a diagonal matrix. With `norm_weights`, the bias follows the norm.
    """

    input_weights: Node
    recurrent_weights: Node
    bias: Node
    peephole_weights: Node | None = None
    norm_weights: Node | None = None


@dataclass(frozen=True, eq=False)
class Lstm:
    """An LSTM's parameters. With no input gate, a cell takes in as much as it forgets (CIFG). A clip of 0 is none."""

    input_gate: Gate | None
    forget_gate: Gate
    cell_gate: Gate
    output_gate: Gate
    projection_weights: Node | None = None
    projection_bias: Node | None = None
    cell_clip: float = 0
    projection_clip: float = 0

    @property
    def gates(self) -> list[Gate]:
        return [gate for gate in (self.input_gate, self.forget_gate, self.cell_gate, self.output_gate) if gate]

    @property
    def matrices_of_a_step(self) -> list[Node]:
        return [each for each in (*(gate.recurrent_weights for gate in self.gates), self.projection_weights) if each]


class Results(NamedTuple):
    """The output of every step, and the state after the last."""

    outputs: Node
    output_state: Node
    cell_state: Node


class BasicResults(NamedTuple):
    """The new state, and the operand and the result of the one product."""

    output: Node
    cell_state: Node
    joined: Node
    sums: Node


def require_shape(x: Node, shape: Sequence[Dim], what: str) -> None:
    if x.rank != len(shape):
        raise ModelError(f"{what} must have rank {len(shape)}, not shape {list(x.shape)}")
    for axis, (size, wanted) in enumerate(zip(x.shape, shape, strict=True)):
        require_equal(size, wanted, f"axis {axis} of {what} has size {{}}, but must have {{}}")


def batch_and_features(sequence: Node) -> tuple[Dim, Dim]:
    if sequence.rank != 3:
        raise ModelError(f"a sequence must have axes for time, batch and features, not shape {list(sequence.shape)}")
    return sequence.shape[1], sequence.shape[2]


def as_state(x: Node, shape: Sequence[Dim]) -> Node:
    """Reshape a state, since files give it any shape that has the right number of elements."""
    require_equal(x.size, shape[0] * shape[1], "a state of {} elements does not suit a batch that needs {}")
    return reshape(x, shape)


def state_shapes(x: Node, layer: Lstm) -> tuple[tuple[Dim, Dim], tuple[Dim, Dim]]:
    """Return the shapes of the output state and the cell state, once every part of the layer is found to fit."""
    batch, features = batch_and_features(x)
    cells = outputs = layer.forget_gate.bias.size
    if layer.projection_weights is not None:
        outputs = layer.projection_weights.size // cells if cells != 0 else 0
        require_shape(layer.projection_weights, [outputs, cells], "the projection's weights")
    if layer.projection_bias is not None:
        if layer.projection_weights is None:
            raise ModelError("the projection has a bias, but no weights")
        require_shape(layer.projection_bias, [outputs], "the projection's bias")
    for gate in layer.gates:
        require_shape(gate.input_weights, [cells, features], "a gate's input weights")
        require_shape(_as_matrix(gate.recurrent_weights), [cells, outputs], "a gate's recurrent weights")
        for vector in filter(None, [gate.bias, gate.peephole_weights, gate.norm_weights]):
            require_shape(vector, [cells], "a gate's bias, peephole or norm")
    if len({gate.norm_weights is None for gate in layer.gates}) > 1:
        raise ModelError("either every gate must have a layer norm, or none")
    if len({gate.peephole_weights is None for gate in layer.gates if gate is not layer.cell_gate}) > 1:
        raise ModelError("either the input, forget and output gates must all have a peephole, or none")
    if not (layer.cell_clip >= 0 and layer.projection_clip >= 0):
        raise ModelError("a clip must not be negative")
    return (batch, outputs), (batch, cells)


def side_by_side(matrices: Sequence[Node]) -> Node:
    """The right operand of one product that serves several gates."""
    return transpose(concat([_as_matrix(each) for each in matrices], 0), [1, 0])


def by_gate(sums: Node, layer: Lstm) -> dict[Gate, Node]:
    """Split the product of `side_by_side` matrices into each gate's part."""
    return dict(zip(layer.gates, split(sums, -1, [gate.bias.size for gate in layer.gates]), strict=True))


def _as_matrix(weights: Node) -> Node:
    if weights.rank != 1:
        return weights
    rows, columns = (places(weights.size, axis, 2) for axis in (0, 1))
    return apply(lambda i, j, weight: scalar.select(functions.equal(i, j), weight, 0), rows, columns, weights)


def lstm(x: Node, output_state: Node, cell_state: Node, layer: Lstm, activation: Activation = tanh) -> Results:
    """Run an LSTM along a sequence.

    `activation` is that of the cell gate and of the output. The other gates are sigmoids.
    """
    output_shape, cell_shape = state_shapes(x, layer)
    recurrent_weights = side_by_side([gate.recurrent_weights for gate in layer.gates])
    projection = layer.projection_weights and transpose(layer.projection_weights, [1, 0])
    from_inputs = matmul(x, side_by_side([gate.input_weights for gate in layer.gates]))
    if layer.forget_gate.norm_weights is None:
        from_inputs = add(from_inputs, concat([gate.bias for gate in layer.gates], 0))

    def step(_: Node, output: Node, cell: Node, from_input: Node) -> list[Node]:
        sums = by_gate(add(matmul(output, recurrent_weights), from_input), layer)

        def opening(gate: Gate, cell: Node, function: Activation = functions.sigmoid) -> Node:
            return apply(function, _gate_input(gate, sums[gate], cell))

        kept = opening(layer.forget_gate, cell)
        taken = opening(layer.input_gate, cell) if layer.input_gate else apply(lambda share: 1 - share, kept)
        cell = add(multiply(kept, cell), multiply(taken, opening(layer.cell_gate, cell, activation)))
        cell = _clipped(cell, layer.cell_clip)
        output = multiply(opening(layer.output_gate, cell), apply(activation, cell))
        if projection is not None:
            output = matmul(output, projection)
            output = add(output, layer.projection_bias) if layer.projection_bias else output
            output = _clipped(output, layer.projection_clip)
        return [output, cell, output]

    initial = as_state(output_state, output_shape), as_state(cell_state, cell_shape)
    output_state, cell_state, outputs = scan(step, [from_inputs], initial, layer.matrices_of_a_step)
    return Results(outputs, output_state, cell_state)


def _gate_input(gate: Gate, total: Node, cell: Node) -> Node:
    if gate.peephole_weights is not None:
        total = add(total, multiply(cell, gate.peephole_weights))
    if gate.norm_weights is None:
        return total
    return add(multiply(standardize(total, [-1], _NORM_EPSILON).result, gate.norm_weights), gate.bias)


def _clipped(x: Node, clip: float) -> Node:
    return clamp(x, -clip, clip) if clip else x


def check_basic(x: Node, output_state: Node, cell_state: Node, weights: Node, bias: Node) -> None:
    cells = bias.size // 4
    require_shape(bias, [4 * cells], "the bias")
    require_shape(weights, [4 * cells, x.shape[1] + cells], "the weights")
    require_shape(output_state, [x.shape[0], cells], "the output state")
    require_shape(cell_state, [x.shape[0], cells], "the cell state")


def basic_lstm(x: Node, output_state: Node, cell_state: Node, weights: Node, bias: Node) -> BasicResults:
    """One step on `[batch, features]`, with no options.

    The rows of `weights` are the input, cell, forget and output gates'. Its columns take `x`, then the output state.
    """
    check_basic(x, output_state, cell_state, weights, bias)
    joined = concat([x, output_state], 1)
    sums = add(matmul(joined, transpose(weights, [1, 0])), bias)
    taken, candidate, kept, shown = split(sums, 1, [bias.size // 4] * 4)
    taken, kept, shown = (apply(functions.sigmoid, each) for each in (taken, kept, shown))
    cell = add(multiply(taken, apply(tanh, candidate)), multiply(kept, cell_state))
    return BasicResults(multiply(shown, apply(tanh, cell)), cell, joined, sums)
