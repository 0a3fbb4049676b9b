"""Layers that rescale a tensor by statistics, mostly its own."""

from __future__ import annotations

from functools import partial

from ulna.ir.graph import Node
from ulna.ir.types import Quantization
from ulna.layers.nn import normalization
from ulna.layers.tensor import elementwise, reduction
from ulna.network.arguments import Operand, PictureLayout
from ulna.network.operands import Operands
from ulna.network.recorder import layer
from ulna.network.tensor import Tensor


class Normalization(Operands):
    """Normalization"""

    @layer
    def batch_normalization(
        self,
        x: Operand,
        mean: Operand,
        variance: Operand,
        *,
        scale: Operand,
        bias: Operand,
        epsilon: float = 1e-4,
        layout: PictureLayout = "NHWC",
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """`(x - mean) / sqrt(variance + epsilon) * scale + bias`, with one of each parameter for each channel."""
        normalized = partial(normalization.batch_normalization, epsilon=epsilon, layout=layout)
        return self._compute(normalized, [x, mean, variance, scale, bias], quantization)

    @layer
    def instance_normalization(
        self,
        x: Operand,
        *,
        scale: float = 1.0,
        bias: float = 0.0,
        epsilon: float = 1e-12,
        layout: PictureLayout = "NHWC",
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Brings each channel of each picture to a mean of `bias` and a deviation of `scale`."""
        normalized = partial(
            normalization.instance_normalization, scale=scale, bias=bias, epsilon=epsilon, layout=layout
        )
        return self._compute(normalized, [x], quantization)

    @layer
    def l2_normalization(
        self,
        x: Operand,
        *,
        epsilon: float = 1e-12,
        layout: PictureLayout = "NHWC",
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """`x / sqrt(max(sum(x ** 2), epsilon))`, across the channels. A tensor of lower rank lacks the leading axes."""
        return self._compute(partial(normalization.l2_normalization, epsilon=epsilon, layout=layout), [x], quantization)

    @layer
    def normalization(
        self,
        x: Operand,
        size: int,
        *,
        alpha: float,
        beta: float,
        k: float = 1.0,
        within_channel: bool = False,
        layout: PictureLayout = "NHWC",
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Local response normalization: `x / (k + alpha * sum(x ** 2)) ** beta`.

        The sum reaches `size // 2` places either way: across the channels, or over a square `within_channel`.
        """

        def normalized(y: Node) -> Node:
            return normalization.local_brightness(
                y, size, alpha=alpha, beta=beta, bias=k, within_channel=within_channel, layout=layout
            )

        return self._compute(normalized, [x], quantization)

    @layer
    def softmax(
        self,
        x: Operand,
        *,
        axis: int = -1,
        beta: float = 1.0,
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """`exp(beta * x)`, divided by its sum along `axis`."""
        return self._compute(lambda y: reduction.softmax(_scaled(y, beta), axis), [x], quantization)

    @layer
    def log_softmax(
        self,
        x: Operand,
        *,
        axis: int = -1,
        beta: float = 1.0,
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """The logarithm of `softmax`."""
        return self._compute(lambda y: normalization.log_softmax(_scaled(y, beta), axis), [x], quantization)


def _scaled(x: Node, factor: float) -> Node:
    return elementwise.apply_to_reals(lambda each: each * factor, x)
