"""Fourier transforms. The last axis of a signal holds a real number, or the two parts of a complex one."""

from __future__ import annotations

from ulna.errors import ModelError
from ulna.importers.onnx.layer import Layer, Lowering
from ulna.ir import dims
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.layers.builder import axis_of, constant, integers_in, require_at_most, require_equal, size_scalar, sizes_in
from ulna.layers.tensor import fourier
from ulna.layers.tensor.elementwise import add, cast, multiply, reals
from ulna.layers.tensor.indexing import gather
from ulna.layers.tensor.movement import along, expand_dims, move_axis, places, reshape


def dft(layer: Layer) -> Node:
    x, is_inverse, is_one_sided = layer.input(), layer.flag("inverse"), layer.flag("onesided")
    x = move_axis(x, axis := _signal_axis(layer, x), -2)
    length = _size(layer, 1, 2 * (x.shape[-2] - 1) if is_inverse and is_one_sided else x.shape[-2])
    return move_axis(fourier.transform(x, length, is_inverse=is_inverse, is_one_sided=is_one_sided), -2, axis)


def _signal_axis(layer: Layer, x: Node) -> int:
    if layer.opset < 20:
        axis = layer.integer("axis", 1)
    else:
        (axis,) = integers_in(reshape(layer.optional(2) or constant(-2), ()), "the axis")
    if axis_of(axis, x.rank) == x.rank - 1:
        raise ModelError("the last axis holds the parts of a number, and cannot be transformed")
    return axis_of(axis, x.rank)


def stft(layer: Layer) -> Node:
    signal, window = layer.input(), layer.optional(2)
    if signal.rank == 2:
        # The standard has no such form, but PyTorch exports it and ONNX Runtime reads it as real samples.
        signal = expand_dims(signal, [-1])
    if signal.rank != 3 or (window is not None and window.rank != 1):
        raise ModelError("the signal must be [batch, samples] or [batch, samples, parts], and the window a vector")
    (step,) = sizes_in(reshape(layer.input(1), ()))
    length = _size(layer, 3, signal.shape[1] if window is None else window.size)
    if window is not None:
        length = require_equal(window.size, length, "a window of {} samples does not suit frames of {}")
    frames = _frames(reals(signal), length, step)
    if window is not None:
        frames = multiply(frames, along(reals(window), -2, frames.rank))
    spectra = fourier.transform(frames, frames.shape[-2], is_one_sided=layer.flag("onesided", True))
    return cast(spectra, signal.dtype)


def _frames(signal: Node, length: Dim, step: Dim) -> Node:
    """Cut a signal into `[batch, frames, length, parts]`."""
    require_at_most(1, dims.minimum(length, step), "the length and step of a frame must be at least {}, not {}")
    require_at_most(length, signal.shape[1], "a frame of {} samples is longer than the signal, of {}")
    length, step = dims.maximum(length, 1), dims.maximum(step, 1)
    count = dims.maximum(signal.shape[1] - length, 0) // step + 1
    return gather(signal, add(multiply(places(count, 0, 2), size_scalar(step)), places(length, 1, 2)), 1)


def _size(layer: Layer, position: int, default: Dim) -> Dim:
    given = layer.optional(position)
    return default if given is None else sizes_in(reshape(given, ()))[0]


LOWERINGS: dict[str, Lowering] = {"DFT": dft, "STFT": stft}
