"""The template for two-dimensional depthwise convolutions.

An item is four channels of a few outputs side by side, which share the inputs that they load. Weights are read as
they lie, `[rows][columns][channels]`.
"""

from __future__ import annotations

from dataclasses import dataclass

from ulna import dims
from ulna.backends.gpu_acc.device import Limits
from ulna.backends.gpu_acc.elements import Epilogue, is_aligned, load_run
from ulna.backends.gpu_acc.schedules import Workshop
from ulna.backends.gpu_acc.source import Routine, Source, all_of
from ulna.fusion.kernels import Kernel, Product
from ulna.fusion.products import is_depthwise
from ulna.ir import ops
from ulna.scalar.dtypes import FLOAT32

_WIDEST_WINDOW = 11
"""The taps of a row are written out."""

_UNROLLED_ROWS = 5


def suits(product: Product) -> bool:
    return is_depthwise(product) and dims.bounds(product.right.shape[1])[1] <= _WIDEST_WINDOW


@dataclass(frozen=True)
class Depthwise:
    def routines(self, shop: Workshop, *kernels: Kernel) -> list[Routine]:
        (kernel,) = kernels
        assert kernel.product
        return [_routine(Source(shop.limits, kernel.target.buffer), kernel, kernel.product)]


def schedules(kernel: Kernel, limits: Limits) -> list[Depthwise]:
    return [Depthwise()]


def _routine(code: Source, kernel: Kernel, product: Product) -> Routine:
    assert isinstance(product.op, ops.Conv)
    window, channels, source, weights = product.op.window, product.op.groups, product.left, product.right
    images, height, width, _ = kernel.shape
    lanes = 4 if is_aligned(4, [channels, source.address.offset, *source.address.strides[:-1]]) else 1
    has_spare_items = code.helpers_to_fill(dims.product(kernel.shape) // (2 * lanes), 2) == 1
    tile = 2 if has_spare_items else 1
    is_float = source.buffer.dtype == FLOAT32
    type_, space = "float" if is_float else "int", [images, height, dims.ceil_div(width, tile), channels // lanes]

    item, _ = code.begin(dims.product(space), 1)
    image, y, pair, vector = (code.named(each) for each in code.unravel(item, space))
    x, channel = pair * tile, vector * lanes
    sums = [[code.let(type_, 0) for _ in range(lanes)] for _ in range(tile)]
    uses = [
        (i * window.strides[1] + tap * window.dilations[1], i, tap)
        for i in range(tile)
        for tap in range(window.size[1])
    ]
    with code.loop(0, window.size[0], unroll=window.size[0] <= _UNROLLED_ROWS) as tap_row:
        row = code.named(y * window.strides[0] + tap_row * window.dilations[0] + code.size(-window.before[0]))
        inputs = {}
        for shift in sorted({shift for shift, _, _ in uses}):
            column = code.named(x * window.strides[1] + code.size(shift - window.before[1]))
            axes = zip((row, column), source.shape[1:3], strict=True)
            is_inside = code.let("bool", all_of(*(f"(uint){at} < (uint){code.size(length)}" for at, length in axes)))
            # Loading from a safe place rather than branching lets all the loads be in flight together.
            place = code.dot([image, row, column, channel], source.address.strides, source.address.offset)
            place = code.named(f"{is_inside} ? {place} : {code.size(source.address.offset)}")
            values = load_run(
                code, code.argument(source.buffer), code.type_of(source.buffer.dtype), place, lanes, aligned=True
            )
            centred = values if is_float else [f"{each} - {product.op.zero_point}" for each in values]
            inputs[shift] = [code.let(type_, f"{is_inside} ? {each} : 0") for each in centred]
        pointer, element = code.argument(weights.buffer), code.type_of(weights.buffer.dtype)
        places = ((tap_row * window.size[1] + tap) * channels + channel for tap in range(window.size[1]))
        factors = [load_run(code, pointer, element, place, lanes, aligned=True) for place in places]
        for shift, i, tap in uses:
            for total, value, factor in zip(sums[i], inputs[shift], factors[tap], strict=True):
                code.do(f"{total} = {'fma' if is_float else 'mad24'}({value}, ({type_}){factor}, {total});")
    epilogue = Epilogue(code, kernel)
    for i, line in enumerate(sums):
        with code.when(f"{x + i} < {code.size(width)}" if i else ""):
            epilogue.finish(line, (image * code.size(height) + y) * code.size(width) + x + i, channel, channels)

    name = f"depthwise {source.buffer.dtype} {'x'.join(map(str, window.size))}/{window.strides[0]}"
    return code.routine(f"{name} {[height, width, channels]}", kernel)
