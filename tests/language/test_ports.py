import numpy as np
import pytest

import ulna
from tests.support.language import write_folder
from tests.support.onnx import Net
from ulna.language.folder import open_folder
from ulna.language.ports import read_ports
from ulna.language.settings import read_settings

PAST, PRESENT = "past_key_values.0.key", "present.0.key"
USUAL = {"input_ids": ["batch", "steps"], PAST: ["batch", 2, "past", 8]}


@pytest.fixture
def ports(tmp_path):
    """Reads a file that has only ports. An input is a shape, a pair of that and a type, or None to leave it out."""

    def read(inputs, outputs=("logits", PRESENT), files=None):
        net = Net()
        for name, declared in (USUAL | inputs).items():
            if declared is not None:
                net.input(name, *(declared if isinstance(declared, tuple) else (declared, np.int64)))
        folder = open_folder(write_folder(tmp_path, net.proto(**{name: name for name in outputs}), files))
        return read_ports(folder.model, read_settings(folder))

    return read


def test_each_known_input_is_fed_in_its_own_type(ports):
    found = ports(
        {
            "input_ids": ([None, None], np.int32),
            "attention_mask": (["batch", "total"], np.float32),
            "position_ids": (None, np.int64),
            "cache_position": ["steps"],
            "token_type_ids": [1, "steps"],
            "use_cache_branch": ([1], bool),
            "num_logits_to_keep": [],
        }
    ).feeds(np.array([7, 9]), 3)
    assert {name: (each.dtype.name, each.tolist()) for name, each in found.items()} == {
        "input_ids": ("int32", [[7, 9]]),
        "attention_mask": ("float32", [[1] * 5]),
        "position_ids": ("int64", [[3, 4]]),
        "cache_position": ("int64", [3, 4]),
        "token_type_ids": ("int64", [[0, 0]]),
        "use_cache_branch": ("bool", [True]),
        "num_logits_to_keep": ("int64", 1),
    }


@pytest.mark.parametrize(
    ("declared", "shape"),
    [
        (["batch", 2, "past", 8], (1, 2, None, 8)),
        ([None, 2, None, 8], (1, 2, None, 8)),
        ([-1, 2, -1, 8], (1, 2, None, 8)),
        ([1, 2, 8, "past"], (1, 2, 8, None)),
        (["batch_size", "past", 16], (1, None, 16)),
        ([2, "batch", 4, "past", 8], (2, 1, 4, None, 8)),
        (["batch", 2, "past_sequence_length", "kv_cache_dim"], (1, 2, None, 32)),
        ([None] * 4, (1, 3, None, 32)),
    ],
)
def test_only_the_caches_length_is_left_open(ports, declared, shape):
    files = {"genai_config.json": {"model": {"decoder": {"head_size": 32, "num_key_value_heads": 3}}}}
    assert ports({PAST: declared}, files=files).shapes == {"input_ids": (1, None), PAST: shape}


@pytest.mark.parametrize(("past", "present"), [("past_0", "present_0"), ("past_key_values.1", "present_key_values.1")])
def test_a_past_is_paired_with_its_present(ports, past, present):
    assert ports({past: USUAL[PAST]}, [present, "logits", PRESENT]).caches == {PAST: PRESENT, past: present}


def test_genais_own_names_apply(ports):
    names = {
        "inputs": {"input_ids": "words", "past_key_names": "k%d_in"},
        "outputs": {"logits": "scores", "present_key_names": "k%d_out"},
    }
    inputs = {"input_ids": None, PAST: None, "words": [1, None], "k0_in": USUAL[PAST]}
    found = ports(inputs, ["scores", "k0_out"], {"genai_config.json": {"model": {"decoder": names}}})
    assert (found.caches, found.logits, [*found.feeds(np.array([1]), 0)]) == ({"k0_in": "k0_out"}, "scores", ["words"])


@pytest.mark.parametrize(
    ("inputs", "outputs", "words"),
    [
        ({"input_ids": None, PAST: None, "image": [1, 3, 8, 8]}, ["logits"], "it takes 'image', and no input_ids"),
        ({PAST: None}, ["last_hidden_state"], "it gives 'last_hidden_state', and no logits"),
        ({PAST: None}, ["logits", PRESENT], "text-generation-with-past"),
        ({}, ["logits"], "no past and present"),
        ({"encoder_hidden_states": [1, None, 8]}, ["logits", PRESENT], "needs an encoder's results"),
    ],
)
def test_a_model_that_is_no_decoder_is_refused(ports, inputs, outputs, words):
    with pytest.raises(ulna.ModelError, match=f"is no decoder of text.*{words}"):
        ports(inputs, outputs)


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"pixel_values": [1, 3]}, "takes 'pixel_values', which a LanguageModel cannot supply"),
        ({"input_ids": [1, 128]}, r"'input_ids' as int64 \[1, 128\].*dynamic sizes"),
        ({"input_ids": [4, None]}, "'input_ids' as"),
        ({"attention_mask": [1, 1, None, None]}, "'attention_mask' as"),
        ({PAST: [1, 2, 128, 8]}, "one axis that grows"),
        ({PAST: ["batch", 64, 3]}, "one axis that grows"),
        ({PAST: ["batch x heads", "past", 8]}, "known sizes"),
        ({PAST: (None, np.float32)}, "of no declared shape"),
    ],
)
def test_a_decoder_that_cannot_be_fed_is_refused(ports, inputs, words):
    with pytest.raises(ulna.UnsupportedError, match=words):
        ports(inputs)
