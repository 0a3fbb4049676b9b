"""SmolLM2's published weights, tokenizer and template, in the graph that ONNX Runtime GenAI's builder would write."""

import json
from pathlib import Path

import ml_dtypes  # noqa: F401  # it teaches NumPy the weights' type
import numpy as np
import pytest

import ulna
from tests.support.decoders import Sizes, decoder, reference_logits
from tests.support.onnx import assert_close
from tests.support.sampling import IS_FULL
from ulna.cli import main

pytestmark = pytest.mark.skipif(not IS_FULL, reason="downloads 270 MB from huggingface.co; run make test-full")


def test_smollm2_answers_as_onnx_runtime_does(tmp_path, capsys):
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    def fetch(name):
        return Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name))

    for name in ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"):
        (tmp_path / name).symlink_to(fetch(name))
    config = json.loads((tmp_path / "config.json").read_text())
    sizes = Sizes(
        vocabulary=config["vocab_size"],
        layers=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        cache_heads=config["num_key_value_heads"],
        head_size=config["hidden_size"] // config["num_attention_heads"],
        max_length=config["max_position_embeddings"],
        rope_theta=config["rope_theta"],
    )
    weights = {name: each.astype(np.float32) for name, each in load_file(fetch("model.safetensors")).items()}
    model = decoder("grouped", sizes, weights)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())

    assert main(["generate", str(tmp_path), "What is the capital of France?", "--temperature", "0"]) == 0
    assert capsys.readouterr().out.startswith("The capital of France is Paris.")
    with ulna.LanguageModel(tmp_path) as lm:
        tokens, context = [504, 3575, 282, 4649, 314], lm.context()
        context.feed(tokens[:-1])
        assert_close(context.feed(tokens[-1:]), reference_logits(model, tokens)[-1], 1e-4)
