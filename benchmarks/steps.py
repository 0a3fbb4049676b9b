"""Show where a model's time goes: each kernel's best time over several runs, and its rates of work and traffic."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import ulna
from benchmarks.engines import Feeds
from benchmarks.models import stored_feeds
from benchmarks.report import table
from ulna.runtime.model import time_steps
from ulna.runtime.stages import StepTime


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.steps", description=__doc__)
    parser.add_argument("model", type=Path, help="its inputs are read from the .npz file beside it")
    parser.add_argument("--threads", type=int, default=1, help="default: 1")
    parser.add_argument("--backends", default="CpuAcc", help="with commas between (default: CpuAcc)")
    parser.add_argument("--runs", type=int, default=30, help="how many runs the best is taken from (default: 30)")
    parser.add_argument("--top", type=int, metavar="N", help="list only the N slowest steps, the slowest first")
    options = parser.parse_args(arguments)
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    try:
        model = ulna.load(options.model, backends=options.backends.split(","), threads=options.threads)
        steps = best_times(model, stored_feeds(options.model), options.runs)
    except (ulna.Error, OSError) as error:
        parser.error(str(error))
    print(step_table(steps, options.top))
    return 0


def best_times(model: ulna.Model, feeds: Feeds, runs: int) -> list[StepTime]:
    by_step = zip(*(time_steps(model, feeds) for _ in range(runs)), strict=True)
    return [min(times, key=lambda each: each.seconds) for times in by_step]


def step_table(steps: Sequence[StepTime], top: int | None = None) -> str:
    total = sum(each.seconds for each in steps)

    def figures(seconds: float, operations: int, traffic: int) -> list[str]:
        rates = [f"{amount / seconds / 1e9:.1f}" if amount and seconds else "" for amount in (operations, traffic)]
        return [f"{seconds * 1e6:.1f}", *rates, f"{seconds / total:.1%}" if total else ""]

    listed = list(enumerate(steps))
    if top is not None:
        listed = sorted(listed, key=lambda pair: -pair[1].seconds)[:top]
    rows = [
        [str(position), each.step.kernel, _layers(each), *figures(each.seconds, each.operations, each.bytes)]
        for position, each in listed
    ]
    sums = figures(total, sum(each.operations for each in steps), sum(each.bytes for each in steps))
    rows.append(["", f"All {len(steps)} steps", "", *sums])
    return table(["Step", "Kernel", "Layers", "us", "GOP/s", "GB/s", "Share"], rows, text_columns=3)


def _layers(time: StepTime) -> str:
    operators = list(dict.fromkeys(source.op for source in sorted(time.step.sources)))
    return " ".join(operators[:3]) + (" ..." if len(operators) > 3 else "")


if __name__ == "__main__":
    sys.exit(main())
