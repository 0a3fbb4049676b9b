import io
import itertools
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from ulna import InputError, Quantization, TensorInfo
from ulna.cli.readers.pictures import Scaling, picture_array

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
COLOUR = Image.fromarray(PIXELS)
GREY = np.asarray(COLOUR.convert("L"))


def prepared(picture, shape=(None, None, 3), dtype="uint8", quantization=None, mean=None, std=None, **saving):
    file = io.BytesIO()
    picture.save(file, **{"format": "PNG", **saving})
    info = TensorInfo("image", shape, np.dtype(dtype), quantization)
    array = picture_array(file.getvalue(), Path("photo"), info, Scaling(mean, std), print)
    assert array.dtype == dtype
    return array


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((1, 4, 6, 3), PIXELS[None]),
        (("batch", 3, "height", "width"), PIXELS.transpose(2, 0, 1)[None]),
        ((4, 6, 3), PIXELS),
        ((3, 4, 6), PIXELS.transpose(2, 0, 1)),
        ((1, 4, 6, 1), GREY[None, :, :, None]),
        ((1, 1, 4, 6), GREY[None, None]),
        ((None, 4, 6), GREY[None]),
        ((4, 6), GREY),
    ],
)
def test_the_layout_follows_the_shape(shape, expected):
    np.testing.assert_array_equal(prepared(COLOUR, shape), expected, strict=True)


@pytest.mark.parametrize(
    ("shape", "expected"), [((10, 7, 3), (10, 7, 3)), ((8, None, 3), (8, 12, 3)), ((None, 9, 3), (6, 9, 3))]
)
def test_fixed_sides_stretch_and_dynamic_sides_keep_proportions(shape, expected):
    assert prepared(COLOUR, shape).shape == expected


@pytest.mark.parametrize("format_", ["PNG", "TIFF", "WEBP", "JPEG"])
@pytest.mark.parametrize(
    ("orientation", "turn"),
    list(
        enumerate(
            ["FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_90", "TRANSVERSE", "ROTATE_270"],
            2,
        )
    ),
)
def test_exif_rotation_is_applied(format_, orientation, turn):
    upright = Image.fromarray(GREY.repeat(8, 0).repeat(8, 1))  # in flat blocks, which JPEG keeps exactly
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exact = {"JPEG": {"quality": 100}, "WEBP": {"lossless": True}}.get(format_, {})
    array = prepared(upright.transpose(Image.Transpose[turn]), (None, None), format=format_, exif=exif, **exact)
    np.testing.assert_array_equal(array, upright)


@pytest.mark.parametrize(
    ("picture", "format_", "expected"),
    [
        (COLOUR.convert("RGBA"), "PNG", PIXELS),
        (Image.fromarray(np.dstack([PIXELS, 0 * GREY])), "PNG", np.full_like(PIXELS, 255)),
        (COLOUR.convert("CMYK"), "TIFF", PIXELS),
        (COLOUR.quantize(), "GIF", PIXELS),
        (Image.fromarray(GREY), "BMP", np.dstack([GREY] * 3)),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "PNG", np.dstack([GREY] * 3)),
        (Image.fromarray((GREY.astype(np.uint16) * 257).astype(">u2")), "TIFF", np.dstack([GREY] * 3)),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "PPM", np.dstack([GREY] * 3)),
        (Image.fromarray(np.dstack([0 * GREY, 255 - GREY])), "PNG", np.dstack([GREY] * 3)),
        (Image.fromarray(GREY > 127), "PNG", np.dstack([255 * (GREY > 127)] * 3)),
        (Image.new("CMYK", (8, 8), (255, 153, 0, 0)), "JPEG", np.full((8, 8, 3), (0, 102, 255))),
    ],
)
def test_every_mode_gives_what_a_viewer_shows(picture, format_, expected):
    np.testing.assert_array_equal(prepared(picture, format=format_), expected)


@pytest.mark.parametrize(
    ("picture", "format_"),
    [
        (COLOUR.quantize(), "PNG"),
        (COLOUR.quantize(), "GIF"),
        (COLOUR, "PNG"),
        (Image.fromarray(GREY), "PNG"),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "PNG"),
    ],
)
def test_a_transparent_colour_is_white(picture, format_):
    opaque = prepared(picture, format=format_)
    expected = np.where((opaque == opaque[0, 0]).all(axis=2, keepdims=True), 255, opaque)
    np.testing.assert_array_equal(prepared(picture, format=format_, transparency=picture.getpixel((0, 0))), expected)


def grey_inks():
    """An ICC profile by which any ink but black prints as a lightness of 50%, which is 119 in sRGB."""
    ramp, identity = bytes(range(256)), struct.pack(">9i", *(np.eye(3, dtype=int).ravel() << 16))
    corners = [(0 if inks[3] else 128 if any(inks) else 255, 128, 128) for inks in itertools.product([0, 1], repeat=4)]
    table = b"mft1\0\0\0\0\4\3\2\0" + identity + ramp * 4 + bytes(np.uint8(corners)) + ramp * 3
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp")
    return header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


def test_inks_follow_their_profile():
    cyan = Image.new("CMYK", (2, 2), (255, 0, 0, 0))
    np.testing.assert_allclose(prepared(cyan, format="TIFF", icc_profile=grey_inks()), 119, atol=1)


def test_inks_pass_over_the_profile_of_their_rgb_original():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    np.testing.assert_array_equal(prepared(COLOUR.convert("CMYK"), format="TIFF", icc_profile=profile), PIXELS)


def deep_png(levels):
    """Pillow cannot save 16-bit colour."""

    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    header = struct.pack(">IIBB3x", levels.shape[1], len(levels), 16, {1: 0, 2: 4, 3: 2, 4: 6}[levels.shape[2]])
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in levels))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def deep_tiff(levels):
    height, width, channels = levels.shape
    tags = {256: width, 257: height, 258: 16, 262: 1 + (channels > 1), 273: 98, 277: channels, 279: 2 * levels.size}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + levels.astype("<u2").tobytes()


def deep_netpbm(levels):
    return (
        f"P{5 + (levels.shape[2] > 1)} {levels.shape[1]} {len(levels)} 65535 ".encode() + levels.astype(">u2").tobytes()
    )


@pytest.mark.parametrize(
    ("save", "channels"),
    [*itertools.product([deep_png], [1, 2, 3, 4]), *itertools.product([deep_tiff, deep_netpbm], [1, 3])],
)
def test_sixteen_bits_of_which_few_are_used_get_a_note(save, channels):
    info = TensorInfo("image", (8, 8), np.dtype("uint8"))
    for bits, saturated in itertools.product([8, 10, 12, 13, 14, 15, 16], [0, 1, 9, 400]):
        levels, notes = np.random.default_rng(0).integers(0, 1 << bits, (30, 30, channels)), []
        levels.reshape(-1, channels)[:saturated] = 65535
        if channels in (2, 4):
            levels[..., -1] = 65535
        picture_array(save(levels), Path("photo"), info, Scaling(None, None), notes.append)
        assert ["nearly black" in each for each in notes] == [True] * (bits <= 14 and saturated < 400), (
            bits,
            saturated,
        )


@pytest.mark.parametrize("pixels", [np.zeros((9, 9), np.uint16), np.ones((9, 9, 3), np.uint8)])
@pytest.mark.parametrize("format_", ["PNG", "TIFF", "PPM"])
def test_a_picture_that_is_dark_at_any_depth_gets_no_note(capsys, pixels, format_):
    prepared(Image.fromarray(pixels), format=format_)
    assert not capsys.readouterr().out


@pytest.mark.parametrize("format_", ["JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP"])
@pytest.mark.parametrize("share", [0.01, 0.5, 0.9])
@pytest.mark.filterwarnings("ignore:::PIL")
def test_a_picture_that_is_cut_short_is_refused(format_, share):
    file = io.BytesIO()
    Image.effect_noise((64, 64), 50).save(file, format_)
    info = TensorInfo("image", (8, 8), np.dtype("uint8"))
    with pytest.raises(InputError, match="cut short"):
        picture_array(file.getvalue()[: int(share * file.tell())], Path("photo"), info, Scaling(None, None), print)


def test_a_picture_that_claims_too_many_pixels_is_not_decoded(command):
    Path("huge.pgm").write_text("P2 60000 60000 255 0")
    assert "too many pixels" in command("run picture.onnx huge.pgm").complaint


def test_the_names_of_files_do_not_matter(command):
    COLOUR.save("clean.png")
    expected = command("run picture.onnx clean.png --json").json
    model, picture = Path("picture.onnx").rename("mon modèle.tflite"), Path("clean.png").rename("été 1.npy")
    assert command("run --json", str(model), str(picture)).json == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"dtype": "uint8", "quantization": Quantization(1 / 128, 128)}, [0, 102, 255]),
        ({"dtype": "int8", "quantization": Quantization(1 / 255, -128)}, [-128, -26, 127]),
        ({"dtype": "int32"}, [0, 102, 255]),
        ({"dtype": "int8", "quantization": Quantization(0.5, -10), "mean": (2,), "std": (2,)}, [-12, 90, 127]),
        ({"dtype": "int16", "quantization": Quantization(1 / 1000)}, [-1000, -200, 1000]),
        ({"dtype": "float32"}, [-1, -0.2, 1]),
        ({"dtype": "float32", "shape": (3, 2, 2)}, [-0.485 / 0.229, (0.4 - 0.456) / 0.224, (1 - 0.406) / 0.225]),
        ({"dtype": "float32", "shape": (2, 2)}, [89 / 255]),
        ({"dtype": "float32", "std": (255,)}, [0, 0.4, 1]),
        ({"dtype": "float16", "mean": (1, 2, 3)}, [-1, 100, 252]),
    ],
)
def test_pixels_are_scaled_for_the_input(options, expected):
    array = prepared(Image.new("RGB", (2, 2), (0, 102, 255)), **options)
    np.testing.assert_allclose(np.unique(array), expected, rtol=1e-5)


def test_an_assumed_scaling_is_told(capsys):
    prepared(COLOUR, dtype="float32")
    assert "assuming --mean 127.5 --std 127.5" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("picture", "options", "cause"),
    [
        (COLOUR, {"shape": (1, 490)}, "not that of one grey or colour picture"),
        (COLOUR, {"shape": (8, 4, 6, 3)}, "not that of one grey or colour picture"),
        (COLOUR, {"shape": (None,) * 4}, "--shape"),
        (COLOUR, {"dtype": "bool"}, "cannot hold a picture"),
        (COLOUR, {"mean": (128,)}, "takes raw uint8 pixels"),
        (COLOUR, {"shape": (4, 6), "dtype": "float32", "mean": (1, 2, 3)}, "one number each"),
        (COLOUR, {"format": "EPS"}, "is not run"),
        (COLOUR.convert("F"), {"format": "TIFF"}, "range is unknown"),
    ],
)
def test_what_cannot_be_decided_is_refused(picture, options, cause):
    with pytest.raises(InputError, match=cause):
        prepared(picture, **options)
