"""Further inputs for a model. Each function takes the arrays stored beside it, and gives lists of others by name."""

import numpy as np
from PIL import Image

from tests.models.folder import input_path

PHOTOS = ("parrot.jpg", "cat.bmp", "hot_dog.jpg", "face.jpg")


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


def rearranged(x):
    """For any input: the same numbers in other places."""
    axis = int(np.argmax(x.shape))
    return {"reversed": [np.flip(x, axis).copy()], "moved": [np.roll(x, x.shape[axis] // 3, axis)]}


def crops(*sizes):
    """Of a planar picture."""
    return lambda image: {f"{h}x{w}": [image[..., :h, :w].copy()] for h, w in sizes}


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


def voices(sound, state, rate):
    """The other sampling rate takes the model's other branch."""
    louder, busy = sound * 300, np.random.default_rng(0).uniform(-1, 1, (2, 2, 128)).astype(state.dtype)
    return {
        "8 kHz": [louder[:, ::2].copy(), state, np.array(rate // 2)],
        "batch of 2, under way": [np.concatenate([louder, -louder]), busy, rate],
    }


def phonemes(ids, lengths, scales):
    return {"shorter": [ids[:, :11].copy(), np.array([11]), scales]}
