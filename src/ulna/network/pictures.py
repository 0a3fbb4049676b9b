"""Pooling and resizing, and layers that move blocks of a picture between its axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from ulna.errors import ModelError
from ulna.ir.graph import Node
from ulna.ir.types import Quantization
from ulna.layers.armnn.layouts import Layout, in_layout
from ulna.layers.armnn.pooling import Algorithm, pooling
from ulna.layers.nn import resize
from ulna.layers.tensor import blocks
from ulna.layers.tensor.movement import move_axis
from ulna.network.arguments import Margins, Operand, Padding, PictureLayout, VolumeLayout, for_each_axis
from ulna.network.operands import Operands
from ulna.network.recorder import layer
from ulna.network.tensor import Tensor


class Pictures(Operands):
    """Pictures and volumes"""

    @layer
    def pooling_2d(
        self,
        x: Operand,
        algorithm: Literal["max", "average", "l2"],
        size: int | Sequence[int],
        *,
        strides: int | Sequence[int] | None = None,
        padding: Padding = "valid",
        counts_padding: bool = False,
        round_up: bool = False,
        layout: PictureLayout = "NHWC",
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Combines the elements of each window. `"l2"` is the root of the mean square. `strides` is by default `size`.

        With `counts_padding`, Arm NN's IgnoreValue, a mean's divisor includes the padding. With `round_up`, its
        Ceiling, a last window that is partial counts too. A window that covers only padding gives 0.
        """
        finish = self._compute if algorithm == "l2" else self._move
        return finish(
            lambda y: _pooled(y, algorithm, size, strides, padding, counts_padding, round_up, layout), [x], quantization
        )

    @layer
    def pooling_3d(
        self,
        x: Operand,
        algorithm: Literal["max", "average", "l2"],
        size: int | Sequence[int],
        *,
        strides: int | Sequence[int] | None = None,
        padding: Padding = "valid",
        counts_padding: bool = False,
        round_up: bool = False,
        layout: VolumeLayout = "NDHWC",
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """As `pooling_2d`, over depth, height and width."""
        finish = self._compute if algorithm == "l2" else self._move
        return finish(
            lambda y: _pooled(y, algorithm, size, strides, padding, counts_padding, round_up, layout), [x], quantization
        )

    @layer
    def resize(
        self,
        x: Operand,
        size: Sequence[int] | Tensor,
        method: Literal["bilinear", "nearest"],
        *,
        align_corners: bool = False,
        half_pixel_centers: bool = False,
        layout: PictureLayout = "NHWC",
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """To the height and width in `size`. The two options, of which at most one may be set, are TensorFlow's."""
        lengths = self._sizes(size)
        if len(lengths) != 2:
            raise ModelError(f"size must hold a height and a width, not {len(lengths)} numbers")
        sizes = dict(enumerate(lengths, 1))
        coordinates, rounding = resize.sampling_of(aligns_corners=align_corners, centres_pixels=half_pixel_centers)

        def resized(y: Node) -> Node:
            if method == "bilinear":
                return resize.resize_linear(y, sizes, coordinates)
            return resize.resize_nearest(y, sizes, coordinates, rounding)

        return self._move(lambda y: in_layout(resized, y, layout), [x], quantization)

    @layer
    def space_to_depth(
        self,
        x: Operand,
        block: int,
        *,
        layout: PictureLayout = "NHWC",
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """The channels of each square block's pixels, one pixel after another, become those of one pixel."""
        return self._move(
            lambda y: in_layout(lambda z: blocks.space_to_depth(z, [block] * 2), y, layout), [x], quantization
        )

    @layer
    def depth_to_space(
        self,
        x: Operand,
        block: int,
        *,
        layout: PictureLayout = "NHWC",
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Undoes `space_to_depth`."""
        return self._move(
            lambda y: in_layout(lambda z: blocks.depth_to_space(z, [block] * 2), y, layout), [x], quantization
        )

    @layer
    def space_to_batch_nd(
        self,
        x: Operand,
        block: Sequence[int],
        *,
        padding: Margins | None = None,
        layout: PictureLayout = "NHWC",
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Pads with zeros, and makes a batch of the pixels at each place in a block.

        `block` and `padding` have an entry for each spatial axis, of which there may be any number.
        """
        return self._move(lambda y: _in_blocks(blocks.space_to_batch, y, block, padding, layout), [x], quantization)

    @layer
    def batch_to_space_nd(
        self,
        x: Operand,
        block: Sequence[int],
        *,
        crops: Margins | None = None,
        layout: PictureLayout = "NHWC",
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Undoes `space_to_batch_nd`, cropping where that pads."""
        return self._move(lambda y: _in_blocks(blocks.batch_to_space, y, block, crops, layout), [x], quantization)


def _pooled(
    x: Node,
    algorithm: Algorithm,
    size: int | Sequence[int],
    strides: int | Sequence[int] | None,
    padding: Padding,
    counts_padding: bool,
    round_up: bool,
    layout: Layout,
) -> Node:
    size = for_each_axis(size, len(layout) - 2, "size")
    strides = size if strides is None else for_each_axis(strides, len(size), "strides")
    margins = None if padding == "valid" else padding
    return pooling(
        x, algorithm, size, strides, margins, counts_padding=counts_padding, round_up=round_up, layout=layout
    )


def _in_blocks(
    function: Callable[..., Node], x: Node, block: Sequence[int], margins: Margins | None, layout: PictureLayout
) -> Node:
    margins = [(0, 0)] * len(block) if margins is None else margins
    if not 0 < len(block) == len(margins) == x.rank - 2:
        raise ModelError(
            f"a block {list(block)} with margins {list(margins)} does not suit the spatial axes of {x.type}"
        )
    channels = 1 if layout == "NCHW" else -1
    return move_axis(function(move_axis(x, channels, -1), block, *zip(*margins, strict=True)), -1, channels)
