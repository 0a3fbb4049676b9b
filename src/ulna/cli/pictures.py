"""Decodes a picture, and resizes, scales and lays it out for one input of a model."""

from __future__ import annotations

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ulna import InputError, TensorInfo
from ulna.cli.terminal import shape_text, tell
from ulna.ir.types import quantization_arrays
from ulna.scalar.dtypes import BYTES, FLOAT32, INT8, UINT8, Array, integer_limits, is_float, is_integer

_LAYOUTS = ("NHWC", "NCHW", "HWC", "CHW", "NHW", "HW")
"""Batch, height, width and channels. The first layout that fits an input's shape is taken."""
_MODES = {1: "L", 3: "RGB"}


@dataclass(frozen=True)
class Scaling:
    """A pixel of 0 to 255 becomes `(pixel - mean) / std`."""

    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None

    @property
    def is_given(self) -> bool:
        return self.mean is not None or self.std is not None

    def __str__(self) -> str:
        flags = (("--mean", self.mean), ("--std", self.std))
        return " ".join(f"{flag} {','.join(f'{x:g}' for x in numbers)}" for flag, numbers in flags if numbers)


_GREY = Scaling((0,), (255,))
_TENSORFLOW = Scaling((127.5,), (127.5,))
_PYTORCH = Scaling((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))


def picture_array(content: bytes, path: Path, info: TensorInfo, scaling: Scaling) -> Array:
    picture = _decoded(content, path)
    layout = _layout_of(info)
    sizes = {axis: size for axis, size in zip(layout, info.shape, strict=True) if isinstance(size, int)}
    channels = sizes.get("C", 1)
    size = _size_for(picture.size, sizes.get("W"), sizes.get("H"))
    try:
        picture = picture.convert(_MODES[channels]).resize(size, Image.Resampling.BILINEAR)
    except (ValueError, OverflowError) as error:
        raise InputError(f"cannot resize {path} to {size[0]} by {size[1]}: {error}") from None
    pixels = np.asarray(picture).reshape(1, picture.height, picture.width, channels)
    usual = _GREY if channels == 1 else _TENSORFLOW if layout.endswith("C") else _PYTORCH
    array: Array = np.einsum(f"NHWC->{layout}", _values(pixels, info, scaling, usual))
    return array


def _decoded(content: bytes, path: Path) -> Image.Image:
    """Upright, opaque and with 8 bits a channel, as a viewer with a white page shows it."""
    try:
        picture: Image.Image = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
        if picture.mode.startswith("I") or picture.mode == "F":
            picture = _eight_bit(picture, path)
        if picture.has_transparency_data:
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
        return picture.convert("RGB")
    except UnidentifiedImageError:
        raise InputError(f"{path} is not a picture, a .npy or a .npz file") from None
    except InputError:
        raise
    except Exception as error:  # Each of Pillow's decoders reports damage in its own way.
        raise InputError(f"cannot decode the picture {path}: {error}") from None


def _eight_bit(picture: Image.Image, path: Path) -> Image.Image:
    """Pillow's own conversion clips 16-bit grey at 255, which turns nearly all of it white."""
    levels = np.asarray(picture)
    if picture.mode == "F" or levels.min() < 0 or levels.max() > 0xFFFF:
        raise InputError(f"{path} has 32-bit pixels, whose range is unknown; scale them, and give a .npy file")
    return Image.fromarray(np.rint(levels / 257).astype(UINT8))


def _layout_of(info: TensorInfo) -> str:
    if not info.has_rank:
        raise InputError(
            f"the model gives input {info.name!r} no shape, so a picture's layout is unknown; "
            "choose one, as in --shape 1,3,224,224, or give a .npy file"
        )
    for layout in _LAYOUTS:
        if len(layout) == len(info.shape) and all(map(_suits, layout, info.shape)):
            return layout
    advice = "" if all(isinstance(size, int) for size in info.shape[1:]) else "set its sizes with --shape, or "
    raise InputError(
        f"input {info.name!r} has shape {shape_text(info.shape)}, which is not that of one grey or colour picture; "
        f"{advice}give a .npy file"
    )


def _suits(axis: str, size: int | str | None) -> bool:
    if axis == "C":
        return size in _MODES
    return not isinstance(size, int) or (size == 1 if axis == "N" else size > 1)


def _size_for(own: tuple[int, int], width: int | None, height: int | None) -> tuple[int, int]:
    """A dynamic side keeps the picture's proportions."""
    factor = width / own[0] if width else height / own[1] if height else 1
    return width or max(1, round(own[0] * factor)), height or max(1, round(own[1] * factor))


def _values(pixels: Array, info: TensorInfo, scaling: Scaling, usual: Scaling) -> Array:
    dtype, quantization = info.dtype, info.quantization
    if not (is_float(dtype) or is_integer(dtype)):
        raise InputError(f"input {info.name!r} is {dtype}, which cannot hold a picture; give a .npy file")
    if is_integer(dtype) and not scaling.is_given and (quantization is None or dtype in BYTES):
        # A model's 8-bit input is calibrated to span black to white, whatever real numbers those stand for.
        return (pixels.astype(np.int16) - (128 if dtype == INT8 else 0)).astype(dtype)
    if is_integer(dtype) and quantization is None:
        raise InputError(f"input {info.name!r} takes raw {dtype} pixels, so leave out --mean and --std")
    if not scaling.is_given:
        scaling = usual
        tell("note", f"assuming {scaling} for input {info.name!r}; give those that the model was trained with")
    real = _scaled(pixels, scaling, info.name)
    if quantization is None:
        return real.astype(dtype)
    scale, zero_point = quantization_arrays(quantization, len(info.shape))
    quantized: Array = np.clip(np.rint(real / scale.ravel()) + zero_point.ravel(), *integer_limits(dtype))
    return quantized.astype(dtype)


def _scaled(pixels: Array, scaling: Scaling, name: str) -> Array:
    mean, std = scaling.mean or (0,), scaling.std or (1,)
    if max(len(mean), len(std)) > pixels.shape[-1]:
        raise InputError(f"input {name!r} takes a grey picture, so --mean and --std take one number each")
    if all(0 < each < 1 for each in (*mean, *std)):
        meant = Scaling(tuple(255 * each for each in mean), tuple(255 * each for each in std))
        raise InputError(f"{scaling} looks meant for pixels of 0 to 1, but they run from 0 to 255; use {meant}")
    scaled: Array = (pixels - np.array(mean, FLOAT32)) / np.array(std, FLOAT32)
    return scaled
