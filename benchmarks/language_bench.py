"""The measurements of `benchmarks.language`. Each engine has a process of its own, and its answers are checked."""

import contextlib
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.agreement import relative_error
from benchmarks.engines import ONNX_RUNTIME, ULNA
from benchmarks.language_engines import GENAI, LLAMA_CPP, ULNA_RUN
from benchmarks.timing import WrongAnswerError

ROOT = Path(__file__).parents[1]

FLOAT_LIMIT, INT4_LIMIT, OTHER_WEIGHTS_LIMIT = 1e-3, 0.35, 1.15
"""On the relative L2 error of logits, less their mean. llama.cpp rounds the weights to 4 bits in a way of its own.

They are set by `llama_1b`, whose random weights magnify rounding: 8-bit activations move its logits by up to 0.16, and
llama.cpp's weights by 0.9. Unrelated logits are 1.4 apart. The section on quality is the fine check.
"""

_SETTLING_SECONDS = 0.3
"""For an idle engine's threads to stop spinning."""
_GREEDY_PROMPT = 32


@dataclass(frozen=True)
class Speed:
    """The best of each figure over the rounds."""

    prompt_rate: float
    decoding_rate: float
    peak_memory_mb: float
    start_seconds: float


@dataclass(frozen=True)
class Bench:
    """The settings of a run. `cache` is Ulna's, or None for the user's own."""

    rounds: int
    prompt_tokens: int
    steps: int
    long_tokens: int
    cache: Path | None

    @contextlib.contextmanager
    def process(self) -> Iterator[Callable[..., Any]]:
        """Start a `language_process.Worker`, and give a function that calls its methods by name."""
        settings = {"PYTHONPATH": str(ROOT / "src"), "ORT_DISABLE_TELEMETRY": "1"}
        settings |= {"ULNA_CACHE_DIR": str(self.cache), "ULNA_CACHE_MB": ""} if self.cache else {}
        command, pipe = [sys.executable, "-m", "benchmarks.language_process"], subprocess.PIPE
        with subprocess.Popen(command, cwd=ROOT, env=os.environ | settings, stdin=pipe, stdout=pipe) as child:

            def call(method: str, *arguments: object) -> Any:
                pickle.dump((method, arguments), child.stdin)
                child.stdin.flush()
                if not child.stdout.peek(1):
                    raise ChildProcessError(f"an engine's process ended in {method}, with status {child.wait()}")
                return pickle.load(child.stdout)

            yield call

    def once(self, engine: str, model: Path, threads: int, length: int, method: str, *arguments: object) -> Any:
        with self.process() as call:
            call("open", engine, model, threads, length)
            return call(method, *arguments)

    def load_seconds(self, engine: str, model: Path, threads: int) -> float:
        """Time a load. That also fills Ulna's cache, and brings the files into memory."""
        with self.process() as call:
            return call("open", engine, model, threads, self.prompt_tokens + self.steps)

    def speeds(self, engines: Sequence[str], model: Path, threads: int, limit: float) -> dict[str, Speed]:
        """Start each engine anew in each round. It reads the prompt twice: for the start, and then for the rate."""
        prompt, later = _tokens(self.prompt_tokens, self.steps)
        rounds: dict[str, list[tuple[float, ...]]] = {engine: [] for engine in engines}
        answers = []
        for engine in [*engines] * self.rounds:
            launched = time.clock_gettime(time.CLOCK_MONOTONIC)
            with self.process() as call:
                call("open", engine, model, threads, len(prompt) + len(later))
                start = call("first_token", prompt) - launched
                (prompt_rate, first), (decoding_rate, last) = call("read", prompt), call("decode", later)
                rounds[engine].append((prompt_rate, decoding_rate, call("peak_bytes") / 1e6, start))
            answers.append((engine, [first, last]))
        self._check(answers, model, threads, [prompt, later], limit)
        figures = {engine: np.array(each) for engine, each in rounds.items()}
        return {engine: Speed(*each.max(0)[:2], *each.min(0)[2:]) for engine, each in figures.items()}

    def long_rates(self, engines: Sequence[str], model: Path, threads: int) -> dict[str, float]:
        """Time decoding after a long prompt. Each engine reads that once, and then they take turns to decode."""
        prompt, later = _tokens(self.long_tokens, self.steps * self.rounds)
        turns = [later[start : start + self.steps] for start in range(0, len(later), self.steps)]
        rates, answers = dict.fromkeys(engines, 0.0), {}
        with contextlib.ExitStack() as stack:
            calls = {engine: stack.enter_context(self.process()) for engine in engines}
            for engine, call in calls.items():
                call("open", engine, model, threads, len(prompt) + len(later))
                answers[engine] = [call("read", prompt)[1]]
            for turn in turns:
                for engine, call in calls.items():
                    time.sleep(_SETTLING_SECONDS)
                    rate, logits = call("decode", turn)
                    rates[engine] = max(rates[engine], rate)
                    answers[engine].append(logits)
        self._check([*answers.items()], model, threads, [prompt, *turns], INT4_LIMIT)
        return rates

    def _check(
        self,
        answers: list[tuple[str, list[np.ndarray]]],
        model: Path,
        threads: int,
        parts: list[list[int]],
        limit: float,
    ) -> None:
        """Hold the logits after each part of the tokens to ONNX Runtime's, which GenAI's are if it ran."""
        expected = next((logits for engine, logits in answers if engine in (ONNX_RUNTIME, GENAI)), None)
        if expected is None:
            with self.process() as call:
                call("open", ONNX_RUNTIME, model, threads, sum(map(len, parts)))
                expected = [call("read", parts[0])[1], *(call("decode", part)[1] for part in parts[1:])]
        for engine, logits in answers:
            error = np.max([relative_error(x - x.mean(), y - y.mean()) for x, y in zip(logits, expected, strict=True)])
            if not error <= (OTHER_WEIGHTS_LIMIT if engine.startswith(LLAMA_CPP) else limit):
                raise WrongAnswerError(f"{engine}'s logits for {model} have a relative error of {error:.3g}")

    def divergences(
        self, exact: Path, rounded: Path, threads: int, tokens: list[int]
    ) -> dict[str, Mapping[str, float]]:
        """Return the mean KL divergence from ONNX Runtime's float model, by the way of feeding and then by engine."""
        expected = _log_softmax(self.once(ONNX_RUNTIME, exact, threads, len(tokens), "prompt_logits", tokens))

        def divergence(engine: str, method: str) -> float:
            found = _log_softmax(self.once(engine, rounded, threads, len(tokens), method, tokens))
            return float((np.exp(expected) * (expected - found)).sum(axis=1, dtype=np.float64).mean())

        ways = {"a token at a time": (ULNA, "stepwise_logits"), "as a prompt": (ULNA_RUN, "prompt_logits")}
        return {
            way: {ULNA: divergence(ours, method), ONNX_RUNTIME: divergence(ONNX_RUNTIME, method)}
            for way, (ours, method) in ways.items()
        }

    def greedy_tokens(self, exact: Path, threads: int, tokens: list[int]) -> list[int]:
        """Return the float model's greedy continuation of the text's start, which must be ONNX Runtime's."""
        prompt = tokens[:_GREEDY_PROMPT]
        ours, theirs = (
            self.once(engine, exact, threads, len(prompt) + self.steps, "greedy", prompt, self.steps)
            for engine in (ULNA, ONNX_RUNTIME)
        )
        if ours != theirs:
            raise WrongAnswerError(f"Ulna's greedy tokens for {exact} are {ours}, but ONNX Runtime's are {theirs}")
        return ours


def _tokens(first: int, later: int) -> tuple[list[int], list[int]]:
    """Make up ids that any vocabulary has, and that are seldom special. The time does not depend on them."""
    tokens = np.random.default_rng(0).integers(32, 256, first + later).tolist()
    return tokens[:first], tokens[first:]


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
