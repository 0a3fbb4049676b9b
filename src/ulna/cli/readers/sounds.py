"""Decodes any sound that libsndfile reads, and mixes and resamples it, a block at a time."""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Literal

import numpy as np

from ulna import InputError
from ulna.cli.readers.files import UTF16_MARKS, head_of
from ulna.cli.terminal import tell
from ulna.importers.recognition import kind_of
from ulna.ir.scalar.dtypes import FLOAT32, Array

if TYPE_CHECKING:
    from soundfile import SoundFile

USUAL_RATE = 16_000
"""That of nearly every model for speech, and of most for other sounds."""
RATES = range(1_000, 768_001)

_BLOCK_SAMPLES = 1 << 16
_LOUDEST = 16
"""Float samples may pass 1, but 24 dB beyond it they are more likely integers that nobody scaled."""
_UNKNOWN_SIZES = range(0x7F000000, 1 << 32)
"""A program that writes to a pipe cannot go back to fill in the size. It leaves 0, or one of a few of these."""
_UNKNOWN_FRAMES = (1 << 63) - 1
_CORRECTED_SIZE = re.compile(r"(?:SSND|BODY|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)")
"""How libsndfile logs that an AIFF, IFF, AU, Wave64 or RF64 file is not as long as it says. It reads on regardless."""
_TORN_OGG = re.compile("Junk after the last page|Last page lacks an end-of-stream bit")
"""How it logs an Ogg file that was cut within a page, or between two."""
_MORE_SOUND = {"MP3": rb"(TAG.{125})?(\xff[\xe0-\xff]|ID3)", "OGG": rb".*OggS"}
"""What tells sound from tags, in the bytes that a decoder has left unread."""


@dataclass(frozen=True)
class SoundFormat:
    rate: int
    channels: int = 1
    """Interleaved along the axis of time, if the input has no axis for them."""


def is_sound(file: IO[bytes]) -> bool:
    """Whether libsndfile opens a file, or the file starts as sound does and may be damaged."""
    head = head_of(file)
    if kind := kind_of(head):
        return kind.endswith("sound")
    if head.startswith(UTF16_MARKS):  # libsndfile takes one of them for the start of an MPEG frame.
        return False
    import soundfile

    try:
        with soundfile.SoundFile(file):
            return True
    except soundfile.LibsndfileError:
        return False
    finally:
        file.seek(0)


@contextlib.contextmanager
def decoding(file: IO[bytes], path: Path) -> Iterator[tuple[int, Iterator[Array]]]:
    """Give a sound's rate, and its samples of -1 to 1 in blocks of [time, channels]."""
    import soundfile

    class Sequential(soundfile.SoundFile):  # type: ignore[misc]
        def seekable(self) -> bool:
            # Otherwise soundfile seeks after each read, and MP3 then lacks the earlier bits that a frame refers to.
            return False

    try:
        # A descriptor, since soundfile's callbacks for a file object turn Ctrl-C or a failed read into the file's end.
        with _on_disk(file, path) as source, Sequential(os.dup(source.fileno())) as sound:
            if sound.samplerate not in RATES:
                raise InputError(f"{path} is damaged: it claims {sound.samplerate} samples a second")
            for claimed, found in _CORRECTED_SIZE.findall(sound.extra_info):
                if int(claimed) - int(found) > 1:  # The byte that pads a chunk is often left out.
                    _check_length(int(found), int(claimed), path)
            blocks = _blocks(sound, source, path)
            first = next(blocks)  # Most damage shows here, before anything is assumed aloud about the model.
            yield sound.samplerate, itertools.chain([first], blocks)
    except soundfile.LibsndfileError as error:
        raise InputError(
            f"cannot decode the sound {path}, which is damaged, cut short, or in a format that libsndfile lacks: "
            f"{error.error_string}"
        ) from None


def mixed(blocks: Iterable[Array], channels: int, note: Callable[[str], None]) -> Iterator[Array]:
    """Mix blocks to mono and repeat that in each channel, unless they already have `channels`."""
    loudest = loudest_sum = 0.0
    for block in blocks:
        if block.shape[1] == channels:
            yield block
            continue
        mono = block.mean(axis=1, keepdims=True)
        loudest, loudest_sum = max(loudest, _peak(block)), max(loudest_sum, _peak(mono) * block.shape[1])
        yield mono.repeat(channels, axis=1)
    if loudest_sum < loudest / 10:
        note("the channels of a sound are in opposite phase, so their mix is nearly silent; save one of them alone")


def resampled(blocks: Iterable[Array], rate: int, wanted: int, channels: int) -> Iterator[Array]:
    if rate == wanted:
        yield from blocks
        return
    import soxr

    stream = soxr.ResampleStream(rate, wanted, channels)
    yield from map(stream.resample_chunk, blocks)
    yield stream.resample_chunk(np.empty((0, channels), FLOAT32), last=True)


def _peak(samples: Array) -> float:
    return float(max(samples.max(), -samples.min()))


def _blocks(sound: SoundFile, file: IO[bytes], path: Path) -> Iterator[Array]:
    frames = 0
    while len(block := sound.read(min(sound.samplerate, _BLOCK_SAMPLES // sound.channels), "float32", always_2d=True)):
        if not np.isfinite(block).all():
            raise InputError(f"{path} is damaged: some samples are NaN or infinite")
        if (loudest := _peak(block)) > _LOUDEST:
            raise InputError(f"{path} has float samples of {loudest:g}, whose range is unknown; scale them to -1 to 1")
        frames += len(block)
        yield block
    if not frames:
        raise InputError(f"{path} holds no sound")
    _check_end(sound, frames, file, path)


def _check_end(sound: SoundFile, frames: int, file: IO[bytes], path: Path) -> None:
    """Check that the sound ended where its file does. libsndfile reports none of this as an error."""
    if sound.format not in _MORE_SOUND:
        if frames < sound.frames < _UNKNOWN_FRAMES:
            raise InputError(f"{path} is cut short: it has {frames} of its {sound.frames} samples; copy it again")
        return
    seconds, position, unread = frames / sound.samplerate, file.tell(), file.read(1 << 16)
    # The length of an MP3 file that states none is estimated, so a frame or two either way means nothing.
    if position < 0.99 * file.seek(0, io.SEEK_END) and re.match(_MORE_SOUND[sound.format], unread, re.DOTALL):
        raise InputError(
            f"libsndfile reads only the first {seconds:.3f} s of {path}, which is several files joined or does not "
            "state its length; convert it to WAV or FLAC"
        )
    if frames < 0.99 * sound.frames or _TORN_OGG.search(sound.extra_info):
        tell("warning", f"{path} ends early, after {seconds:.3f} s, so it may be cut short")


@contextlib.contextmanager
def _on_disk(file: IO[bytes], path: Path) -> Iterator[IO[bytes]]:
    """Give the sound as an unbuffered file. What came from a pipe is copied, and a size of 0 is marked unknown."""
    place = _place_of_missing_size(file, path)
    file.seek(0)
    if place is None and isinstance(file, io.FileIO):
        yield file
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        if place is not None:
            copy.seek(place)
            copy.write(b"\xff" * 4)
        copy.flush()
        with io.FileIO(copy.fileno(), closefd=False) as unbuffered:
            unbuffered.seek(0)
            yield unbuffered


def _place_of_missing_size(file: IO[bytes], path: Path) -> int | None:
    """Find the size of a WAV file's samples if it was left at 0, and refuse a file that is shorter than it says."""
    head, length = head_of(file), file.seek(0, io.SEEK_END)
    order: Literal["big", "little"] = "big" if head.startswith(b"RIFX") else "little"
    position = 12
    while head.startswith((b"RIFF", b"RIFX")) and position + 8 <= length:
        file.seek(position)
        name, size = file.read(4), int.from_bytes(file.read(4), order)
        position += 8
        if name == b"data":
            _check_length(length - position, size, path)
            return position - 4 if size == 0 and int.from_bytes(head[4:8], order) != length - 8 else None
        position += size + size % 2
    return None


def _check_length(found: int, claimed: int, path: Path) -> None:
    if found < claimed and claimed not in _UNKNOWN_SIZES:
        raise InputError(f"{path} is cut short: it has {found} of its {claimed} bytes of sound; copy it again")
