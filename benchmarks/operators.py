"""Time single layers of every family beside the format's own runtime, NumPy in to NumPy out, and print Markdown tables.

Ulna has one process and the peers another. They take turns on each layer, in three rounds, and the best round's median
counts. Every answer is checked first, and a wrong one fails the run. Of ONNX's random numbers, which no seed fixes
across engines, the deciles are compared.
"""

import argparse
import functools
import statistics
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import engines
from benchmarks.agreement import FLOAT_LIMIT, Reference
from benchmarks.engines import Outputs, Runner
from benchmarks.models import stored_feeds
from benchmarks.operator_cases import FAMILIES, RANDOM
from benchmarks.report import table
from benchmarks.timing import ROUNDS, WrongAnswerError, median_ms, new_process

_DECILE_LIMIT = 0.03
"""Over five standard errors of the difference between two samples of 200,000 normal numbers."""


class Row(NamedTuple):
    family: str
    layer: str
    peer: str
    ulna_ms: float
    peer_ms: float

    @property
    def speed(self) -> float:
        return self.peer_ms / self.ulna_ms


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.operators", description=__doc__)
    parser.add_argument("--threads", type=int, default=1, help="for every engine (default: 1)")
    parser.add_argument("--seconds", type=float, default=0.03, help="how long a round lasts (default: 0.03)")
    parser.add_argument("--only", default="", metavar="TEXT", help='run only those whose "family: layer" holds this')
    parser.add_argument("--all", action="store_true", help="print a table of every layer too")
    options = parser.parse_args(arguments)
    cases = [(family, name) for family in FAMILIES for name in FAMILIES[family] if options.only in f"{family}: {name}"]
    if not cases:
        parser.error(f"no layer matches {options.only!r}")
    rows = []
    with tempfile.TemporaryDirectory() as folder, new_process() as ours, new_process() as theirs:
        for number, (family, name) in enumerate(cases):
            model = _write(family, name, Path(folder, str(number)))
            try:
                _check(family, model, ours, theirs, options.threads)
            except WrongAnswerError as error:
                print(f"{family}: {name}: {error}", file=sys.stderr)
                continue
            rows.append(Row(family, name, engines.peer_of(model), *_best_times(model, ours, theirs, options)))
            print(f"{family}: {name}: {rows[-1].ulna_ms:.3f} ms, {rows[-1].speed:.2f}x", file=sys.stderr)
    if len(rows) < len(cases):
        print("No table, because of wrong answers.", file=sys.stderr)
        return 1
    print(*[_layer_table(rows)] * options.all, _family_table(rows), sep="\n\n")
    return 0


def _write(family: str, name: str, stem: Path) -> Path:
    layer = FAMILIES[family][name]()
    np.savez(stem.with_suffix(".npz"), **layer.feeds)
    (model := stem.with_suffix(layer.suffix)).write_bytes(layer.content)
    return model


def _check(family: str, model: Path, ours: Executor, theirs: Executor, threads: int) -> None:
    found = ours.submit(_answer, engines.ULNA, model, threads).result()
    # On several threads, ONNX Runtime's scatters race where an index repeats.
    expected = theirs.submit(_answer, engines.peer_of(model), model, 1).result()
    if family == RANDOM and model.suffix == ".onnx":
        found, expected = ([np.quantile(each[0], np.arange(1, 10) / 10)] for each in (found, expected))
        limits = [_DECILE_LIMIT]
    else:
        found, expected = ([*map(_as_reals, each)] for each in (found, expected))
        limits = [FLOAT_LIMIT if each.dtype.kind == "f" else 0.0 for each in expected]
    if disagreements := Reference(expected, limits).disagreements(found):
        raise WrongAnswerError("; ".join(disagreements))


def _as_reals(x: np.ndarray) -> np.ndarray:
    return x.view(np.float32) if x.dtype == np.complex64 else x


def _best_times(model: Path, ours: Executor, theirs: Executor, options: argparse.Namespace) -> list[float]:
    sides = [(ours, engines.ULNA), (theirs, engines.peer_of(model))]
    rounds = [
        [process.submit(_time, engine, model, options.threads, options.seconds).result() for process, engine in sides]
        for _ in range(ROUNDS)
    ]
    return list(map(min, zip(*rounds, strict=True)))


def _answer(engine: str, model: Path, threads: int) -> Outputs:
    return _open(engine, model, threads)(stored_feeds(model))


def _time(engine: str, model: Path, threads: int, seconds: float) -> float:
    return median_ms(_open(engine, model, threads), stored_feeds(model), seconds)


def _open(engine: str, model: Path, threads: int) -> Runner:
    """Open an engine. A peer is opened for each round, so that its idle threads are gone before Ulna's turn."""
    return _ulna(model, threads) if engine == engines.ULNA else engines.open_peer(model, stored_feeds(model), threads)


@functools.lru_cache(1)
def _ulna(model: Path, threads: int) -> Runner:
    return engines.open_ulna(model, {}, threads, ["CpuAcc"])


def _layer_table(rows: Sequence[Row]) -> str:
    cells = [[*row[:3], f"{row.ulna_ms:.3f}", f"{row.peer_ms:.3f}", f"{row.speed:.2f}x"] for row in rows]
    return table(["Family", "Layer", "Peer", "Ulna, ms", "Peer, ms", "Speed"], cells, text_columns=3)


def _family_table(rows: Sequence[Row]) -> str:
    groups = {row.family: [each for each in rows if each.family == row.family] for row in rows} | {"All": list(rows)}
    cells = []
    for family, own in groups.items():
        worst = min(own, key=lambda row: row.speed)
        speeds = ([row.speed for row in own if row.peer == peer] for peer in (engines.ONNX_RUNTIME, engines.LITERT))
        means = (f"{statistics.geometric_mean(each):.2f}x" if each else "" for each in speeds)
        cells.append([family, worst.layer, f"{worst.speed:.2f}x", str(len(own)), *means])
    header = ["Family", "Slowest layer", "Its speed", "Layers", "Against ONNX Runtime", "Against LiteRT"]
    return table(header, cells, text_columns=2)


if __name__ == "__main__":
    sys.exit(main())
