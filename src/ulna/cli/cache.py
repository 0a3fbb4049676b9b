"""Show what the disk cache holds, or clear it."""

from __future__ import annotations

import argparse
import json
from typing import Any

from ulna import cache
from ulna.cli.options import add_json_argument
from ulna.cli.terminal import json_text
from ulna.tables import table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "ULNA_CACHE_DIR moves the cache, and ULNA_CACHE_MB sets its size in megabytes; 0 turns it off."
    parser.add_argument(
        "--clear",
        action="store_true",
        help="delete every entry, the tuner's winners too; files that Ulna did not write stay",
    )
    add_json_argument(parser)


def execute(options: argparse.Namespace) -> str:
    cache.capacity()  # a senseless one is refused before anything is deleted
    deleted = cache.clear() if options.clear else None
    figures = survey()
    if deleted is not None:
        figures["cleared"] = {"files": len(deleted), "bytes": sum(file.size for file in deleted)}
    return json_text(figures) if options.json else _text(figures)


def survey() -> dict[str, Any]:
    files = list(cache.files())
    entries = {kind: [file for file in files if file.path.parent.name == kind] for kind in cache.KINDS}
    return {
        "folder": str(cache.folder().absolute()),
        "bytes": sum(file.size for file in files),
        "capacity_bytes": cache.capacity(),
        "obstacle": cache.obstacle() if cache.capacity() else None,
        "winners": sum(map(_winners_in, entries["tuning"])),
        "kinds": [
            {"kind": kind, "entries": sum(not file.is_draft for file in own), "bytes": sum(file.size for file in own)}
            for kind, own in entries.items()
        ],
    }


def _winners_in(file: cache.File) -> int:
    try:
        names = json.loads(bytes(cache.content_of(file.path) or b"{}"))
    except ValueError:
        return 0
    return len(names) if isinstance(names, dict) else 0


def usage_text(figures: dict[str, Any]) -> str:
    capacity = figures["capacity_bytes"]
    return _megabytes(figures["bytes"]) + (
        f" of {capacity // 10**6} MB" if capacity else "; ULNA_CACHE_MB=0 turns it off"
    )


def _megabytes(size: int) -> str:
    return f"{size / 1e6:.2f} MB"


def _text(figures: dict[str, Any]) -> str:
    facts = [("folder", figures["folder"]), ("size", usage_text(figures)), ("tuned layers", str(figures["winners"]))]
    if figures["obstacle"]:
        facts.append(("problem", figures["obstacle"]))
    if cleared := figures.get("cleared"):
        facts.append(("files deleted", f"{cleared['files']}, of {_megabytes(cleared['bytes'])}"))
    rows = [
        (each["kind"], str(each["entries"]), _megabytes(each["bytes"]), cache.KINDS[each["kind"]])
        for each in figures["kinds"]
    ]
    return f"{table(facts, '<<')}\n\n{table([('kind', 'entries', 'size', 'holds'), *rows], '<>><')}"
