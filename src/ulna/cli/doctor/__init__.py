"""Check this machine: try each backend, and say what is missing and how to fix it."""

from __future__ import annotations

import argparse
from typing import Any

from ulna import Error
from ulna.cli.cache import usage_text
from ulna.cli.options import add_json_argument
from ulna.cli.terminal import json_text, progress_bar, say
from ulna.tables import table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The status is 1 if a backend crashes, hangs or answers wrongly, or if a ULNA_ variable has a bad value. "
        "Having no GPU is no failure unless a variable asks for one, as in: ULNA_BACKENDS=GpuAcc ulna doctor"
    )
    add_json_argument(parser)


def execute(options: argparse.Namespace) -> None:
    from ulna.cli.doctor.examination import Examination

    with progress_bar("checking") as show_progress:
        report = Examination().report(show_progress)
    say(json_text(report) if options.json else _text(report))
    if errors := [each["problem"] for each in report["findings"] if each["level"] == "error"]:
        raise Error(errors[0] + f" (and {len(errors) - 1} more)" * (len(errors) > 1))


def _text(report: dict[str, Any]) -> str:
    versions = dict(report["versions"])
    facts = [("system", versions.pop("system"))]
    facts.append(("versions", ", ".join(f"{name} {version or 'missing'}" for name, version in versions.items())))
    if cpu := report["cpu"]:
        kinds = f" ({cpu['fast_cores']} big, {cpu['cores'] - cpu['fast_cores']} little)"
        cores = f"{cpu['cores']}{kinds * (cpu['fast_cores'] < cpu['cores'])}; threads by default: {cpu['threads']}"
        facts += [
            ("CPU", f"{cpu['name']}, {cpu['architecture']}"),
            ("features", " ".join(cpu["features"]) or "none that Ulna uses"),
            ("instruction set", f"{cpu['instruction_set'] or 'none'}, of {', '.join(cpu['instruction_sets'])}"),
            ("cores", cores),
        ]
    if cache := report["cache"]:
        facts.append(("cache", f"{cache['folder']}, {usage_text(cache)}"))
    # The findings say at length why a backend is absent or failed.
    backends = [(each["name"], each["status"], each["detail"].partition("; ")[0]) for each in report["backends"]]
    parts = [
        table([*facts, *report["variables"].items()], "<<"),
        _devices_text(report["opencl"]),
        table([("backend", "status", "test model"), *backends], "<<<"),
        *(table([(f"{each['level']}:", each["problem"]), ("fix:", each["fix"])], "><") for each in report["findings"]),
    ]
    return "\n\n".join(parts if report["findings"] else [*parts, "nothing is wrong"])


def _devices_text(platforms: list[dict[str, Any]]) -> str:
    rows = [("", "OpenCL device", "type", "units", "memory", "platform", "driver")]
    for platform in platforms:
        for each in platform["devices"]:
            figures = str(each["compute_units"]), f"{each['memory_bytes'] / 1e9:.1f} GB"
            rows.append((str(each["index"]), each["name"], each["type"], *figures, platform["name"], each["driver"]))
        if not platform["devices"]:
            rows.append(("", "none", "", "", "", platform["name"], ""))
    return table(rows, "><<>><<") if platforms else "OpenCL has no platform"
