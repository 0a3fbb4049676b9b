"""Time ONNX models on several numbers of threads, beside ONNX Runtime and OpenVINO, and print Markdown tables.

In float32, and for quantized models, the speed is against the faster peer, and answers must keep the rule in
`agreement`. With --bfloat16, float models are timed in that too, against OpenVINO, whose error Ulna's may pass by half.

Each engine has a process for each number of threads. All load at once, and are then stopped except for their turns,
since idle pools spin. There are three alternating rounds, and the best round's median counts.
"""

import argparse
import contextlib
import multiprocessing
import os
import signal
import statistics
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from benchmarks import engines, report
from benchmarks.agreement import Reference, reference_for, relative_error
from benchmarks.engines import ONNX_RUNTIME, OPENVINO, ULNA, Outputs
from benchmarks.models import find_model, names_in, stored_feeds
from benchmarks.timing import ROUNDS, Opener, WrongAnswerError, add_mark_option, in_own_process, median_ms

FLOAT32, QUANTIZED, BFLOAT16 = "float32", "quantized", "bfloat16"
_ERROR_FACTOR = 1.5


class Entry(NamedTuple):
    kind: str
    engine: str
    threads: int


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.many_cores", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds NAME.onnx, and its inputs in NAME.npz")
    parser.add_argument("names", nargs="*", help="default: all")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 8, 16], help="default: 1 8 16")
    parser.add_argument("--bfloat16", action="store_true", help="time float models in bfloat16 too")
    parser.add_argument("--without-openvino", action="store_true", help="compare with ONNX Runtime alone")
    parser.add_argument("--seconds", type=float, default=0.2, help="how long a round lasts (default: 0.2)")
    add_mark_option(parser)
    options = parser.parse_intermixed_args(arguments)
    if options.bfloat16 and options.without_openvino:
        parser.error("--bfloat16 compares with OpenVINO")
    try:
        models = [find_model(options.folder, name) for name in options.names or names_in(options.folder)]
    except FileNotFoundError as error:
        parser.error(str(error))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        prepared = list(pool.map(partial(_prepare, options=options), models))
    times = {}
    for model, (reference, openers) in zip(models, prepared, strict=True):
        try:
            times[model.stem] = _time_model(model, reference, openers, options)
        except WrongAnswerError as error:
            print(error, file=sys.stderr)
    if wrong := [model.stem for model in models if model.stem not in times]:
        print(f"No table, because of wrong answers for {', '.join(wrong)}.", file=sys.stderr)
        return 1
    print(markdown(times, options.threads))
    names = dict.fromkeys(entry.engine for each in times.values() for entry in each)
    print(f"\n{report.cpu_name()}; {', '.join(f'{name} {engines.version(name)}' for name in names)}.")
    return 0


def _prepare(model: Path, options: argparse.Namespace) -> tuple[Reference, dict[Entry, Opener]]:
    """Find the answer to agree with, and the way to open each entry. Ulna compiles meanwhile, to its cache."""
    kind = QUANTIZED if in_own_process(engines.is_quantized, model) else FLOAT32
    openvino = partial(engines.open_openvino, output_names=in_own_process(engines.output_names, model))
    openers: dict[tuple[str, str], Opener] = {(kind, ULNA): engines.open_ulna, (kind, ONNX_RUNTIME): engines.open_peer}
    if not options.without_openvino:
        openers[kind, OPENVINO] = openvino
    if options.bfloat16 and kind == FLOAT32:
        openers[BFLOAT16, ULNA] = partial(engines.open_ulna, precision=BFLOAT16)
        openers[BFLOAT16, OPENVINO] = partial(openvino, precision=BFLOAT16)
    for opener in (each for (_, engine), each in openers.items() if engine == ULNA):
        in_own_process(_open, opener, model)
    entries = {Entry(*key, threads): opener for threads in options.threads for key, opener in openers.items()}
    return in_own_process(reference_for, model, stored_feeds(model)), entries


def _open(opener: Opener, model: Path) -> None:
    opener(model, stored_feeds(model), 1)


def _serve(connection: Connection, opener: Opener, model: Path, threads: int, seconds: float) -> None:
    """Send an engine's answer, and then a round's time whenever one is asked for."""
    feeds = stored_feeds(model)
    run = opener(model, feeds, threads)
    connection.send(run(feeds))
    while connection.recv():
        connection.send(median_ms(run, feeds, seconds))


def _time_model(
    model: Path, reference: Reference, openers: Mapping[Entry, Opener], options: argparse.Namespace
) -> dict[Entry, float]:
    context, connections, ids, answers = multiprocessing.get_context("forkserver"), {}, {}, {}
    with contextlib.ExitStack() as stack:
        for entry, opener in openers.items():
            connections[entry], theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, opener, model, entry.threads, options.seconds))
            process.start()
            stack.callback(process.kill)
            theirs.close()
            ids[entry] = process.pid
        for entry, connection in connections.items():
            answers[entry] = connection.recv()
            os.kill(ids[entry], signal.SIGSTOP)
        try:
            check_answers(model.stem, reference, answers)
        except WrongAnswerError as error:
            if model.stem not in options.mark:
                raise
            print(f"Marked: {error}.\n")
        rounds: dict[Entry, list[float]] = {entry: [] for entry in openers}
        for entry in [*openers] * ROUNDS:
            os.kill(ids[entry], signal.SIGCONT)
            connections[entry].send(obj=True)
            rounds[entry].append(connections[entry].recv())
            os.kill(ids[entry], signal.SIGSTOP)
    times = {entry: min(each) for entry, each in rounds.items()}
    print(model.stem, *(f"{' '.join(map(str, entry))}: {ms:.2f} ms;" for entry, ms in times.items()), file=sys.stderr)
    return times


def check_answers(name: str, reference: Reference, answers: Mapping[Entry, Outputs]) -> None:
    """Raise an error if one of Ulna's answers is wrong. To drop OpenVINO's time where it is would flatter Ulna."""
    for entry in (each for each in answers if each.engine == ULNA):
        allowed = reference
        if entry.kind == BFLOAT16:
            errors = map(relative_error, answers[entry._replace(engine=OPENVINO)], reference.outputs)
            allowed = Reference(reference.outputs, [*map(max, reference.limits, (_ERROR_FACTOR * e for e in errors))])
        if complaints := allowed.disagreements(answers[entry]):
            raise WrongAnswerError(f"{name}: Ulna's answer in {entry.kind} is wrong: {'; '.join(complaints)}")


def markdown(times: Mapping[str, Mapping[Entry, float]], threads: Sequence[int]) -> str:
    """Give a table for each kind of arithmetic. A cell has Ulna's time, and the faster peer's over that."""
    tables = []
    for kind in (FLOAT32, QUANTIZED, BFLOAT16):
        rows, speeds = [], []
        for name, each in times.items():
            if Entry(kind, ULNA, threads[0]) not in each:
                continue
            ours = [each[Entry(kind, ULNA, count)] for count in threads]
            peers = [[each.get(Entry(kind, peer, count)) for peer in (ONNX_RUNTIME, OPENVINO)] for count in threads]
            speeds.append([min(filter(None, theirs)) / ms for theirs, ms in zip(peers, ours, strict=True)])
            rows.append([f"`{name}`", *map(report.three_digits, ours), *map(report.ratio_text, speeds[-1])])
        if rows:
            means = (f"**{statistics.geometric_mean(column):.2f}x**" for column in zip(*speeds, strict=True))
            header = [kind.capitalize(), *(f"ms on {count}" for count in threads), *(f"Speed on {n}" for n in threads)]
            tables.append(report.table(header, [*rows, ["**Geometric mean**", *[""] * len(threads), *means]]))
    return "\n\n".join(tables)


if __name__ == "__main__":
    sys.exit(main())
