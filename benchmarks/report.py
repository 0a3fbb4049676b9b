"""Turns timings into ratios, and those into Markdown. A speed above 1 means that Ulna is the faster."""

import platform
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.engines import LITERT, LITERT_GPU, ONNX_RUNTIME, OPENVINO, PACKAGES, ULNA, version
from benchmarks.timing import Timing

_RATIOS = {"speed": "Speed", "speed_against_fastest": "Speed against the faster", "memory": "Peak memory"}


def summarise(
    timings: Mapping[str, Mapping[str, Timing]], floors_ms: Mapping[str, float], settings: Mapping[str, Any]
) -> dict[str, Any]:
    """Gather the figures of a run.

    `timings` are by model, then by engine. `floors_ms` has each model's time at the cores' peak, or is empty.
    """
    ratios = {model: _ratios(by_engine) for model, by_engine in timings.items()}
    engines = [name for name in PACKAGES if any(name in by_engine for by_engine in timings.values())]
    return {
        "cpu": cpu_name(),
        "versions": {name: version(name) for name in engines},
        **settings,
        "models": {
            model: {
                "engines": {name: asdict(each) for name, each in by_engine.items()},
                "ratios": ratios[model],
                "share_of_peak": floors_ms[model] / by_engine[ULNA].median_ms if floors_ms else None,
            }
            for model, by_engine in timings.items()
        },
        "geometric_means": {key: statistics.geometric_mean(each[key] for each in ratios.values()) for key in _RATIOS},
    }


def _ratios(by_engine: Mapping[str, Timing]) -> dict[str, float]:
    ours, peer = by_engine[ULNA], by_engine.get(LITERT) or by_engine[ONNX_RUNTIME]
    ratios = {
        "speed": peer.median_ms / ours.median_ms,
        "speed_against_fastest": min(peer.median_ms, by_engine.get(OPENVINO, peer).median_ms) / ours.median_ms,
        "memory": ours.peak_memory_mb / peer.peak_memory_mb,
    }
    if LITERT_GPU in by_engine:
        ratios["speed_against_litert_gpu"] = by_engine[LITERT_GPU].median_ms / ours.median_ms
    return ratios


def cpu_name() -> str:
    description = Path("/proc/cpuinfo")
    match = re.search(r"^model name\s*: (.+)$", description.read_text(), re.MULTILINE) if description.exists() else None
    return match[1] if match else platform.processor() or platform.machine()


def markdown(summary: Mapping[str, Any]) -> str:
    has_openvino = OPENVINO in summary["versions"]
    columns = {f"{ULNA}, ms": [ULNA], "Own runtime, ms": [LITERT, ONNX_RUNTIME]}
    columns |= {f"{OPENVINO}, ms": [OPENVINO]} if has_openvino else {}
    gpu_notes = summary.get("litert_gpu", {})
    columns |= {f"{LITERT_GPU}, ms": [LITERT_GPU]} if gpu_notes else {}
    against_gpu = [f"Speed against {LITERT_GPU}"] if gpu_notes else []
    ratios = [key for key in _RATIOS if has_openvino or key != "speed_against_fastest"]
    peak = ["Of the peak"] if all(each["share_of_peak"] is not None for each in summary["models"].values()) else []

    def milliseconds(engines: Mapping[str, Any], names: Iterable[str]) -> str:
        timing = next((engines[name] for name in names if name in engines), None)
        if timing is None:
            return "did not run"
        return three_digits(timing["median_ms"]) + ("" if timing["agrees"] else " (disagrees)")

    rows = [
        [f"`{model}`"]
        + [milliseconds(result["engines"], names) for names in columns.values()]
        + [ratio_text(result["ratios"][key]) for key in ratios]
        + [ratio_text(result["ratios"].get("speed_against_litert_gpu")) for _ in against_gpu]
        + ([f"{result['share_of_peak']:.0%}"] if peak else [])
        for model, result in summary["models"].items()
    ]
    means = [f"**{summary['geometric_means'][key]:.2f}x**" for key in ratios]
    rows.append(["**Geometric mean**", *[""] * len(columns), *means, *[""] * len(against_gpu + peak)])
    versions = ", ".join(f"{name} {version}" for name, version in summary["versions"].items())
    return (
        f"{table(['Model', *columns, *map(_RATIOS.get, ratios), *against_gpu, *peak], rows)}\n\n"
        "Speed is the peer's time over Ulna's. Peak memory is Ulna's over that of the format's own runtime.\n"
        f"{summary['cpu']}; threads: {summary['threads']}; backends: {', '.join(summary['backends'])}; {versions}."
    ) + "".join(f"\n- `{model}`: {LITERT_GPU} {note}." for model, note in gpu_notes.items())


def ratio_text(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x"


def three_digits(number: float) -> str:
    return f"{number:#.3g}" if number < 99.95 else f"{number:.0f}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """Lay out a Markdown table, padded so that it reads well in a terminal too.

    Numbers follow the text columns, and align right.
    """
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * width if i < text_columns else "-" * (width - 1) + ":" for i, width in enumerate(widths)]

    def line(cells: Sequence[str]) -> str:
        padded = (cell.ljust(widths[i]) if i < text_columns else cell.rjust(widths[i]) for i, cell in enumerate(cells))
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, [header, rule, *rows]))
