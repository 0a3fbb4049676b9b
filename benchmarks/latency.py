"""Time Ulna beside each format's own runtime, NumPy in to NumPy out, and print a Markdown table.

Each engine runs in a process of its own, in three alternating rounds, and the best round's median counts.
Every answer is checked before it is timed. A wrong one fails the run, but OpenVINO's is only marked, as is
that of LiteRT's GPU accelerator.
"""

import argparse
import json
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import BrokenExecutor
from functools import partial
from pathlib import Path

from benchmarks import engines, litert_gpu, report
from benchmarks.agreement import KEYPOINT_MODELS, reference_for
from benchmarks.models import DEFAULT_NAMES, find_model, published_keypoints, stored_feeds
from benchmarks.timing import Opener, Timing, WrongAnswerError, add_mark_option, best_rounds, in_own_process


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.latency", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds NAME.tflite or NAME.onnx, and its inputs in NAME.npz")
    parser.add_argument("names", nargs="*", default=DEFAULT_NAMES, help=f"default: {' '.join(DEFAULT_NAMES)}")
    parser.add_argument("--threads", type=int, default=2, help="for every engine (default: 2)")
    parser.add_argument("--backends", default="CpuAcc", help="Ulna's, with commas between (default: CpuAcc)")
    parser.add_argument("--openvino", action="store_true", help="time OpenVINO too")
    parser.add_argument("--litert-gpu", action="store_true", help="time LiteRT's GPU accelerator too, in float32")
    parser.add_argument("--seconds", type=float, default=0.6, help="how long a round lasts (default: 0.6)")
    add_mark_option(parser)
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the figures too")
    options = parser.parse_intermixed_args(arguments)
    options.backends = options.backends.split(",")
    try:
        models = {name: find_model(options.folder, name) for name in options.names}
    except FileNotFoundError as error:
        parser.error(str(error))

    trials = {name: _try_litert_gpu(model) for name, model in models.items() if options.litert_gpu}
    timings = {}
    for name, model in models.items():
        try:
            timings[name] = _time_model(model, options, with_litert_gpu=name in trials and trials[name].uses_gpu)
        except WrongAnswerError as error:
            print(f"{name}: {error}", file=sys.stderr)
        else:
            progress = ", ".join(f"{engine} {each.median_ms:.3f} ms" for engine, each in timings[name].items())
            print(f"{name}: {progress}", file=sys.stderr)
    if wrong := [name for name in models if name not in timings]:
        print(f"No table, because of wrong answers for {', '.join(wrong)}.", file=sys.stderr)
        return 1
    floors = in_own_process(_floors, models, options.threads) if options.backends[0] == "CpuAcc" else {}
    settings = {"threads": options.threads, "backends": options.backends}
    settings |= {"litert_gpu": {name: trial.note for name, trial in trials.items()}} if trials else {}
    summary = report.summarise(timings, floors, settings)
    print(report.markdown(summary))
    if options.json:
        options.json.write_text(json.dumps(summary, indent=2) + "\n")
    return 0


def _time_model(model: Path, options: argparse.Namespace, *, with_litert_gpu: bool) -> dict[str, Timing]:
    has_keypoints = model.stem in KEYPOINT_MODELS and (model.parent / "inputs").is_dir()
    keypoints = published_keypoints(model.parent) if has_keypoints else None
    reference = in_own_process(reference_for, model, stored_feeds(model), keypoints)
    openers: dict[str, Opener] = {
        engines.ULNA: partial(engines.open_ulna, backends=options.backends),
        engines.peer_of(model): engines.open_peer,
    }
    if options.openvino:
        opener = partial(engines.open_openvino, output_names=in_own_process(engines.output_names, model))
        if in_own_process(_can_run, opener, model):
            openers[engines.OPENVINO] = opener
    if with_litert_gpu:
        openers[engines.LITERT_GPU] = litert_gpu.open_litert_gpu
    # These two miss the rule on some quantized models. To drop their times there would flatter Ulna.
    marked = [engines.OPENVINO, engines.LITERT_GPU, *[engines.ULNA] * (model.stem in options.mark)]
    return best_rounds(openers, model, reference, options.threads, options.seconds, marked)


def _try_litert_gpu(model: Path) -> litert_gpu.Trial:
    if engines.peer_of(model) != engines.LITERT:
        return litert_gpu.Trial(False, "reads only TFLite models")
    try:
        return in_own_process(litert_gpu.trial, model)
    except BrokenExecutor:
        return litert_gpu.Trial(False, "crashed")


def _floors(models: Mapping[str, Path], threads: int) -> dict[str, float]:
    from benchmarks.peaks import ONE_CORE, floor_seconds  # here, so that no peer's process imports Ulna

    floors = {name: floor_seconds(model) * 1e3 / threads for name, model in models.items()}
    print(", ".join(f"{each.bound} peak {each.rate / 1e9:.1f} GOP/s" for each in ONE_CORE.measured), file=sys.stderr)
    return floors


def _can_run(opener: Opener, model: Path) -> bool:
    feeds = stored_feeds(model)
    try:
        opener(model, feeds, 1)(feeds)
    except ImportError:
        raise
    except Exception as error:  # OpenVINO's refusals have no common base.
        print(f"{model.stem}: OpenVINO did not run: {' '.join(str(error).split())[:300]}", file=sys.stderr)
        return False
    return True


if __name__ == "__main__":
    sys.exit(main())
