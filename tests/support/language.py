"""Folders of language models, with a tokenizer that has a token for each byte."""

import json

import numpy as np

from tests.support.decoders import TINY, bigram_decoder

SPECIAL = {"<s>": 256, "<end>": 257, "<turn>": 258, "<eos>": 259}
START, END, TURN, EOS = SPECIAL.values()

TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}<turn>{{ message.role }}:{{ message.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant:{% endif %}"
)


def byte_tokenizer():
    """Return a `tokenizer.json` in which a byte's id is its value. It starts a plain text with `<s>`."""
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in shown]
    vocabulary = {chr(byte): byte for byte in shown} | {chr(256 + i): byte for i, byte in enumerate(hidden)}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    start, text = {"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    return tokenizer_json(vocabulary, SPECIAL, level) | {
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [start, text],
            "pair": [start, text, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [START], "tokens": ["<s>"]}},
        }
    }


def tokenizer_json(vocabulary, special, splitter):
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    return {
        "version": "1.0",
        "added_tokens": [{"id": token, "content": text, **flags} for text, token in special.items()],
        "pre_tokenizer": splitter,
        "decoder": splitter,
        "model": {"type": "BPE", "vocab": vocabulary | special, "merges": []},
    }


def tokens_of(*parts):
    """Join texts, bytes and token ids into a list of ids."""
    encoded = (each.encode() if isinstance(each, str) else [each] if isinstance(each, int) else each for each in parts)
    return [token for each in encoded for token in each]


def chat_tokens(*messages):
    """Return what `TEMPLATE` makes of pairs of a role and its words."""
    turns = (part for role, content in messages for part in (TURN, f"{role}:{content}", END))
    return tokens_of(START, *turns, TURN, "assistant:")


def reciter(*parts):
    """Return a decoder that says these tokens over and over, unless one ends its reply. No token may come twice."""
    script = tokens_of(*parts)
    assert len(set(script)) == len(script)
    following = np.full(TINY.vocabulary, script[0])
    following[script[:-1]] = script[1:]
    return bigram_decoder(100 * np.eye(TINY.vocabulary, dtype=np.float32)[following])


def write_folder(folder, model, files=None, *, name="model.onnx"):
    """Write a model with the usual side files. `files` adds or replaces some, by name; None leaves one out."""
    usual = {
        name: model.SerializeToString(),
        "config.json": {"max_position_embeddings": TINY.max_length, "vocab_size": TINY.vocabulary, "eos_token_id": END},
        "tokenizer.json": byte_tokenizer(),
        "tokenizer_config.json": {"bos_token": "<s>", "chat_template": TEMPLATE},
    }
    for path, content in (usual | (files or {})).items():
        if content is not None:
            content = json.dumps(content) if isinstance(content, dict | list) else content
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder
