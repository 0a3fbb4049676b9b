"""Convolutions and matrix products. Weights are laid out as in Arm NN."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from ulna.errors import ModelError, UnsupportedError
from ulna.ir import dims
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import INT16, INT32, INT64, is_integer
from ulna.ir.types import Quantization
from ulna.layers.armnn import matrices
from ulna.layers.armnn.layouts import Layout, channel_axis, in_layout
from ulna.layers.builder import require_equal
from ulna.layers.nn import linear
from ulna.layers.nn.transposed import conv_transpose
from ulna.layers.nn.windows import window_over
from ulna.layers.quantized.conversion import dequantize_bias
from ulna.layers.tensor import elementwise
from ulna.layers.tensor.movement import move_axis, reshape, transpose
from ulna.network.arguments import Operand, Padding, PictureLayout, VolumeLayout, for_each_axis
from ulna.network.operands import Operands
from ulna.network.recorder import layer
from ulna.network.tensor import Tensor

_WEIGHT_ORDERS = {"NHWC": (1, 2, 3, 0), "NCHW": (2, 3, 1, 0)}
"""From the weights of a layer on pictures to `[height, width, channels, outputs]`."""


class Linear(Operands):
    """Convolutions and matrix products"""

    @layer
    def convolution_2d(
        self,
        x: Operand,
        weights: Operand,
        bias: Operand | None = None,
        *,
        strides: int | Sequence[int] = 1,
        dilations: int | Sequence[int] = 1,
        padding: Padding = "valid",
        groups: int = 1,
        layout: PictureLayout = "NHWC",
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Weights are `[outputs, height, width, channels / groups]`. For NCHW their channels come second."""

        def convolved(y: Node, w: Node, b: Node | None) -> Node:
            _weights_shape(w, 4)
            return _convolve(y, transpose(w, _WEIGHT_ORDERS[layout]), b, strides, dilations, padding, groups, layout)

        return self._weighted(convolved, x, weights, bias, quantization)

    @layer
    def depthwise_convolution_2d(
        self,
        x: Operand,
        weights: Operand,
        bias: Operand | None = None,
        *,
        strides: int | Sequence[int] = 1,
        dilations: int | Sequence[int] = 1,
        padding: Padding = "valid",
        layout: PictureLayout = "NHWC",
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """In either layout weights are `[1, height, width, outputs]`. Each channel gives as many neighbouring outputs.

        If the number of channels is dynamic, there must be as many as there are outputs.
        """

        def convolved(y: Node, w: Node, b: Node | None) -> Node:
            first, *_, outputs = _weights_shape(w, 4)
            if first != 1:
                raise ModelError(f"the weights must be [1, height, width, outputs], not {list(w.shape)}")
            channels = y.shape[channel_axis(layout)] if y.rank == len(layout) else None
            groups = channels if isinstance(channels, int) else outputs
            return _convolve(y, move_axis(w, 0, 2), b, strides, dilations, padding, groups, layout)

        return self._weighted(convolved, x, weights, bias, quantization)

    @layer
    def convolution_3d(
        self,
        x: Operand,
        weights: Operand,
        bias: Operand | None = None,
        *,
        strides: int | Sequence[int] = 1,
        dilations: int | Sequence[int] = 1,
        padding: Padding = "valid",
        layout: VolumeLayout = "NDHWC",
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """In either layout weights are `[depth, height, width, channels, outputs]`."""
        return self._weighted(
            lambda y, w, b: _convolve(y, w, b, strides, dilations, padding, 1, layout), x, weights, bias, quantization
        )

    @layer
    def transpose_convolution_2d(
        self,
        x: Operand,
        weights: Operand,
        bias: Operand | None = None,
        *,
        strides: int | Sequence[int] = 1,
        padding: Padding = "valid",
        output_size: tuple[int, int] | None = None,
        layout: PictureLayout = "NHWC",
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Weights are as for `convolution_2d`, and `padding` is cut from the result.

        An axis of size `n` gives `(n - 1) * stride + window` less the padding, or `n * stride` for `"same"`.
        `output_size` sets the height and the width instead.
        """
        steps = for_each_axis(strides, 2, "strides")

        def convolved(y: Node, w: Node, b: Node | None) -> Node:
            _weights_shape(w, 4)
            w = transpose(w, _WEIGHT_ORDERS[layout])
            before, output = _transposed_extent(y.shape[1:-1], w.shape[:2], steps, padding, output_size)
            return conv_transpose(y, w, b, steps, (1, 1), before, output)

        return self._weighted(
            lambda y, w, b: in_layout(lambda z: convolved(z, w, b), y, layout), x, weights, bias, quantization
        )

    @layer
    def fully_connected(
        self,
        x: Operand,
        weights: Operand,
        bias: Operand | None = None,
        *,
        transpose_weights: bool = False,
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Flattens `x` to `[batch, inputs]`. Weights are `[inputs, outputs]`, unless `transpose_weights` swaps them."""

        def product(y: Node, w: Node, b: Node | None) -> Node:
            if y.rank < 2 or w.rank != 2:
                raise ModelError(f"x needs a batch axis and more, and the weights two axes, not {y.type} and {w.type}")
            w = transpose(w, [1, 0]) if transpose_weights else w
            inputs = require_equal(dims.product(y.shape[1:]), w.shape[0], "x has {} inputs, but the weights are for {}")
            result = linear.matmul(reshape(y, [y.shape[0], inputs]), w)
            if b is None:
                return result
            require_equal(b.size, w.shape[1], "a bias of {} elements does not suit {} outputs")
            return elementwise.add(result, b)

        return self._weighted(product, x, weights, bias, quantization)

    @layer
    def batch_matmul(
        self,
        a: Operand,
        b: Operand,
        *,
        form_of_a: Literal["plain", "transpose", "adjoint"] = "plain",
        form_of_b: Literal["plain", "transpose", "adjoint"] = "plain",
        layout: Literal["NCHW", "NHWC", "NCDHW", "NDHWC"] = "NCHW",
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Multiplies the matrices on the last two axes, or on H and W if channels come last. Other axes broadcast.

        As in Arm NN, `"adjoint"` is the adjugate: the transposed cofactors of a square matrix.
        """

        def product(left: Node, right: Node) -> Node:
            if channel_axis(layout) != -1:
                return matrices.batch_matmul(left, right, form_of_a, form_of_b)
            if not left.rank == right.rank == len(layout):
                raise ModelError(f"the layout {layout} does not suit {left.type} and {right.type}")
            left, right = move_axis(left, -1, 1), move_axis(right, -1, 1)
            return move_axis(matrices.batch_matmul(left, right, form_of_a, form_of_b), 1, -1)

        return self._compute(product, [a, b], quantization)

    def _weighted(
        self,
        function: Callable[[Node, Node, Node | None], Node],
        x: Operand,
        weights: Operand,
        bias: Operand | None,
        quantization: Quantization | None,
    ) -> Tensor:
        offsets = None if bias is None else self._bias(bias, x, weights)
        return self._compute(lambda y, w: function(y, w, offsets), [x, weights], quantization)

    def _bias(self, bias: Operand, x: Operand, weights: Operand) -> Node:
        """Return a bias as the numbers that it stands for.

        Between quantized operands, plain integers are in the units of the sum that they join.
        """
        leader = self._leader([x, weights])
        of_x, of_weights = (each.quantization if isinstance(each, Tensor) else None for each in (x, weights))
        is_plain = not isinstance(bias, Tensor) or bias.quantization is None
        holds_integers = is_plain and is_integer(bias.dtype if isinstance(bias, Tensor) else np.asarray(bias).dtype)
        if of_x is not None and of_weights is not None and holds_integers:
            integers = self._value(bias, INT64 if leader.stored.dtype == INT16 else INT32).stored
            return dequantize_bias(_vector(integers), of_x, of_weights)
        return _vector(self._value(bias, leader.real_dtype).real())


def _vector(bias: Node) -> Node:
    if bias.rank != 1:
        raise ModelError(f"the bias must be a vector, not {bias.type}")
    return bias


def _weights_shape(weights: Node, rank: int) -> list[int]:
    if weights.rank != rank or 0 in weights.shape:
        raise ModelError(f"the weights must have {rank} axes and some elements, not shape {list(weights.shape)}")
    shape = [size for size in weights.shape if isinstance(size, int)]
    if len(shape) < rank:
        raise UnsupportedError("the weights of a convolution must have a constant shape")
    return shape


def _convolve(
    x: Node,
    weights: Node,
    bias: Node | None,
    strides: int | Sequence[int],
    dilations: int | Sequence[int],
    padding: Padding,
    groups: int,
    layout: Layout,
) -> Node:
    """Convolve with `weights` that are `[window..., channels / groups, outputs]`."""
    size = _weights_shape(weights, len(layout))[:-2]
    steps, gaps = for_each_axis(strides, len(size), "strides"), for_each_axis(dilations, len(size), "dilations")
    return in_layout(
        lambda y: linear.conv(y, weights, bias, window_over(y, size, steps, gaps, padding), groups), x, layout
    )


def _transposed_extent(
    lengths: Sequence[Dim], size: Sequence[Dim], strides: Sequence[int], padding: Padding, wanted: Sequence[int] | None
) -> tuple[list[Dim], list[Dim]]:
    """Where the result starts among the positions that the inputs reach, and its height and width."""
    reaches = [(length - 1) * stride + taps for length, stride, taps in zip(lengths, strides, size, strict=True)]
    if padding == "same":
        output = [*(wanted or (length * stride for length, stride in zip(lengths, strides, strict=True)))]
        return [dims.maximum(reach - length, 0) // 2 for reach, length in zip(reaches, output, strict=True)], output
    margins = [(0, 0)] * 2 if isinstance(padding, str) else padding
    if len(margins) != 2 or min(map(min, margins)) < 0:
        raise ModelError(f"padding must be two pairs of amounts, none negative, not {list(margins)}")
    output = [*(wanted or (reach - sum(pair) for reach, pair in zip(reaches, margins, strict=True)))]
    return [front for front, _ in margins], output
