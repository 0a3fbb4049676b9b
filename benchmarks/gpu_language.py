"""Time language models in int4 on GpuAcc, beside PyTorch in float16, and print a Markdown table.

Both take a token id and give back its logits as a NumPy array, at each step. Ulna runs through `LanguageModel`, and its
logits are checked against ONNX Runtime's. PyTorch runs transformers' model of the same layers with random weights and a
static cache, a step as a CUDA graph, and is checked against its own run with no cache. Each engine has a process of its
own, and its best round counts.

Device memory is how much more `nvidia-smi` reports in use after the rounds, so it includes the driver's own context.

FOLDER has NAME/onnx_int4/ from ONNX Runtime GenAI's builder for each model, and for PyTorch NAME/hf/config.json.
"""

import argparse
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import report
from benchmarks.agreement import relative_error
from benchmarks.engines import ONNX_RUNTIME
from benchmarks.language_bench import INT4_LIMIT
from benchmarks.language_engines import OPENERS
from benchmarks.timing import ROUNDS, WrongAnswerError, in_own_process

_HALF_LIMIT = 0.03
"""On the relative error of PyTorch's logits, whose two runs round to float16 in different places."""

_COMMON_TOKENS = 256
"""Ids that every vocabulary has."""


class Figures(NamedTuple):
    prompt_rate: float
    decoding_rate: float
    device_mb: float | None
    logits: list[np.ndarray]
    """After the prompt, and after the last step."""


def _used_mb() -> float | None:
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(float, subprocess.check_output(query, text=True).split())) * 2**20 / 1e6


def _rounds(engine: Any, prompt: list[int], later: list[int], rounds: int, before_mb: float | None) -> Figures:
    rates = []
    for _ in range(rounds):
        engine.rewind(0)
        start = time.perf_counter()
        first = engine.feed(prompt)
        middle = time.perf_counter()
        for token in later:
            last = engine.feed([token])
        rates.append((len(prompt) / (middle - start), len(later) / (time.perf_counter() - middle)))
    return Figures(*np.max(rates, 0), None if before_mb is None else _used_mb() - before_mb, [first, last])


def _ulna(model: Path, prompt: list[int], later: list[int], rounds: int) -> Figures:
    import ulna

    before_mb = _used_mb()
    return _rounds(ulna.LanguageModel(model, backends=["GpuAcc"]).context(), prompt, later, rounds, before_mb)


def _pytorch(config: Path, prompt: list[int], later: list[int], rounds: int) -> Figures:
    from benchmarks.torch_language import TorchDecoder

    before_mb = _used_mb()
    engine = TorchDecoder(config, len(prompt) + len(later))
    figures = _rounds(engine, prompt, later, rounds, before_mb)
    _checked("PyTorch", figures, [engine.without_cache(each) for each in (prompt, prompt + later)], _HALF_LIMIT)
    return figures


def _expected(model: Path, prompt: list[int], later: list[int]) -> list[np.ndarray]:
    logits = OPENERS[ONNX_RUNTIME](model, 0, 0).all_logits(prompt + later)
    return [logits[len(prompt) - 1], logits[-1]]


def _checked(engine: str, figures: Figures, expected: Sequence[np.ndarray], limit: float) -> None:
    pairs = zip(figures.logits, expected, strict=True)
    error = np.max([relative_error(found - found.mean(), right - right.mean()) for found, right in pairs])
    print(f"{engine}'s logits have a relative error of {error:.2g}", file=sys.stderr)
    if not error <= limit:
        raise WrongAnswerError(f"{engine}'s answer is wrong: its relative error exceeds {limit}")


def _rows(name: str, options: argparse.Namespace) -> list[list[str]]:
    tokens = np.random.default_rng(0).integers(0, _COMMON_TOKENS, options.prompt_tokens + options.steps).tolist()
    parts, folder = (tokens[: options.prompt_tokens], tokens[options.prompt_tokens :]), options.folder / name
    model = folder / "onnx_int4/model.onnx"
    found = {"Ulna, int4": in_own_process(_ulna, model, *parts, options.rounds)}
    _checked("Ulna", found["Ulna, int4"], in_own_process(_expected, model, *parts), INT4_LIMIT)
    if not options.without_pytorch:
        found["PyTorch, float16"] = in_own_process(_pytorch, folder / "hf/config.json", *parts, options.rounds)
    return [
        [f"`{name}`", engine, *("" if x is None else report.three_digits(x) for x in (decoding, prompt, memory))]
        for engine, (prompt, decoding, memory, _) in found.items()
    ]


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, not {text!r}")
    return int(text)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", default=["llama_1b"], metavar="NAME")
    parser.add_argument("--prompt-tokens", type=_count, default=128)
    parser.add_argument("--steps", type=_count, default=128, help="tokens to decode after the prompt")
    parser.add_argument("--rounds", type=_count, default=ROUNDS)
    parser.add_argument("--without-pytorch", action="store_true")
    options = parser.parse_args(arguments)
    files = ["onnx_int4/model.onnx", *([] if options.without_pytorch else ["hf/config.json"])]
    for path in (options.folder / name / file for name in options.models for file in files):
        if not path.is_file():
            parser.error(f"{path} is missing")
    try:
        rows = [row for name in options.models for row in _rows(name, options)]
    except WrongAnswerError as error:
        print(error, file=sys.stderr)
        return 1
    prompt = f"A prompt of {options.prompt_tokens}, tokens/s"
    print(report.table(["Model", "Engine", "Decoding, tokens/s", prompt, "Device memory, MB"], rows, 2))
    return 0


if __name__ == "__main__":
    sys.exit(main())
