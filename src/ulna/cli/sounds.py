"""Decodes sound, and mixes, resamples and lays it out for one input of a model."""

from __future__ import annotations

import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from ulna import InputError, TensorInfo
from ulna.cli.values import layout_of, stored
from ulna.scalar.dtypes import INT16, Array, is_float

USUAL_RATE = 16_000
"""That of nearly every model for speech, and of most for other sounds."""
RATES = range(1_000, 768_001)

_LAYOUTS = ("T", "NT", "TC", "CT", "NTC", "NCT")
"""Batch, time and channels. The first layout that fits an input's shape is taken."""
_MOST_SAMPLES = 1 << 29
"""Nine hours at the usual rate, and 2 GB as floats."""
_LOUDEST = 16
"""Float samples may pass 1, but 24 dB beyond it they are more likely integers that nobody scaled."""
_UNKNOWN_SIZE = 0x7FFF0000
"""A program that writes to a pipe cannot go back to fill in the size. It leaves 0, or one of a few above this."""


@dataclass(frozen=True)
class Format:
    rate: int
    channels: int = 1
    """Interleaved along the axis of time, if the input has no axis for them."""


def is_sound(content: bytes) -> bool:
    return bool(re.match(rb"(RIFF|RIFX|RF64)....WAVE|fLaC", content, re.DOTALL))


def sound_layout(info: TensorInfo) -> str:
    layout = layout_of(info, _LAYOUTS, (1, 2), "sound's samples", "1,16000")
    if not (is_float(info.dtype) or info.quantization or info.dtype == INT16):
        raise InputError(f"input {info.name!r} is {info.dtype}, which cannot hold sound; give a .npy file")
    return layout


def sound_array(
    content: bytes, path: Path, info: TensorInfo, wanted: Callable[[], Format], note: Callable[[str], None]
) -> Array:
    """Short sound is padded. Long sound becomes a batch if the input allows one, and otherwise loses its end."""
    samples, rate = _decoded(content, path)
    layout = sound_layout(info)
    sizes = {axis: size for axis, size in zip(layout, info.shape, strict=True) if isinstance(size, int)}
    target = wanted()
    channels = sizes.get("C", target.channels)
    samples = _resampled(_mixed(samples, channels, note), rate, target.rate, path)
    length = sizes["T"] * sizes.get("C", 1) if "T" in sizes else samples.size
    _check_size(length, path)
    takes = f"input {info.name!r} takes {length / channels / target.rate:.3g} s of sound, so"
    items = -(-samples.size // length)
    if items > 1 and "N" in layout and "N" not in sizes:
        note(f"{takes} a longer file is cut into a batch of such pieces, and the last is padded with silence")
    elif items > 1:
        note(f"{takes} the rest of a longer file is left out; cut it into pieces to run them all")
        items = 1
    elif samples.size < length:
        note(f"{takes} a shorter file is padded with silence")
    flat = samples.ravel()[: items * length]
    pieces = np.pad(flat, (0, items * length - flat.size)).reshape(items, -1, sizes.get("C", 1))
    real = np.einsum(f"NTC->{layout}", pieces)
    if info.dtype == INT16 and info.quantization is None:
        pulses: Array = np.clip(np.rint(real * 32768), -32768, 32767).astype(INT16)
        return pulses
    return stored(real, info)


def _decoded(content: bytes, path: Path) -> tuple[Array, int]:
    """Samples of -1 to 1 as [time, channels], and their rate."""
    import soundfile

    try:
        with soundfile.SoundFile(io.BytesIO(_with_true_size(content, path))) as file:
            if file.samplerate not in RATES:
                raise InputError(f"{path} is damaged: it claims {file.samplerate} samples a second")
            _check_size(file.frames * file.channels, path)
            samples, rate = file.read(dtype="float32", always_2d=True), file.samplerate
    except soundfile.LibsndfileError as error:
        raise InputError(f"cannot decode the sound {path}, which may be cut short: {error.error_string}") from None
    if not samples.size:
        raise InputError(f"{path} holds no sound")
    if not np.isfinite(samples).all():
        raise InputError(f"{path} is damaged: some samples are NaN or infinite")
    if (peak := _peak(samples)) > _LOUDEST:
        raise InputError(f"{path} has float samples of up to {peak:g}, whose range is unknown; scale them to -1 to 1")
    return samples, rate


def _peak(samples: Array) -> float:
    return float(max(samples.max(), -samples.min()))


def _with_true_size(content: bytes, path: Path) -> bytes:
    """libsndfile takes a WAV file that is cut short for a whole one, and a streamed one for silence."""
    position = 12
    order: Literal["big", "little"] = "big" if content.startswith(b"RIFX") else "little"
    if content.startswith(b"RF64") and (size := int.from_bytes(content[20:28], "little") + 8) > len(content):
        raise InputError(f"{path} is cut short: it has {len(content)} of its {size} bytes; copy it again")
    while content.startswith((b"RIFF", b"RIFX")) and position + 8 <= len(content):
        name, size = content[position : position + 4], int.from_bytes(content[position + 4 : position + 8], order)
        position += 8
        left = len(content) - position
        if name == b"data" and left < size < _UNKNOWN_SIZE:
            raise InputError(f"{path} is cut short: it has {left} of its {size} bytes of sound; copy it again")
        if name == b"data":
            is_streamed = size == 0 and int.from_bytes(content[4:8], order) != len(content) - 8
            return content[: position - 4] + b"\xff" * 4 + content[position:] if is_streamed else content
        position += size + size % 2
    return content


def _check_size(samples: int, path: Path) -> None:
    if samples > _MOST_SAMPLES:
        raise InputError(
            f"{path} would come to over {_MOST_SAMPLES} samples, or gives no length; give a shorter WAV file"
        )


def _mixed(samples: Array, channels: int, note: Callable[[str], None]) -> Array:
    if samples.shape[1] == channels:
        return samples
    mono = samples.mean(axis=1, keepdims=True)
    if _peak(mono) * samples.shape[1] < _peak(samples) / 10:
        note("the channels of a sound are in opposite phase, so their mix is nearly silent; save one of them alone")
    return np.broadcast_to(mono, (len(samples), channels))


def _resampled(samples: Array, rate: int, wanted: int, path: Path) -> Array:
    _check_size(samples.size * wanted // rate, path)
    if rate == wanted:
        return samples
    import soxr

    resampled: Array = soxr.resample(np.ascontiguousarray(samples), rate, wanted)
    if not resampled.size:
        raise InputError(f"{path} holds less than one sample at {wanted} Hz")
    return resampled
