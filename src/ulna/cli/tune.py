"""Find the fastest way to compute each layer on this GPU. Every later load on it uses the winners."""

from __future__ import annotations

import argparse
import math
from typing import Any

from ulna import Error, cache
from ulna.backend import TunedLayer
from ulna.backends import open_backends
from ulna.cli.options import add_input_arguments, add_json_argument, add_model_arguments, real
from ulna.cli.readers.inputs import feed_maker
from ulna.cli.terminal import json_text, progress_bar
from ulna.compiler.tuning import DEFAULT_SECONDS, Tuning
from ulna.importers.model_file import ModelFile
from ulna.runtime.loader import Loader
from ulna.runtime.options import Options
from ulna.tables import table
from ulna.tools import sample_runs

_APART = "apart"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Inputs and --shape only say which dynamic sizes to tune for; without them each is taken to be 64. "
        "Ctrl-C keeps the winners so far, and tuning again goes on with what was not tried."
    )
    add_model_arguments(parser, chooses_backends=False)
    add_input_arguments(parser)
    parser.add_argument(
        "--seconds",
        type=real("a number of seconds above 0", lambda seconds: 0 < seconds < math.inf),
        default=DEFAULT_SECONDS,
        metavar="S",
        help=f"start no more trials after this long (default: {DEFAULT_SECONDS})",
    )
    add_json_argument(parser)


def execute(options: argparse.Namespace) -> str:
    if not cache.capacity():
        raise Error("the winners are kept in the cache, which ULNA_CACHE_MB=0 turns off")
    if obstacle := cache.obstacle(["tuning"]):
        raise Error(f"the winners are kept in the cache, but {obstacle}; set ULNA_CACHE_DIR to a folder of your own")
    # Opened apart, so that having no GPU is an error. CpuRef takes what GpuAcc refuses.
    backends = [
        *open_backends(["GpuAcc"], 1, options.opencl_device, precision=options.precision),
        *open_backends(["CpuRef"], 1),
    ]
    has_sizes = options.inputs or options.shape or options.mean or options.std or options.sample_rate
    with feed_maker(options) as feeds_for, progress_bar("tuning") as show_progress:
        loader = Loader(ModelFile(options.model), Options(signature=options.signature), backends)
        layers = sample_runs.tune(loader, Tuning(options.seconds, show_progress), feeds_for if has_sizes else None)
    figures = {
        "before_ms": sum(each.uses * (each.seconds_before or 0) for each in layers) * 1e3,
        "after_ms": sum(each.uses * (each.seconds_after or 0) for each in layers) * 1e3,
        "untried": sum(len(each.untried) for each in layers if each.obstacle is None),
        "layers": [_record(each) for each in layers],
    }
    return json_text(figures) if options.json else _text(figures)


def _record(layer: TunedLayer) -> dict[str, Any]:
    return {
        "key": layer.key,
        "kernel": layer.kernel,
        "names": [source.name for source in layer.sources],
        "uses": layer.uses,
        "parts": layer.parts,
        "sizes": [{"name": name, "size": size} for name, size in layer.sizes],
        "before_us": _microseconds(layer.seconds_before),
        "after_us": _microseconds(layer.seconds_after),
        "winner": None if layer.seconds_after is None else _name(layer.winner),
        "trials": [
            {
                "schedule": _name(trial.schedule),
                "us": _microseconds(trial.seconds),
                "launches": trial.launches,
                "rejected": trial.rejection,
            }
            for trial in layer.trials
        ],
        "untried": [_name(each) for each in layer.untried],
        "skipped": layer.obstacle,
    }


def _name(schedule: str) -> str:
    return _APART if schedule == repr(None) else schedule


def _microseconds(seconds: float | None) -> float | None:
    return None if seconds is None else seconds * 1e6


def _text(figures: dict[str, Any]) -> str:
    if not figures["layers"]:
        return "GpuAcc has no layer of this model that it can compute in more than one way"
    rows = [("kernel", "uses", "before, us", "after, us", "tried", "winner"), *map(_row, figures["layers"])]
    lines = [
        table(rows, "<>>>><"),
        f"\nthese layers took {figures['before_ms']:.3f} ms, and now {figures['after_ms']:.3f}",
    ]
    if rejected := sum(bool(trial["rejected"]) for layer in figures["layers"] for trial in layer["trials"]):
        lines.append(f"schedules rejected: {rejected}; --json says why")
    if figures["untried"]:
        lines.append(f"schedules left untried: {figures['untried']}; tune again to go on")
    return "\n".join(lines)


def _row(layer: dict[str, Any]) -> tuple[str, ...]:
    times = ("-" if each is None else f"{each:.1f}" for each in (layer["before_us"], layer["after_us"]))
    tried = f"{len(layer['trials'])}/{len(layer['trials']) + len(layer['untried'])}"
    outcome = layer["winner"] or f"not tuned: {layer['skipped'] or 'time ran out'}"
    return layer["kernel"], str(layer["uses"] or "part"), *times, tried, outcome
