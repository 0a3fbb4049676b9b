"""Engines for language models behind one interface: token ids in, the last one's logits out.

Each engine is imported only when it is opened, so that a process which times one pays for no other.
"""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.engines import ONNX_RUNTIME, ULNA

GENAI, LLAMA_CPP, ULNA_RUN = "GenAI", "llama.cpp", "Ulna's Model.run"
LLAMA_CPP_UNFUSED = f"{LLAMA_CPP}, no flash attention"
"""It reads a prompt more slowly than with flash attention, but may decode faster after a long one."""

_ENCODER_LENGTH = 1500
"""Whisper's, for its 30 seconds of sound."""


class Ulna:
    def __init__(self, model: Path, threads: int, length: int) -> None:
        import ulna

        self._context = ulna.LanguageModel(model, threads=threads).context()
        self.feed, self.rewind = self._context.feed, self._context.rewind


class GenAI:
    def __init__(self, model: Path, threads: int, length: int) -> None:
        import onnxruntime_genai as genai

        genai.disable_telemetry_events()
        config = genai.Config(str(model.parent))
        config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
        self._model = genai.Model(config)
        parameters = genai.GeneratorParams(self._model)
        parameters.set_search_options(max_length=length + 1)  # it allocates its cache for this many
        self._generator = genai.Generator(self._model, parameters)
        self.rewind = self._generator.rewind_to

    def feed(self, tokens: Sequence[int]) -> np.ndarray:
        self._generator.append_tokens(np.int32(tokens))
        return self._generator.get_logits().reshape(-1)


class LlamaCpp:
    """It runs the `Q4_0.gguf` beside the model's folder."""

    def __init__(self, model: Path, threads: int, length: int, *, is_fused: bool = True) -> None:
        import llama_cpp

        self._llama = llama_cpp.Llama(
            str(model.parent.with_name("Q4_0.gguf")),
            n_ctx=length,
            n_threads=threads,
            n_threads_batch=threads,
            flash_attn=is_fused,
            verbose=False,
        )
        self._logits = lambda: llama_cpp.llama_get_logits_ith(self._llama.ctx, -1)
        self._shape = (self._llama.n_vocab(),)

    def feed(self, tokens: Sequence[int]) -> np.ndarray:
        self._llama.eval(tokens)
        return np.ctypeslib.as_array(self._logits(), self._shape).copy()

    def rewind(self, length: int) -> None:
        self._llama.n_tokens = length


class FedBack:
    """Runs a decoder as any other model, and feeds each present output back as its past input.

    What would come from an encoder is made up, and stays the same from step to step.
    """

    def __init__(self, model: Path, shapes: Mapping[str, Sequence], run: Callable[[dict], Mapping]) -> None:
        config, random = model.with_name("genai_config.json"), np.random.default_rng(0)
        head_size = json.loads(config.read_text())["model"]["decoder"].get("head_size") if config.exists() else None

        def sizes(name: str, length: int) -> list[int]:
            first, *others = shapes[name]
            inner = (head_size if each == "kv_cache_dim" else each for each in others)
            return [
                first if isinstance(first, int) else 1,
                *(each if isinstance(each, int) else length for each in inner),
            ]

        encoded = [name for name in shapes if "encoder" in name]
        self._fixed = {name: random.standard_normal(sizes(name, _ENCODER_LENGTH), np.float32) for name in encoded}
        self._presents = {
            name: name.replace("past_key_values", "present")
            for name in shapes
            if name.startswith("past_key_values") and name not in encoded
        }
        self._past = {name: np.zeros(sizes(name, 0), np.float32) for name in self._presents}
        self._names, self._run, self._length = set(shapes), run, 0

    def feed(self, tokens: Sequence[int]) -> np.ndarray:
        if self._fixed:  # Optimum traces an encoder-decoder's cached step on one token
            return [self.all_logits([token]) for token in tokens][-1][-1]
        return self.all_logits(tokens)[-1]

    def all_logits(self, tokens: Sequence[int]) -> np.ndarray:
        end = self._length + len(tokens)
        known = {
            "input_ids": np.int64([tokens]),
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(self._length, end)[None],
            "cache_position": np.arange(self._length, end),
            "use_cache_branch": np.array([True]),
        }
        results = self._run(
            {name: each for name, each in known.items() if name in self._names} | self._fixed | self._past
        )
        self._past, self._length = {name: results[present] for name, present in self._presents.items()}, end
        return results["logits"][0]

    def rewind(self, length: int) -> None:
        self._past, self._length = {name: each[:, :, :length].copy() for name, each in self._past.items()}, length


def _ulna_run(model: Path, threads: int, length: int) -> FedBack:
    import ulna

    loaded = ulna.load(model, threads=threads)
    return FedBack(model, {each.name: each.shape for each in loaded.inputs}, loaded.run)


def _onnx_runtime(model: Path, threads: int, length: int) -> FedBack:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # errors only
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names, shapes = (
        [each.name for each in session.get_outputs()],
        {each.name: each.shape for each in session.get_inputs()},
    )
    return FedBack(model, shapes, lambda feeds: dict(zip(names, session.run(names, feeds), strict=True)))


OPENERS = {
    ULNA: Ulna,
    ULNA_RUN: _ulna_run,
    ONNX_RUNTIME: _onnx_runtime,
    GENAI: GenAI,
    LLAMA_CPP: LlamaCpp,
    LLAMA_CPP_UNFUSED: functools.partial(LlamaCpp, is_fused=False),
}
"""Each takes the path of an ONNX file, a number of threads, and the most tokens that it will hold."""
