"""Sound gives the same samples however it was saved."""

import io
import os
import struct
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.support.onnx import Net
from ulna import InputError, Quantization, TensorInfo
from ulna.cli.readers.files import open_input
from ulna.cli.readers.pieces import sound_pieces
from ulna.cli.readers.sounds import SoundFormat, is_sound

STEPS = np.random.default_rng(0).integers(-128, 128, 12)
SAMPLES = np.float32(STEPS / 128)
"""Every width holds these exactly."""


def wav(data, bits=16, *, rate=16000, channels=1, code=1, extensible=False, size=None, before=b"", after=b""):
    frame = channels * bits // 8
    layout = struct.pack("<HHIIHH", 0xFFFE if extensible else code, channels, rate, rate * frame, frame, bits)
    if extensible:
        layout += struct.pack("<HHIH", 22, bits, 0, code) + bytes.fromhex("000000001000800000aa00389b71")
    body = b"WAVEfmt " + struct.pack("<I", len(layout)) + layout + before
    body += b"data" + struct.pack("<I", len(data) if size is None else size) + data + after
    return b"RIFF" + struct.pack("<I", len(body) if size is None else min(size + 36, 2**32 - 1)) + body


def whole(steps, bits=16):
    return b"".join((int(each) << bits - 8).to_bytes(bits // 8, "little", signed=True) for each in np.ravel(steps))


def prepared(content, shape=(None,), dtype="float32", quantization=None, channels=1, note=pytest.fail):
    info = TensorInfo("x", shape, np.dtype(dtype), quantization)
    ((_, array),) = sound_pieces(io.BytesIO(content), Path("sound"), info, lambda: SoundFormat(16000, channels), note)
    assert array.dtype == dtype
    return array


SAVED = {
    "8-bit": wav(bytes((STEPS + 128).tolist()), 8),
    **{f"{bits}-bit": wav(whole(STEPS, bits), bits) for bits in (16, 24, 32)},
    "float": wav(SAMPLES.tobytes(), 32, code=3),
    "double": wav(SAMPLES.astype("<f8").tobytes(), 64, code=3),
    "extensible": wav(whole(STEPS, 24), 24, extensible=True),
    "extensible float": wav(SAMPLES.tobytes(), 32, code=3, extensible=True),
    "stereo": wav(np.stack([SAMPLES + 0.25, SAMPLES - 0.25], 1).tobytes(), 32, code=3, channels=2),
    "six channels": wav(whole(STEPS.repeat(6)), channels=6, extensible=True),
    **{f"streamed {size:x}": wav(whole(STEPS), size=size) for size in (0, 0x7FFFF000, 0x80000000, 0xFFFFFFFF)},
    "other chunks": wav(whole(STEPS), before=b"JUNK\3\0\0\0abc\0", after=b"LIST\4\0\0\0INFO"),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_every_kind_of_wav_gives_the_same_samples(content):
    np.testing.assert_array_equal(prepared(content), SAMPLES)


def tone(hertz, rate):
    return np.sin(2 * np.pi * hertz * np.arange(rate // 5) / rate) / 2


@pytest.mark.parametrize("rate", [8000, 11025, 22050, 44100, 48000, 96000])
def test_resampling_keeps_what_the_model_can_hear_and_drops_the_rest(rate):
    too_high = tone(9000, rate) if rate > 18000 else 0
    found = prepared(wav(np.float32(tone(3000, rate) + too_high).tobytes(), 32, code=3, rate=rate))
    np.testing.assert_allclose(found[200:-200], tone(3000, 16000)[200:-200], atol=1e-4)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"shape": (1, 12)}, SAMPLES[None]),
        ({"shape": (None, None)}, SAMPLES[None]),
        ({"shape": (None, 1)}, SAMPLES[:, None]),
        ({"shape": (None, 12, 1)}, SAMPLES[None, :, None]),
        ({"shape": (1, 1, None)}, SAMPLES[None, None]),
        ({"shape": (1, 2, 12)}, np.stack([SAMPLES] * 2)[None]),
        ({"shape": (1, 24), "channels": 2}, SAMPLES.repeat(2)[None]),
        ({"dtype": "int16"}, np.int16(STEPS * 256)),
        ({"dtype": "uint8", "quantization": Quantization(1 / 128, 128)}, np.uint8(STEPS + 128)),
    ],
)
def test_the_layout_and_type_follow_the_input(options, expected):
    np.testing.assert_array_equal(prepared(SAVED["16-bit"], **options), expected, strict=True)


def test_a_stereo_input_keeps_its_channels():
    np.testing.assert_array_equal(prepared(SAVED["stereo"], (2, None)), [SAMPLES + 0.25, SAMPLES - 0.25])


def test_a_short_sound_is_padded_and_told():
    notes = []
    np.testing.assert_array_equal(prepared(SAVED["16-bit"], (16,), note=notes.append), np.pad(SAMPLES, (0, 4)))
    assert notes == ["input 'x' takes 0.001 s of sound, so a shorter file is padded with silence"]


def encoded(kind):
    """Three blocks of sound. The noise comes first, so that a length estimated from its bit rate is too short."""
    file, samples = io.BytesIO(), np.sin(np.arange(40000) / 5) / 2
    samples[:8000] = np.random.default_rng(0).uniform(-0.5, 0.5, 8000)
    soundfile.write(file, samples, 16000, format=kind.split()[0], subtype=kind.partition(" ")[2] or None)
    return file.getvalue()


# One has no header, one keeps it in a second file, and two have a fixed rate.
KINDS = sorted(soundfile.available_formats().keys() - {"RAW", "SD2", "WVE", "XI"} | {"OGG OPUS", "WAV GSM610"})


@pytest.mark.parametrize("kind", KINDS)
def test_whatever_libsndfile_reads_is_read_as_it_reads_it(kind):
    content = encoded(kind)
    assert is_sound(io.BytesIO(content))
    with soundfile.SoundFile(io.BytesIO(content)) as whole:
        np.testing.assert_allclose(prepared(content), whole.read(whole.frames, "float32"), atol=1e-6)


@pytest.mark.parametrize("content", [b"1 2 3\n", ("1 2 3 4\n" * 999).encode("utf-16"), bytes(999)], ids=len)
def test_other_files_are_not_taken_for_sound(content):
    assert not is_sound(io.BytesIO(content))


@pytest.mark.parametrize("kind", ["AIFF", "AU", "CAF", "FLAC", "RF64", "SVX", "W64"])
def test_a_sound_that_is_shorter_than_its_header_says_is_refused(kind):
    with pytest.raises(InputError, match="cut short"):
        prepared(encoded(kind)[:-9000])


@pytest.mark.parametrize("kind", ["MP3", "OGG OPUS"])
def test_a_stream_that_ends_early_gets_a_warning(capsys, kind):
    assert len(prepared(encoded(kind)[:-1000])) < 40000
    assert "may be cut short" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("MP3", lambda content: content * 2),
        ("OGG OPUS", lambda content: content * 2),
        ("MP3", lambda content: content[content.index(content[:2], 4) :]),
    ],
    ids=["joined MP3", "joined Ogg", "no stated length"],
)
def test_a_stream_that_libsndfile_would_leave_unfinished_is_refused(kind, change):
    with pytest.raises(InputError, match="reads only the first"):
        prepared(change(encoded(kind)))


def test_a_file_that_shrinks_as_it_is_read_is_refused(tmp_path):
    (path := tmp_path / "sound").write_bytes(encoded("WAV"))
    with open_input(path) as file:
        pieces = sound_pieces(
            file, path, TensorInfo("x", (99,), np.dtype("float32")), lambda: SoundFormat(16000), print
        )
        next(pieces)
        os.truncate(path, 50000)
        with pytest.raises(InputError, match="cut short"):
            list(pieces)


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg"])
def test_a_whole_stream_of_one_page_gets_no_warning(capsys, tmp_path, name):
    soundfile.write(tmp_path / name, SAMPLES, 16000)
    assert (len(prepared((tmp_path / name).read_bytes())), capsys.readouterr().err) == (12, "")


def test_tags_after_a_stream_are_no_sound():
    assert len(prepared(encoded("MP3") + b"APETAGEX" + bytes(999) + b"TAG" + bytes(125))) == 40000


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (SAVED["16-bit"][:-2], {}, "cut short: it has 22 of its 24 bytes"),
        (SAVED["16-bit"][:30], {}, "cut short"),
        (wav(b""), {}, "holds no sound"),
        (wav(b"", after=b"LIST\4\0\0\0INFO"), {}, "holds no sound"),
        (wav(whole(STEPS), rate=1), {}, "claims 1 samples a second"),
        (wav(whole(STEPS), code=0x1234), {}, "cannot decode"),
        (wav(np.float32([np.nan]).tobytes(), 32, code=3), {}, "NaN"),
        (SAVED["16-bit"], {"shape": (1, 49, 10, 1)}, "not that of sound's samples"),
        (SAVED["16-bit"], {"shape": (10**20,)}, "would come to over"),
        (SAVED["16-bit"], {"dtype": "int64"}, "cannot hold sound"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_heard_is_refused(content, options, cause):
    with pytest.raises(InputError, match=cause):
        prepared(content, **options)


@pytest.mark.parametrize("format_", ["WAV", "RF64", "FLAC"])
def test_the_rate_is_assumed_aloud_or_given(command, format_):
    net = Net()
    Path("sound.onnx").write_bytes(net.build(y=net.Neg(net.input("x", [1, "samples"]))))
    soundfile.write("in.bin", SAMPLES, 8000, format=format_)
    assumed, given = (command(f"run sound.onnx in.bin --json {flag}") for flag in ("", "--sample-rate 8000"))
    assert assumed.json["outputs"][0]["shape"] == [1, 24]
    assert "assuming --sample-rate 16000" in assumed.err
    assert (given.json["outputs"][0]["values"], given.err) == ([(-SAMPLES).tolist()], "")
    Path("in.bin").write_bytes(Path("in.bin").read_bytes()[:-6])
    assert "cut short" in command("run sound.onnx in.bin").complaint


def test_big_endian_wav_is_read_and_refused_if_cut_short():
    file = io.BytesIO()
    soundfile.write(file, np.int16(STEPS * 256), 16000, format="WAV", endian="BIG")
    assert is_sound(file)
    np.testing.assert_array_equal(prepared(file.getvalue()), SAMPLES)
    with pytest.raises(InputError, match="has 20 of its 24 bytes"):
        prepared(file.getvalue()[:-4])


def test_floats_may_pass_full_scale_but_not_be_unscaled_integers():
    np.testing.assert_array_equal(prepared(wav((2 * SAMPLES).tobytes(), 32, code=3)), 2 * SAMPLES)
    with pytest.raises(InputError, match="whose range is unknown"):
        prepared(wav((32768 * SAMPLES).tobytes(), 32, code=3))


@pytest.mark.parametrize(("gain", "count"), [(-1, 1), (0, 0), (1, 0)])
def test_channels_that_cancel_get_a_note(gain, count):
    notes = []
    prepared(wav(np.stack([SAMPLES, gain * SAMPLES], 1).tobytes(), 32, code=3, channels=2), note=notes.append)
    assert ["opposite phase" in each for each in notes] == [True] * count
