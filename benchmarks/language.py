"""Time language models beside ONNX Runtime GenAI and llama.cpp, and print Markdown tables.

Each engine runs in a process of its own, in alternating rounds, of which the best counts. All are fed the same tokens,
and their logits are checked against ONNX Runtime's. The sections are:

  load      the import and the first load, with an empty cache
  speed     the prompt, decoding, peak memory, and the time from launching Python to the first token, with a warm cache
  long      decoding after a long prompt
  quality   the KL divergence of int4 from the float model on real text, and the float model's greedy text
  run       decoding through plain Model.run with the cache fed back, beside ONNX Runtime's InferenceSession

FOLDER has NAME/onnx_int4/ from GenAI's builder and NAME/Q4_0.gguf for each model, and NAME/onnx_fp32/ for its quality.
The last section also takes Optimum's exports in distilgpt2/ and whisper_tiny/.
"""

import argparse
import compileall
import importlib.util
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks import report
from benchmarks.engines import ONNX_RUNTIME, ULNA
from benchmarks.language_bench import FLOAT_LIMIT, INT4_LIMIT, ROOT, Bench
from benchmarks.language_engines import GENAI, LLAMA_CPP, LLAMA_CPP_UNFUSED, ULNA_RUN
from benchmarks.timing import ROUNDS, WrongAnswerError

_MODELS = "smollm2", "llama_1b"
_EXPORTS = {
    "distilgpt2": ["model.onnx"],
    "whisper_tiny": ["decoder_with_past_model.onnx", "decoder_model_merged.onnx"],
}
_NOT_FED_BACK = ("llama_1b",)
_PEERS = {
    "genai": (GENAI, "onnxruntime_genai", "onnxruntime-genai"),
    "llama.cpp": (LLAMA_CPP, "llama_cpp", "llama-cpp-python"),
    "onnxruntime": (ONNX_RUNTIME, "onnxruntime", "onnxruntime"),
}
"""By its word on the command line, each one's name, module and package."""

_Rows = Mapping[tuple[str, ...], Mapping[str, float]]
"""By the labels of a row, each engine's figure. Ulna's is the first."""


class _Run:
    """The sections. Each yields its tables."""

    def __init__(self, options: argparse.Namespace, bench: Bench) -> None:
        self._options, self._bench, self._folder = options, bench, options.folder.absolute()
        self._engines = [ULNA, *(_PEERS[word][0] for word in options.peers)]
        self._int4 = {
            name: self._folder / name / "onnx_int4/model.onnx" for name in options.models if name not in _EXPORTS
        }
        self._most_threads = max(options.threads)
        self._loads: dict[tuple[str, Path], float] = {}

    def _loaded(self, engines: Sequence[str], model: Path) -> dict[str, float]:
        """Load a model in each engine, if this run has not yet. Returns the seconds that that took."""
        for engine in engines:
            if (engine, model) not in self._loads:
                self._loads[engine, model] = self._bench.load_seconds(engine, model, self._most_threads)
        return {engine: self._loads[engine, model] for engine in engines}

    def _cases(self, engines: Sequence[str], models: Mapping[str, Path]) -> Iterator[tuple[tuple[str, str], Path, int]]:
        for name, model in models.items():
            self._loaded(engines, model)
            for threads in self._options.threads:
                print(f"{name}, threads: {threads}", file=sys.stderr)
                yield (f"`{name}`", str(threads)), model, threads

    def load(self) -> Iterator[str]:
        labels = {(f"`{name}`", str(self._most_threads)): model for name, model in self._int4.items()}
        yield _costs("First load, s", {row: self._loaded(self._engines, model) for row, model in labels.items()})

    @property
    def _timed_engines(self) -> list[str]:
        """llama.cpp is timed both ways, since either may be the faster."""
        return [*self._engines, *([LLAMA_CPP_UNFUSED] if LLAMA_CPP in self._engines else [])]

    def speed(self) -> Iterator[str]:
        with self._bench.process() as call:
            bandwidths = {threads: call("read_bandwidth", threads) for threads in self._options.threads}
        speeds, shares = {}, {}
        for row, model, threads in self._cases(self._timed_engines, self._int4):
            speeds[row] = self._bench.speeds(self._timed_engines, model, threads, INT4_LIMIT)
            read = speeds[row][ULNA].decoding_rate * sum(
                each.stat().st_size for each in model.parent.glob("model.onnx*")
            )
            shares[row] = f"{read / bandwidths[threads]:.0%} of {bandwidths[threads] / 1e9:.1f} GB/s"

        def figures(field: str) -> _Rows:
            return {row: {engine: getattr(each, field) for engine, each in speeds[row].items()} for row in speeds}

        yield _rates("Decoding, tokens/s", figures("decoding_rate"), {"Ulna's share of the read bandwidth": shares})
        yield _rates(f"A prompt of {self._bench.prompt_tokens}, tokens/s", figures("prompt_rate"))
        yield _costs("Peak memory, MB", figures("peak_memory_mb"))
        yield _costs("Second start to first token, s", figures("start_seconds"))

    def long(self) -> Iterator[str]:
        engines = self._timed_engines
        cases = self._cases(engines, self._int4)
        rates = {row: self._bench.long_rates(engines, model, threads) for row, model, threads in cases}
        yield _rates(f"Decoding after {self._bench.long_tokens:,}, tokens/s", rates)

    def quality(self) -> Iterator[str]:
        for name, rounded in self._int4.items():
            exact, threads = self._folder / name / "onnx_fp32/model.onnx", self._most_threads
            if not exact.exists():
                yield f"`{name}` has no onnx_fp32/, so its quality is not measured."
                continue
            tokenizer = _tokenizer(exact.with_name("tokenizer.json"))
            tokens = list(tokenizer.encode(_text(self._options.text)).ids)[: self._options.text_tokens]
            found = self._bench.divergences(exact, rounded, threads, tokens)
            rows = {(f"`{name}`, {way}", str(threads)): each for way, each in found.items()}
            yield _costs(f"Mean KL divergence over {len(tokens)} tokens", rows)
            greedy = self._bench.greedy_tokens(exact, threads, tokens)
            yield f"The float model's {len(greedy)} greedy tokens equal ONNX Runtime's: {tokenizer.decode(greedy)!r}"

    def run(self) -> Iterator[str]:
        engines, models = (
            [ULNA_RUN, ONNX_RUNTIME],
            {name: self._int4[name] for name in self._int4 if name not in _NOT_FED_BACK},
        )
        for name in (each for each in self._options.models if each in _EXPORTS):
            models |= {f"{name}/{file}": self._folder / name / file for file in _EXPORTS[name]}
        rates = {}
        for row, model, threads in self._cases(engines, models):
            speeds = self._bench.speeds(
                engines, model, threads, INT4_LIMIT if model in self._int4.values() else FLOAT_LIMIT
            )
            rates[row] = {engine: each.decoding_rate for engine, each in speeds.items()}
        yield _rates("With the cache fed back, tokens/s", rates)


_SECTIONS = {each.__name__: each for each in (_Run.load, _Run.speed, _Run.long, _Run.quality, _Run.run)}


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    compileall.compile_dir(ROOT / "src", quiet=2)  # an installed package has its bytecode, which a checkout may lack
    with tempfile.TemporaryDirectory() as empty:
        cache = Path(empty) if "load" in options.only else None
        bench = Bench(options.rounds, options.prompt_tokens, options.steps, options.long_tokens, cache)
        run = _Run(options, bench)
        try:
            for section in (each for name, each in _SECTIONS.items() if name in options.only):
                for table in filter(None, section(run)):
                    print(table, end="\n\n", flush=True)
        except (WrongAnswerError, ChildProcessError) as error:
            print(f"No further table, because {error}", file=sys.stderr)
            return 1
        with bench.process() as call:
            versions = [f"{ULNA} {call('ulna_version')}"]
    used = (_PEERS[word] for word in dict.fromkeys([*options.peers, "onnxruntime"]))
    versions += [f"{package} {metadata.version(package)}" for _, _, package in used]
    print(
        "Speed is Ulna's rate over the fastest peer's. Cost is Ulna's figure over that of the first peer.\n"
        "The share of the bandwidth counts the ONNX file's bytes once for each token.\n"
        f"{report.cpu_name()}; {', '.join(versions)}."
    )
    return 0


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.language", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    for flag, default, more in (
        ("--only", [*_SECTIONS], {"choices": _SECTIONS, "nargs": "+"}),
        ("--models", [*_MODELS, *_EXPORTS], {"metavar": "NAME", "nargs": "+"}),
        ("--peers", ["genai", "llama.cpp"], {"choices": _PEERS, "nargs": "*"}),
        ("--threads", [1, 2], {"type": int, "metavar": "N", "nargs": "+"}),
    ):
        parser.add_argument(flag, default=default, help=f"default: {' '.join(map(str, default))}", **more)
    counts = {"--rounds": ROUNDS, "--prompt-tokens": 128, "--steps": 48, "--long-tokens": 2048, "--text-tokens": 512}
    for flag, count in counts.items():
        parser.add_argument(flag, type=int, default=count, metavar="N", help=f"default: {count}")
    parser.add_argument("--text", type=Path, metavar="FILE", help="for the quality (default: from Python's reference)")
    options = parser.parse_args(arguments)
    if not {"load", "speed", "long"} & set(options.only):
        options.peers = []
    for _, module, package in map(_PEERS.get, options.peers):
        if not importlib.util.find_spec(module):
            parser.error(f"{package} is not installed; install it, or choose others with --peers")
    if "run" not in options.only:
        options.models = [name for name in options.models if name not in _EXPORTS]
    for name in options.models:
        if not (options.folder / name).is_dir():
            parser.error(f"{options.folder} has no folder {name}; choose others with --models")
    return options


def _text(path: Path | None) -> str:
    if path:
        return path.read_text()
    from pydoc_data.topics import topics

    paragraphs = topics["objects"].split("\n\n")[1:]
    return "\n\n".join(" ".join(each.split()) for each in paragraphs)


def _tokenizer(path: Path) -> Any:
    """Open a tokenizer with either API: the peers' exporters hold `tokenizers` below 1.0."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(path))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _rates(title: str, rows: _Rows, notes: Mapping[str, Mapping[tuple[str, ...], str]] | None = None) -> str:
    return _table(title, rows, "Speed", max, notes or {})


def _costs(title: str, rows: _Rows) -> str:
    return _table(title, rows, "Cost", lambda peers: peers[0], {})


def _table(
    title: str,
    rows: _Rows,
    ratio: str,
    baseline: Callable[[list[float]], float],
    notes: Mapping[str, Mapping[tuple[str, ...], str]],
) -> str:
    if not rows:
        return ""
    lines = []
    for labels, figures in rows.items():
        ours, *peers = figures.values()
        compared = report.ratio_text(ours / baseline(peers) if peers and baseline(peers) else None)
        lines.append(
            [*labels, *map(report.three_digits, figures.values()), compared, *(each[labels] for each in notes.values())]
        )
    return report.table([title, "Threads", *next(iter(rows.values())), ratio, *notes], lines)


if __name__ == "__main__":
    sys.exit(main())
