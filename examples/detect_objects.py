"""Find the objects in a photo: python examples/detect_objects.py MODEL PHOTO --draw boxes.jpg

MODEL is a TFLite detector, float or quantized, that ends in TFLite_Detection_PostProcess, as the SSD family does.
TensorFlow publishes one, labels included, among the test data of https://github.com/tensorflow/tflite-support:
coco_ssd_mobilenet_v1_1.0_quant_2018_06_29.tflite. YOLO's outputs are different, and need other code.
"""

import argparse
import sys
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

import ulna


def load_detector(path: Path) -> ulna.Model:
    """Models order their outputs in several ways, so ask for the last layer's own: boxes, classes, scores, count."""
    for layer in ulna.load(path, backends=["CpuRef"]).placement:  # CpuRef has nothing to compile
        if layer.op == "CUSTOM:TFLite_Detection_PostProcess":
            return ulna.load(path, outputs=layer.outputs)
    sys.exit(f"{path} has no TFLite_Detection_PostProcess layer; `ulna inspect` shows what it has")


def prepare(photo: Image.Image, info: ulna.TensorInfo) -> np.ndarray:
    """A batch of one. 8 bits hold the pixels themselves, and floats run from -1 to 1, as is usual for TensorFlow."""
    _, height, width, _ = info.shape
    pixels = np.asarray(photo.resize((width, height), Image.Resampling.BILINEAR), np.float32)[None]
    pixels = pixels + np.iinfo(info.dtype).min if info.dtype in (np.uint8, np.int8) else pixels / 127.5 - 1
    return pixels.astype(info.dtype)


def detect(model: ulna.Model, photo: Image.Image) -> list[tuple[float, int, list[int]]]:
    """Each object's score, its class, and the left, top, right and bottom of its box in the photo's pixels."""
    boxes, classes, scores, count = (each[0] for each in model.run(prepare(photo, model.inputs[0])).values())
    # The model gives top, left, bottom and right, as fractions of the picture.
    boxes = np.rint(boxes[:, [1, 0, 3, 2]].clip(0, 1) * np.tile(photo.size, 2)).astype(int)
    return [(float(scores[i]), int(classes[i]), boxes[i].tolist()) for i in range(int(count))]


def read_labels(model: Path, file: Path | None) -> list[str]:
    """A TFLite model with metadata is also a ZIP archive, which holds its labels."""
    if file is None and zipfile.is_zipfile(model):
        file = next((each for each in zipfile.Path(model).iterdir() if "label" in each.name), None)
    return file.read_text(encoding="utf-8-sig").splitlines() if file else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--labels", type=Path, help="a class's name on each line, from class 0, if the model has none")
    parser.add_argument("--threshold", type=float, default=0.45, help="the least score to show (default: 0.45)")
    parser.add_argument("--draw", type=Path, metavar="FILE", help="save a copy of the photo with the boxes on it")
    options = parser.parse_args()
    if options.draw and options.draw.exists() and options.draw.samefile(options.photo):
        sys.exit("--draw would overwrite the photo; choose another name")

    # A camera stores the picture as its sensor saw it, and says in EXIF which way is up.
    photo = ImageOps.exif_transpose(Image.open(options.photo)).convert("RGB")
    objects = [each for each in detect(load_detector(options.model), photo) if each[0] >= options.threshold]
    labels = read_labels(options.model, options.labels)

    canvas, pen = ImageDraw.Draw(photo), max(2, max(photo.size) // 400)
    print("score   left    top  right bottom  label")
    for score, number, box in objects:
        label = labels[number] if number < len(labels) else f"class {number}"
        print(f"{score:5.2f}", *(f"{side:6}" for side in box), f" {label}")
        canvas.rectangle(box, outline="red", width=pen)
        canvas.text((box[0] + 2 * pen, box[1] + pen), f"{label} {score:.2f}", fill="red", font_size=8 * pen)
    if options.draw:
        photo.save(options.draw)


if __name__ == "__main__":
    try:
        main()
    except (ulna.Error, OSError, ValueError) as error:
        sys.exit(str(error))
