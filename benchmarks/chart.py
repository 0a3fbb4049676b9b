"""Draw the figures that `benchmarks.latency --json` saved, as an SVG chart of speed against the faster peer."""

import argparse
import json
import sys
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

_LEFT, _UNIT, _BAR, _GAP, _TOP = 150, 170, 11, 8, 44
_COLOURS = ("#1f6fb4", "#e08a1e", "#3a9a5b", "#8659a8")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="one file for each number of threads")
    print(chart([json.loads(path.read_text()) for path in parser.parse_args(arguments).runs]))
    return 0


def chart(runs: Sequence[Mapping[str, Any]]) -> str:
    speeds = {
        name: [run["models"][name]["ratios"]["speed_against_fastest"] for run in runs] for name in runs[0]["models"]
    }
    speeds["Geometric mean"] = [run["geometric_means"]["speed_against_fastest"] for run in runs]
    pitch = len(runs) * _BAR + _GAP
    width, height = _LEFT + round(_UNIT * max(2.5, *map(max, speeds.values()))) + 50, _TOP + pitch * len(speeds)
    shapes = [f'<rect width="{width}" height="{height}" fill="white"/>', _text(8, 16, "Speed against the faster peer")]
    for i, (run, colour) in enumerate(zip(runs, _COLOURS, strict=False)):
        shapes += [_bar(_LEFT + 90 * i, 24, _BAR, colour), _text(_LEFT + 90 * i + 15, 34, f"threads: {run['threads']}")]
    for row, (name, values) in enumerate(speeds.items()):
        top = _TOP + row * pitch
        shapes.append(_text(8, top + pitch // 2, name))
        for i, (value, colour) in enumerate(zip(values, _COLOURS, strict=False)):
            y, length = top + i * _BAR, round(value * _UNIT)
            shapes += [_bar(_LEFT, y, length, colour), _text(_LEFT + length + 4, y + _BAR - 2, f"{value:.2f}x")]
    shapes.append(f'<path d="M{_LEFT + _UNIT} {_TOP - 4}V{height}" stroke="black" stroke-dasharray="3"/>')
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" style="font:11px sans-serif">'
    return "\n".join([head, *shapes, "</svg>"])


def _bar(x: int, y: int, length: int, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{length}" height="{_BAR - 1}" fill="{colour}"/>'


def _text(x: int, y: int, words: str) -> str:
    return f'<text x="{x}" y="{y}">{escape(words)}</text>'


if __name__ == "__main__":
    sys.exit(main())
