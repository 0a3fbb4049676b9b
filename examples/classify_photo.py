"""Say what is in a photo: python examples/classify_photo.py MODEL PHOTO

MODEL is a TFLite or ONNX classifier, float or quantized, that takes a colour picture of a fixed size and gives a score
for each class. Google publishes one, with a photo to try it on, at https://github.com/google-coral/test_data:
mobilenet_v2_1.0_224_quant.tflite and parrot.jpg.
"""

import argparse
import sys
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import ulna

IMAGENET_MEAN = np.array([123.675, 116.28, 103.53])
IMAGENET_STD = np.array([58.395, 57.12, 57.375])


def prepare(photo: Image.Image, info: ulna.TensorInfo) -> np.ndarray:
    """A batch of one. Pixels are scaled by the usual conventions: change that if your model was trained otherwise."""
    is_channels_first = info.shape[1] == 3
    height, width = info.shape[2:] if is_channels_first else info.shape[1:3]
    pixels = np.asarray(photo.resize((width, height), Image.Resampling.BILINEAR), np.float32)[None]
    if info.dtype in (np.uint8, np.int8):
        pixels += np.iinfo(info.dtype).min  # 8 bits hold the pixels themselves
    elif is_channels_first:
        pixels = (pixels - IMAGENET_MEAN) / IMAGENET_STD  # PyTorch's
    else:
        pixels = pixels / 127.5 - 1  # TensorFlow's
    return (pixels.transpose(0, 3, 1, 2) if is_channels_first else pixels).astype(info.dtype)


def classify(model: ulna.Model, photo: Image.Image) -> np.ndarray:
    """A score for each class: a probability or a logit, whichever the model gives."""
    output = model.outputs[0]
    scores = model.run(prepare(photo, model.inputs[0]))[output.name].astype(np.float32).ravel()
    if output.quantization:
        scores = (scores - output.quantization.zero_point) * output.quantization.scale
    return scores


def read_labels(model: Path, file: Path | None) -> list[str]:
    """A TFLite model with metadata is also a ZIP archive, which holds its labels."""
    if file is None and zipfile.is_zipfile(model):
        file = next((each for each in zipfile.Path(model).iterdir() if "label" in each.name), None)
    return file.read_text(encoding="utf-8-sig").strip().splitlines() if file else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--labels", type=Path, help="a class's name on each line, if the model has none")
    options = parser.parse_args()

    # A camera stores the picture as its sensor saw it, and says in EXIF which way is up.
    photo = ImageOps.exif_transpose(Image.open(options.photo)).convert("RGB")
    model = ulna.load(options.model)
    match model.inputs[0].shape, model.outputs[0].shape:
        case (_, int(), int(), 3) | (_, 3, int(), int()), (_, _):
            scores = classify(model, photo)
        case takes, gives:
            sys.exit(f"{options.model} is no classifier of colour pictures: it takes {takes}, and gives {gives}")

    labels = read_labels(options.model, options.labels) or [""] * len(scores)
    if len(labels) == len(scores) + 1 and labels[0] == "background":
        del labels[0]  # TensorFlow's models have that class, and PyTorch's do not
    if len(labels) != len(scores):
        sys.exit(f"there are {len(labels)} labels, but the model has {len(scores)} classes")
    for best in np.argsort(-scores, kind="stable")[:5]:
        print(f"{scores[best]:7.3f}  {best:4}  {labels[best]}")


if __name__ == "__main__":
    try:
        main()
    except (ulna.Error, OSError) as error:
        sys.exit(str(error))
