import io
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from ulna import InputError, Quantization, TensorInfo
from ulna.cli.pictures import Scaling, picture_array

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
COLOUR = Image.fromarray(PIXELS)
GREY = np.asarray(COLOUR.convert("L"))


def prepared(picture, shape=(None, None, 3), dtype="uint8", quantization=None, mean=None, std=None, **saving):
    file = io.BytesIO()
    picture.save(file, **{"format": "PNG", **saving})
    info = TensorInfo("image", shape, np.dtype(dtype), quantization)
    array = picture_array(file.getvalue(), Path("photo"), info, Scaling(mean, std))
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


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    np.testing.assert_array_equal(prepared(COLOUR.transpose(Image.Transpose.ROTATE_90), exif=exif), PIXELS)


@pytest.mark.parametrize(
    ("picture", "format_", "expected"),
    [
        (COLOUR.convert("RGBA"), "PNG", PIXELS),
        (Image.fromarray(np.dstack([PIXELS, 0 * GREY])), "PNG", np.full_like(PIXELS, 255)),
        (COLOUR.convert("CMYK"), "TIFF", PIXELS),
        (COLOUR.quantize(), "GIF", PIXELS),
        (Image.fromarray(GREY), "BMP", np.dstack([GREY] * 3)),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "PNG", np.dstack([GREY] * 3)),
    ],
    ids=["opaque", "transparent", "cmyk", "palette", "grey", "16-bit"],
)
def test_every_mode_gives_what_a_viewer_shows(picture, format_, expected):
    np.testing.assert_array_equal(prepared(picture, format=format_), expected)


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
    assert "assuming --mean 127.5 --std 127.5" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("picture", "options", "cause"),
    [
        (COLOUR, {"shape": (1, 490)}, "not that of one grey or colour picture"),
        (COLOUR, {"shape": (8, 4, 6, 3)}, "not that of one grey or colour picture"),
        (COLOUR, {"shape": (None,) * 4}, "--shape"),
        (COLOUR, {"dtype": "bool"}, "cannot hold a picture"),
        (COLOUR, {"mean": (128,)}, "takes raw uint8 pixels"),
        (COLOUR, {"shape": (4, 6), "dtype": "float32", "mean": (1, 2, 3)}, "one number each"),
        (COLOUR.convert("F"), {"format": "TIFF"}, "range is unknown"),
    ],
)
def test_what_cannot_be_decided_is_refused(picture, options, cause):
    with pytest.raises(InputError, match=cause):
        prepared(picture, **options)
