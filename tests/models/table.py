"""The published models under test. To add one, add a row: `.ci/run` lays out whatever is named here."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from tests.models.folder import input_path

PHOTOS = ("parrot.jpg", "cat.bmp", "hot_dog.jpg", "face.jpg")


@dataclass(frozen=True)
class Published:
    more_feeds: Callable
    """From the arrays that are stored beside the model, other lists of arrays to try, by a description."""
    best_class: int | None = None
    """For the stored arrays."""
    is_all_integer: bool = False


def pixels(photo, side):
    with Image.open(input_path(photo)) as picture:
        return np.asarray(picture.convert("RGB").resize((side, side), Image.Resampling.BILINEAR))[None]


def photos(mean=0, std=1):
    """Each photo in turn, and noise, on which a classifier is unsure and so hides little."""

    def more_feeds(image):
        inputs = {photo: pixels(photo, image.shape[1]) for photo in PHOTOS}
        inputs["noise"] = np.random.default_rng(0).integers(0, 256, image.shape)
        return {name: [((each.astype(np.float32) - mean) / std).astype(image.dtype)] for name, each in inputs.items()}

    return more_feeds


def poses(image):
    """Keypoints mean nothing where there is no person, so these all come from the one picture that has one."""
    return {
        "mirrored": [image[:, :, ::-1].copy()],
        "dimmed": [(image * 0.8).astype(image.dtype)],
        "moved": [np.roll(image, 8, axis=2)],
    }


def imagenet_batches(image):
    batch = np.concatenate([pixels(photo, image.shape[-1]) for photo in PHOTOS[1:]]) / 255
    batch = ((batch - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(0, 3, 1, 2)
    return {"batch of 3": [batch.astype(image.dtype, order="C")], "mirrored": [image[..., ::-1].copy()]}


def sentences(ids, mask, types):
    def padded(*lengths):
        """The stored sentence, cut or repeated to each length, between its first and last tokens."""
        batch = np.zeros((len(lengths), max(lengths)), ids.dtype)
        for row, length in zip(batch, lengths, strict=True):
            row[:length] = [ids[0, 0], *np.resize(ids[0, 1:-1], length - 2), ids[0, -1]]
        return [batch, (batch != 0).astype(mask.dtype), np.zeros(batch.shape, types.dtype)]

    return {f"{length} tokens": padded(length) for length in (2, 7, 33, 130)} | {"padded batch": padded(19, 5, 12)}


MODELS = {
    "mobilenet_v2_int8": Published(photos(), best_class=89, is_all_integer=True),
    "mobilenet_v2_uint8": Published(photos(), best_class=89, is_all_integer=True),
    "mobilenet_v1_025": Published(photos(127.5, 127.5), best_class=286),
    "movenet_int8": Published(poses, is_all_integer=True),
    "hand_landmark": Published(photos(0, 255)),
    "resnet50": Published(imagenet_batches, best_class=88),
    "minilm": Published(sentences),
}
