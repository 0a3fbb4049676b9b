"""Resize and Upsample.

Where a scale is a known ratio of integers, the nearest element is found in integers, so that no tie is lost to
rounding. Any other scale only approximates what its author meant, such as 0.6, and is applied in float32, as the
frameworks that export it do. The exception is `half_pixel_symmetric`, for which engines order the arithmetic
differently, and so disagree on ties: it is given the specification's exact answer for the scale that the file holds.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.onnx.layer import Layer
from ulna.ir import dims, scalar
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.scalar import Expr, functions
from ulna.ir.scalar.dtypes import BYTES, FLOAT32, FLOAT64, INT32, DType, is_float
from ulna.layers.builder import axis_of, constant, require_at_most, size_scalar, sizes_in
from ulna.layers.nn import resize as filters
from ulna.layers.tensor.elementwise import apply, call, cast, clamp, divide, multiply, widened
from ulna.layers.tensor.indexing import gather
from ulna.layers.tensor.movement import along, narrow, places, reshape

_CROP = "tf_crop_and_resize"
_MAPPINGS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    _CROP,
)
_ROUNDINGS = {
    "round_prefer_floor": filters.round_half_down,
    "round_prefer_ceil": filters.round_half_up,
    "floor": filters.round_down,
    "ceil": filters.round_up,
}
_LEGACY = "legacy"
"""The rounding before opset 11: up on an axis that shrinks, and otherwise down."""

_SHORT = 256
"""A scale whose terms are no larger, such as 2 or 0.75, is taken to be exactly what was meant."""


@dataclass(frozen=True)
class _Axis:
    """An axis that is resized. `scale` is a float32 scalar, and `ratio` the same as a fraction, where one is known."""

    number: int
    old: Dim
    new: Dim
    scale: Node
    ratio: tuple[Dim, Dim] | None

    @property
    def is_unchanged(self) -> bool:
        return self.ratio is not None and self.ratio[0] == self.ratio[1]


def upsample(layer: Layer) -> Node:
    """Lower Upsample, or the Resize of opset 10."""
    x = layer.input()
    scales = constant(layer.reals("scales"), FLOAT32) if layer.opset < 9 else layer.input(1)
    is_nearest = layer.choice("mode", "nearest", "linear") == "nearest"
    axes = [axis for axis in _scaled(x, range(x.rank), scales)[::-1] if not axis.is_unchanged]
    result = x if is_nearest else _as_floats(x)
    for axis in axes:
        sources = _coordinates(axis, "asymmetric")
        result = (
            _nearest(result, axis, sources, "asymmetric", _LEGACY) if is_nearest else _linear(result, axis, sources)
        )
    return _as_type_of(result, x)


def resize(layer: Layer) -> Node:
    if layer.opset < 11:
        return upsample(layer)
    x, mode = layer.input(), layer.choice("mode", "nearest", "linear", "cubic")
    mapping = layer.choice("coordinate_transformation_mode", *_MAPPINGS)
    rounding = layer.choice("nearest_mode", *_ROUNDINGS)
    slope, fill = layer.real("cubic_coeff_a", -0.75), layer.real("extrapolation_value", 0.0)
    antialias, excludes_outside = layer.flag("antialias"), layer.flag("exclude_outside")
    axes = _axes(layer, x)
    spans = _spans(layer.optional(1), len(axes)) if mapping == _CROP else [None] * len(axes)
    layer.optional(1)  # the other mappings are defined to ignore the region

    result, is_outside = x if mode == "nearest" else _as_floats(x), None
    # Inner axes come first, so that the last and usually largest step moves whole rows.
    for axis, span in sorted(zip(axes, spans, strict=True), key=lambda pair: -pair[0].number):
        if axis.is_unchanged and (span is None or [end.array for end in span] == [0, 1]):
            continue
        sources = _coordinates(axis, mapping) if span is None else _cropped_coordinates(axis, *span)
        if mode == "nearest":
            result = _nearest(result, axis, sources, mapping, rounding)
        elif mode == "linear" and not antialias:
            result = _linear(result, axis, sources)
        else:
            kind = filters.TRIANGLE if mode == "linear" else filters.cubic(slope)
            result = _filtered(result, axis, sources, kind, antialias, excludes_outside)
        if span is not None:
            beyond = apply(lambda at, last: (at < 0) | (at > last), sources, _real(axis.old - 1))
            beyond = along(beyond, axis.number, x.rank)
            is_outside = beyond if is_outside is None else call("or", is_outside, beyond)
    if is_outside is not None:
        result = apply(scalar.select, is_outside, cast(constant(fill, FLOAT32), result.dtype), result)
    return _as_type_of(result, x)


def _as_floats(x: Node) -> Node:
    if not (is_float(x.dtype) or x.dtype in BYTES):
        raise UnsupportedError(f"interpolation of {x.dtype} is not supported")
    return widened(x) if is_float(x.dtype) else cast(x, FLOAT32)


def _as_type_of(result: Node, x: Node) -> Node:
    return cast(call("rint", result) if is_float(result.dtype) and not is_float(x.dtype) else result, x.dtype)


def _real(size: Dim) -> Node:
    return cast(size_scalar(size), FLOAT32)


# Sizes


def _axes(layer: Layer, x: Node) -> list[_Axis]:
    numbers = [axis_of(axis, x.rank) for axis in layer.integers("axes", ()) or range(x.rank)]
    if len(set(numbers)) < len(numbers):
        raise ModelError(f"axes {numbers} name one axis twice")
    policy = layer.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    scales, sizes = (None if each is None or each.size == 0 else each for each in map(layer.optional, (2, 3)))
    if sizes is not None and (scales is None or not isinstance(scales.size, int)):
        return _sized(x, numbers, sizes_in(sizes), policy)
    if scales is None or sizes is not None:
        raise ModelError("either scales or sizes must be given, and not both")
    return _scaled(x, numbers, scales)


def _sized(x: Node, numbers: Sequence[int], sizes: Sequence[Dim], policy: str) -> list[_Axis]:
    if len(sizes) != len(numbers):
        raise ModelError(f"{len(sizes)} sizes do not suit {len(numbers)} axes")
    ratios = [(new, x.shape[number]) for number, new in zip(numbers, sizes, strict=True)]
    for new, old in ratios:
        filters.require_resizable(old, new)
    if policy != "stretch":
        for _, old in ratios:
            require_at_most(1, old, "a tensor with an empty axis has no aspect ratio to keep")
        top, bottom = ratios[0]
        for new, old in ratios[1:]:
            lead = (new * bottom - top * old) * (1 if policy == "not_larger" else -1)
            top, bottom = (dims.maximum(dims.if_negative(lead, *pair), 0) for pair in ((new, top), (old, bottom)))
        sizes = [(2 * top * old + bottom) // (2 * bottom) for _, old in ratios]
        ratios = [(top, bottom)] * len(numbers)
    return [
        _axis(x, number, new, divide(*map(_real, ratio)), ratio)
        for number, new, ratio in zip(numbers, sizes, ratios, strict=True)
    ]


def _scaled(x: Node, numbers: Sequence[int], scales: Node) -> list[_Axis]:
    if not is_float(scales.dtype):
        raise ModelError(f"scales must be floats, not {scales.dtype}")
    scales = reshape(cast(scales, FLOAT32), [len(numbers)])
    if scales.array is not None and not all(0 < scale < float("inf") for scale in scales.array):
        raise ModelError(f"scales must be positive, not {scales.array.tolist()}")
    axes = []
    for place, number in enumerate(numbers):
        scale, old = reshape(narrow(scales, 0, place, 1), ()), x.shape[number]
        ratio = None if scale.array is None else float(scale.array).as_integer_ratio()
        if ratio is not None and max(ratio) <= _SHORT:
            axes.append(_axis(x, number, old * ratio[0] // ratio[1], scale, ratio))
            continue
        length = apply(lambda size, by: scalar.select(by > 0, size, -1), multiply(_real(old), scale), scale)
        (new,) = sizes_in(cast(length, INT32))
        require_at_most(0, new, "scales must be positive")
        axes.append(_axis(x, number, new, scale, None))
    return axes


def _axis(x: Node, number: int, new: Dim, scale: Node, ratio: tuple[Dim, Dim] | None) -> _Axis:
    filters.require_resizable(x.shape[number], new)
    return _Axis(number, x.shape[number], dims.maximum(new, 0), scale, ratio)


def _spans(region: Node | None, count: int) -> Sequence[tuple[Node, Node] | None]:
    """Where the region starts and ends on each axis, as fractions of it."""
    whole = constant([0] * count + [1] * count, FLOAT32)
    region = whole if region is None or region.size == 0 else reshape(cast(region, FLOAT32), [2 * count])
    ends = [reshape(narrow(region, 0, place, 1), ()) for place in range(2 * count)]
    return list(zip(ends[:count], ends[count:], strict=True))


# Coordinates


def _coordinates(axis: _Axis, mapping: str, dtype: DType = FLOAT32) -> Node:
    def source(place: Expr, old: Expr, new: Expr, scale: Expr) -> Expr:
        centred = (place + 0.5) / scale - 0.5
        return {
            "half_pixel": centred,
            "half_pixel_symmetric": (old - 1) * 0.5 + (place - (new - 1) * 0.5) / scale,
            "pytorch_half_pixel": scalar.select(new > 1, centred, 0),
            "align_corners": place * (old - 1) / functions.maximum(new - 1, 1),
            "asymmetric": place / scale,
            "tf_half_pixel_for_nn": scalar.select(functions.equal(scale, 1), place, (place + 0.5) / scale),
        }[mapping]

    operands = places(axis.new), size_scalar(axis.old), size_scalar(axis.new), axis.scale
    return apply(source, *(cast(each, dtype) for each in operands))


def _cropped_coordinates(axis: _Axis, start: Node, end: Node) -> Node:
    def source(place: Expr, last: Expr, steps: Expr, low: Expr, high: Expr) -> Expr:
        return scalar.select(steps > 0, low * last + place * (high - low) * last / steps, 0.5 * (low + high) * last)

    return apply(source, cast(places(axis.new), FLOAT32), _real(axis.old - 1), _real(axis.new - 1), start, end)


def _exact_coordinates(axis: _Axis, mapping: str, top: Dim, bottom: Dim) -> tuple[Dim, Dim, Dim]:
    """`a`, `b` and `c` such that place `i` lies at `(a * i + b) / c`. `c` is even, so a half is a whole number too."""
    if mapping == "align_corners":
        return 2 * (axis.old - 1), 0, 2 * dims.maximum(axis.new - 1, 1)
    offsets = {
        "half_pixel": bottom - top,
        "half_pixel_symmetric": bottom - top + axis.old * top - axis.new * bottom,
        "pytorch_half_pixel": dims.if_zero(axis.new - 1, 0, bottom - top),
        "asymmetric": 0,
        "tf_half_pixel_for_nn": dims.if_zero(top - bottom, 0, bottom),
    }
    return 2 * bottom, offsets[mapping], 2 * top


# Reading the elements


def _nearest(x: Node, axis: _Axis, sources: Node, mapping: str, rounding: str) -> Node:
    if axis.ratio is not None and mapping != _CROP:
        top, bottom = axis.ratio
        slope, offset, unit = _exact_coordinates(axis, mapping, top, bottom)
        carries = {
            "round_prefer_floor": unit // 2 - 1,
            "round_prefer_ceil": unit // 2,
            "floor": 0,
            "ceil": unit - 1,
            _LEGACY: dims.if_negative(top - bottom, unit - 1, 0),
        }
        terms = map(size_scalar, (slope, offset + carries[rounding], unit))
        # Truncating differs from rounding down only below zero, where both are clamped.
        rounded = apply(lambda place, a, b, c: (a * place + b) / c, places(axis.new), *terms)
    elif mapping == "half_pixel_symmetric":
        # A quotient by 24 bits is a tie, or misses one by at least 2 ** -25, which float64 can tell on any axis.
        rounded = apply(_ROUNDINGS[rounding], _coordinates(axis, mapping, FLOAT64))
    elif rounding == _LEGACY:
        up, down = call("ceil", sources), call("floor", sources)
        rounded = apply(lambda scale, *choices: scalar.select(scale < 1, *choices), axis.scale, up, down)
    else:
        rounded = apply(_ROUNDINGS[rounding], sources)
    last = size_scalar(axis.old - 1, INT32)
    return gather(x, apply(lambda at, end: functions.clamp(at, 0, end), cast(rounded, INT32), last), axis.number)


def _linear(x: Node, axis: _Axis, sources: Node) -> Node:
    within = apply(lambda at, last: functions.clamp(at, 0, last), sources, _real(axis.old - 1))
    return filters.blend_neighbours(x, axis.number, within)


def _filtered(
    x: Node, axis: _Axis, sources: Node, kind: filters.Filter, antialias: bool, excludes_outside: bool
) -> Node:
    reach: Dim = kind.support
    squeeze = constant(1, FLOAT32)
    if antialias:
        # The new size is at most a half above the scaled one, which bounds the filter's width without the scale.
        widest = dims.ceil_div(2 * kind.support * axis.old, dims.maximum(2 * axis.new - 1, 1))
        reach, squeeze = dims.maximum(widest, reach), clamp(axis.scale, high=1)
    return filters.filter_axis(x, axis.number, sources, kind, reach, squeeze, excludes_outside=excludes_outside)
