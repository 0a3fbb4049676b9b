"""The published models under test. To add one, add a row: `.ci/run` lays out whatever is named here."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.agreement import QUANTIZED_LIMIT, relative_error
from tests.models.feeds import crops, imagenet_batches, phonemes, photos, poses, rearranged, sentences, voices
from tests.models.folder import input_path


@dataclass(frozen=True)
class Published:
    more_feeds: Callable
    check_answer: Callable | None = None
    """Takes the outputs for the stored arrays."""
    is_all_integer: bool = False
    is_chaotic: bool = False
    """See `test_dynamic_quantization`, which is the sharp test of such a model. Whether the peer's two sets of kernels
    part on one input is chance, so here their distance is the largest over all the inputs."""


def best_class(expected):
    def check(scores, *_):
        assert scores.argmax() == expected

    return check


def three_cats_and_a_dog(boxes, classes, scores, count):
    assert classes[0, :4].tolist() == [16, 16, 16, 17]


def as_published(scores):
    published = np.load(input_path("ds_cnn_output.npy")).reshape(scores.shape)
    assert scores.argmax() == published.argmax()
    assert relative_error(scores, published) <= QUANTIZED_LIMIT


MODELS = {
    "basic_pitch": Published(rearranged),
    "blazeface": Published(photos(127.5, 127.5)),
    "deeplabv3": Published(poses),
    "ds_cnn_int16": Published(rearranged, as_published, is_all_integer=True),
    "hand_landmark": Published(photos(0, 255)),
    "kws_hybrid": Published(rearranged),
    "kws_int8": Published(rearranged, is_all_integer=True),
    "lstm": Published(rearranged, best_class(9)),
    "lstm_int8": Published(rearranged, best_class(9), is_all_integer=True),
    "minilm": Published(sentences),
    "minilm_int8": Published(sentences, is_chaotic=True),
    "mnist": Published(rearranged, best_class(9)),
    "mobilenet_v1_025": Published(photos(127.5, 127.5), best_class(286)),
    "mobilenet_v2_int8": Published(photos(), best_class(89), is_all_integer=True),
    "mobilenet_v2_uint8": Published(photos(), best_class(89), is_all_integer=True),
    "movenet_int8": Published(poses, is_all_integer=True),
    "movie_review": Published(rearranged),
    "ocr_detect": Published(crops((64, 352), (160, 96))),
    "ocr_read": Published(crops((48, 200), (48, 37))),
    "piper": Published(phonemes),
    "pose_landmark": Published(poses),
    "resnet8_int8": Published(photos(128), is_all_integer=True),
    "resnet50": Published(imagenet_batches, best_class(88)),
    "resnet50_qdq": Published(imagenet_batches, best_class(88), is_all_integer=True),
    "selfie": Published(poses),
    "silero_vad": Published(voices),
    "smart_turn_qdq": Published(rearranged),
    "ssd_uint8": Published(poses, three_cats_and_a_dog),
    "yamnet": Published(rearranged, best_class(0)),
    "yunet": Published(crops((160, 256), (64, 64))),
}
