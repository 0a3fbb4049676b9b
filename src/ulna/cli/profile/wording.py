"""The words and numbers that the terminal's report and the page share."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ulna.cli.profile.figures import Report
from ulna.cli.timing import feeds_text

_WIDEST_NAME = 48

EXPLANATION = (
    "A kernel computes one or more layers. Its share of the peak is the least time that its arithmetic or its memory "
    "traffic needs, whichever is longer, over the time that it took; its bound says which. The peaks are the best "
    "rates of Ulna's own kernels, measured briefly on the same device. Winograd's method can exceed them."
)

FIGURES: dict[str, tuple[Callable[[Mapping[str, Any]], float | None], str]] = {
    "ms": (lambda kernel: kernel["ms"], ".3f"),
    "of time": (lambda kernel: kernel["share_of_time"], ".1%"),
    "calls": (lambda kernel: kernel["calls"], "d"),
    "GOP/s": (lambda kernel: kernel["operations"] / kernel["ms"] / 1e6 or None, ".1f"),
    "GB/s": (lambda kernel: kernel["bytes"] / kernel["ms"] / 1e6 or None, ".1f"),
    "of peak": (lambda kernel: kernel["share_of_peak"], ".0%"),
}
"""By heading: a kernel's value, if it has one, and its format."""


def figure(heading: str, kernel: Mapping[str, Any]) -> str:
    value_of, form = FIGURES[heading]
    value = value_of(kernel)
    return "" if value is None else format(value, form)


def short_kernel(name: str) -> str:
    return name if len(name) <= _WIDEST_NAME else f"{name[: _WIDEST_NAME - 3]}..."


def short_layers(names: Sequence[str]) -> str:
    first = names[0] if names else ""
    if len(first) > _WIDEST_NAME:
        # TFLite's converter joins the names of what it fused with semicolons, and paths differ at their ends.
        own = first.partition(";")[0]
        first = f"{'...' * (len(own) > _WIDEST_NAME)}{own[-_WIDEST_NAME:]}{';...' * (own != first)}"
    return f"{first} and {len(names) - 1} more" if len(names) > 1 else first


def summary(report: Report) -> list[tuple[str, str]]:
    kernels = f"{len(report['kernels'])}, which take {report['kernels_ms']:.3f} ms (medians of {report['runs']} runs)"
    rows = [
        ("inputs", feeds_text(report)),
        ("threads", str(report["threads"])),
        ("median run", f"{report['median_ms']:.3f} ms"),
        ("kernels", kernels),
    ]
    for backend, group in itertools.groupby(report["peaks"], key=lambda peak: peak["backend"]):
        peaks = list(group)
        parts = [f"{each['bound']} {each['per_second'] / 1e9:.1f} GOP/s" for each in peaks if not each["bytes"]]
        if rates := [each["per_second"] / 1e9 for each in peaks if each["bytes"]]:
            parts.append(f"memory {rates[-1]:.1f} GB/s, and up to {rates[0]:.1f} from cache")
        rows.append((f"{backend} peak", "; ".join(parts)))
    return rows
