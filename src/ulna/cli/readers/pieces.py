"""Cuts sound into pieces, and lays each out for one input of a model."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from ulna import InputError, TensorInfo
from ulna.cli.readers.files import reading
from ulna.cli.readers.sounds import SoundFormat, decoding, mixed, resampled
from ulna.cli.readers.values import layout_of, stored
from ulna.ir.scalar.dtypes import INT16, Array, is_float

_LAYOUTS = ("T", "NT", "TC", "CT", "NTC", "NCT")
"""Batch, time and channels. The first layout that fits an input's shape is taken."""
_MOST_SAMPLES = 1 << 29
"""In one array: nine hours at the usual rate, and 2 GB as floats."""


class Span(NamedTuple):
    """A part of a sound, in seconds from its beginning."""

    start: float
    end: float

    def __str__(self) -> str:
        return f"{self.start:.3f} to {self.end:.3f} s"


class Piece(NamedTuple):
    """As much of a sound as an input takes. Its span leaves out the silence that pads it."""

    span: Span
    array: Array


def sound_layout(info: TensorInfo) -> str:
    layout = layout_of(info, _LAYOUTS, (1, 2), "sound's samples", "1,16000")
    if not (is_float(info.dtype) or info.quantization or info.dtype == INT16):
        raise InputError(f"input {info.name!r} is {info.dtype}, which cannot hold sound; give a .npy file")
    return layout


def sound_pieces(
    file: IO[bytes], path: Path, info: TensorInfo, wanted: Callable[[], SoundFormat], note: Callable[[str], None]
) -> Generator[Piece]:
    """Yield all of a sound in consecutive pieces, decoding as it goes. An input of dynamic length gets just one."""
    with reading(path), decoding(file, path) as (rate, blocks):
        layout, target = sound_layout(info), wanted()
        sizes = {axis: size for axis, size in zip(layout, info.shape, strict=True) if isinstance(size, int)}
        channels = sizes.get("C", target.channels)
        length = sizes["T"] * sizes.get("C", 1) if "T" in sizes else None
        _check_size(length or 0, path)
        per_second, done = channels * target.rate, 0
        for samples in _cut(resampled(mixed(blocks, channels, note), rate, target.rate, channels), length, path):
            if length and not done and samples.size < length:
                takes = f"input {info.name!r} takes {length / per_second:.3g} s of sound"
                note(f"{takes}, so a shorter file is padded with silence")
            padded = np.pad(samples, (0, length - samples.size)) if length else samples
            real = np.einsum(f"NTC->{layout}", padded.reshape(1, -1, sizes.get("C", 1)))
            yield Piece(Span(done / per_second, (done + samples.size) / per_second), _stored(real, info))
            done += samples.size
    if not done:
        raise InputError(f"{path} holds less than one sample at {target.rate} Hz")


def for_one_run(pieces: Iterator[Piece], path: Path, info: TensorInfo, note: Callable[[str], None]) -> Array:
    """Give all the pieces as a batch if the input takes one, and otherwise the first."""
    first, second = next(pieces), next(pieces, None)
    if second is None:
        return first.array
    takes = f"input {info.name!r} takes {first.span.end:.3g} s of sound"
    if not sound_layout(info).startswith("N") or isinstance(info.shape[0], int):
        note(f"{takes}, so this is for {first.span} of {path} alone; 'ulna run' and 'ulna batch' run every piece")
        return first.array
    note(f"{takes}, so {path} is cut into a batch of such pieces, and the last is padded with silence")
    (batch,) = _cut((piece.array for piece in itertools.chain([first, second], pieces)), None, path)
    return batch.reshape(-1, *first.array.shape[1:])


def _cut(blocks: Iterable[Array], length: int | None, path: Path) -> Iterator[Array]:
    """Regroup blocks into flat arrays of `length` samples and a shorter rest. With no length, all is the rest."""
    held, size = [], 0
    for block in blocks:
        held.append(block.ravel())
        size += block.size
        if length is None:
            _check_size(size, path)
        elif size >= length:
            joined, size = np.concatenate(held), size % length
            yield from joined[: joined.size - size].reshape(-1, length)
            held = [joined[joined.size - size :]]
    if size:
        yield np.concatenate(held)


def _check_size(samples: int, path: Path) -> None:
    if samples > _MOST_SAMPLES:
        raise InputError(
            f"{path} would come to over {_MOST_SAMPLES} samples in one run; give a shorter sound, or a smaller --shape"
        )


def _stored(real: Array, info: TensorInfo) -> Array:
    if info.dtype == INT16 and info.quantization is None:
        pulses: Array = np.clip(np.rint(real * 32768), -32768, 32767).astype(INT16)
        return pulses
    return stored(real, info)
