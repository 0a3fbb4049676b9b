"""The README's first program and the examples that take photos."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from flatbuffers import flexbuffers
from PIL import ExifTags, Image

from tests.importers.tflite.lowerings.test_detection import OPTIONS
from tests.models.folder import input_path, model_path
from tests.support.sampling import IS_FULL
from tests.support.tflite import Model, constant, feed, op
from ulna import Quantization

CHECKOUT = Path(__file__).parents[2]
SLOW = pytest.mark.skipif(not IS_FULL, reason="compiles a large model; run make test-full")


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Gives the words of each line that an example prints."""
    monkeypatch.chdir(tmp_path)

    def run(example, *arguments):
        monkeypatch.setattr(sys, "argv", [example, *map(str, arguments)])
        runpy.run_path(str(CHECKOUT / "examples" / f"{example}.py"), run_name="__main__")
        return [line.split() for line in capsys.readouterr().out.splitlines()]

    return run


def on_its_side(photo):
    """As a camera that is held upright stores it."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.open(photo).transpose(Image.Transpose.ROTATE_90).save("side.png", exif=exif, compress_level=0)
    return "side.png"


def test_the_readme_s_program_finds_the_macaw(tmp_path, monkeypatch, capsys):
    (tmp_path / "mobilenet_v2_1.0_224_quant.tflite").symlink_to(model_path("mobilenet_v2_uint8"))
    (tmp_path / "parrot.jpg").symlink_to(input_path("parrot.jpg"))
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.DOTALL)[1], {})
    assert capsys.readouterr().out.splitlines()[-1] == "89"


@pytest.mark.parametrize(
    ("name", "photo", "expected"),
    [
        ("mobilenet_v1_025", "cat.bmp", "286 Egyptian cat"),
        pytest.param("mobilenet_v2_int8", "parrot.jpg", "89 macaw", marks=SLOW),
        pytest.param("resnet50", "parrot.jpg", "88 macaw", marks=SLOW),
    ],
)
def test_a_photo_gets_its_class(name, photo, expected, run):
    lines = run("classify_photo", model_path(name), input_path(photo), "--labels", input_path("imagenet_labels.txt"))
    assert lines[0][1:] == expected.split()


def test_a_turned_photo_gets_a_quantized_classifier_s_probability_and_own_label(run):
    model, photo = model_path("mobilenet_v2_uint8"), input_path("parrot.jpg")
    lines = run("classify_photo", model, on_its_side(photo))
    assert lines[0] == ["0.996", "89", "macaw"]


def test_the_detector_finds_three_cats_and_a_dog_whichever_way_the_photo_is_stored(run):
    model, photo = model_path("ssd_uint8"), input_path("cats_and_dogs.jpg")
    lines = run("detect_objects", model, photo)
    assert [line[-1] for line in lines[1:5]] == ["cat", "cat", "cat", "dog"]
    assert run("detect_objects", model, on_its_side(photo), "--draw", "boxes.png") == lines
    left, top, right, bottom = map(int, lines[1][1:5])
    drawn = Image.open("boxes.png")
    assert drawn.getpixel((left, top)) == drawn.getpixel((right, bottom)) == (255, 0, 0)
    assert ExifTags.Base.Orientation not in drawn.getexif()


@pytest.mark.parametrize(
    ("dtype", "quantization"),
    [(np.float32, None), (np.uint8, Quantization(2 / 255, 128)), (np.int8, Quantization(2 / 255, 0))],
)
def test_a_detector_may_have_any_input_type_and_order_of_outputs(dtype, quantization, run):
    """This one's scores are its pixel's red, green and blue, and its box is its anchor."""
    pixel = feed(np.zeros((1, 1, 1, 3), dtype), quantization)
    pixel = op("DEQUANTIZE", pixel, dtype=np.float32) if quantization else pixel
    offsets, anchors = constant(np.zeros((1, 1, 4), np.float32)), constant(np.float32([[0.5, 0.3, 0.6, 0.4]]))
    operands, custom = (offsets, op("RESHAPE", pixel, [1, 1, 3]), anchors), bytes(flexbuffers.Dumps(OPTIONS))
    boxes, classes, scores, count = op("TFLite_Detection_PostProcess", *operands, count=4, custom=custom)
    Path("detector.tflite").write_bytes(Model(scores, boxes, count, classes).content)
    Image.new("RGB", (200, 100), (0, 0, 230)).save("blue.png")
    assert run("detect_objects", "detector.tflite", "blue.png")[1:] == [["0.80", "20", "20", "100", "80", "class", "2"]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("classify_photo absent.tflite photo.png", "No such file"),
        ("classify_photo colours.tflite two.txt", "cannot identify image"),
        ("classify_photo sound.tflite photo.png", "no classifier of colour pictures"),
        ("classify_photo colours.tflite photo.png --labels two.txt", "2 labels, but the model has 3 classes"),
        ("detect_objects colours.tflite photo.png", "has no TFLite_Detection_PostProcess"),
        ("detect_objects colours.tflite photo.png --draw ./photo.png", "would overwrite the photo"),
    ],
)
def test_a_mistake_ends_in_a_message(line, cause, run):
    pixel, samples = feed(np.zeros((1, 1, 1, 3), np.float32)), feed(np.zeros(8, np.float32))
    Path("colours.tflite").write_bytes(Model(op("RESHAPE", pixel, [1, 3])).content)
    Path("sound.tflite").write_bytes(Model(op("RELU", samples)).content)
    Path("two.txt").write_text("red\ngreen\n")
    Image.new("RGB", (4, 4)).save("photo.png")
    with pytest.raises(SystemExit, match=cause):
        run(*line.split())
