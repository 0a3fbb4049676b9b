"""A profile as one HTML page. Names go only into its text, escaped. Its style and script are fixed."""

from __future__ import annotations

import base64
import hashlib
import html
from collections.abc import Mapping
from importlib import resources
from typing import Any

from ulna.cli.profile import wording
from ulna.cli.profile.figures import Report, Timeline
from ulna.tables import escaped
from ulna.tools.peaks import MEMORY

_MOST_CALLS = 20_000
"""A long loop could make millions, which no browser draws."""

_KINDS = {"arithmetic": "bound by arithmetic", "memory": "bound by memory", "unknown": "no known peak"}
_LANE = 44
"""The height of a backend's row of the timeline, in pixels. The style sheet has it too."""


def page(title: str, report: Report, timeline: Timeline) -> str:
    style, script = (resources.files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.js"))
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; base-uri 'none'; form-action 'none'"
    )
    summary = "".join(f"<div><dt>{name}</dt><dd>{_text(value)}</dd></div>" for name, value in wording.summary(report))
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Profile of {_text(title)}</title>
<style>{style}</style>
</head>
<body>
<main>
<h1>Profile of {_text(title)}</h1>
<dl>{summary}</dl>
{_timeline(report, timeline)}
{_table(report)}
</main>
<script>{script}</script>
</body>
</html>
"""


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _text(text: str) -> str:
    return html.escape(escaped(text))


def _kind(kernel: Mapping[str, Any]) -> str:
    return {None: "unknown", MEMORY: "memory"}.get(kernel["bound"], "arithmetic")


def _timeline(report: Report, timeline: Timeline) -> str:
    kernels, calls = report["kernels"], timeline[:_MOST_CALLS]
    backends = list(dict.fromkeys(each["backend"] for each in kernels))
    whole = max((start + seconds for _, start, seconds in calls), default=0)
    bars = "\n".join(
        f'<rect class="{_kind(kernels[place])}" data-kernel="{place}" x="{start / whole:.5%}" '
        f'width="{seconds / whole:.5%}" y="{_LANE * backends.index(kernels[place]["backend"]) + 4}" '
        f'height="{_LANE - 8}"/>'
        for place, start, seconds in calls
    )
    kinds = set(map(_kind, kernels))
    legend = "".join(f'<span class="key {kind}">{words}</span>' for kind, words in _KINDS.items() if kind in kinds)
    cut = "" if calls == timeline else f", as far as call {len(calls):,} of {len(timeline):,}"
    return f"""<section>
<header><h2>Timeline</h2>{legend}
<label>Zoom <input id="zoom" type="range" min="0" max="8" step="0.5" value="0"></label></header>
<div class="timeline">
<div class="lanes">{"".join(f"<div>{_text(name)}</div>" for name in backends)}</div>
<div id="track" tabindex="0" role="application" aria-label="Timeline" aria-describedby="hint">
<svg width="100%" height="{_LANE * len(backends) + 24}" data-ms="{whole * 1e3}"><g id="axis"></g><g id="calls">
{bars}
</g></svg></div></div>
<p id="detail" aria-live="polite"></p>
<p id="hint">The fastest run{cut}. Gaps are copies, Python and the timing itself. Point at a kernel, or step with
the arrow keys; a click or Enter goes to its row.</p>
</section>"""


def _table(report: Report) -> str:
    columns = [(name, "number") for name in ("#", *wording.FIGURES)]
    columns += [(name, "words") for name in ("bound", "backend", "kernel", "layers")]
    headings = "".join(f'<th scope="col" class="{kind}"><button>{name}</button></th>' for name, kind in columns)
    rows = "\n".join(_row(place, each) for place, each in enumerate(report["kernels"]))
    return f"""<section>
<header><h2>Kernels</h2><output id="count"></output>
<label>Filter <input id="filter" type="search" placeholder="layer, kernel or backend"></label></header>
<p>{html.escape(wording.EXPLANATION)}</p>
<table><thead><tr>{headings}</tr></thead><tbody>
{rows}
</tbody></table>
</section>"""


def _row(place: int, kernel: Mapping[str, Any]) -> str:
    cells = [f'<td class="number" data-value="{place}">{place + 1}</td>']
    for heading, (value_of, _) in wording.FIGURES.items():
        cells.append(f'<td class="number" data-value="{value_of(kernel) or 0}">{wording.figure(heading, kernel)}</td>')
    bound = f'<span class="key {_kind(kernel)}">{kernel["bound"]}</span>' if kernel["bound"] else ""
    layers = "".join(f"<div>{_text(name)}</div>" for name in kernel["layers"])
    if (short := wording.short_layers(kernel["layers"])) != "".join(kernel["layers"]):
        layers = f"<details><summary>{_text(short)}</summary>{layers}</details>"
    cells += [f"<td>{bound}</td>", f"<td>{_text(kernel['backend'])}</td>"]
    cells += [f'<td class="name">{each}</td>' for each in (_text(kernel["kernel"]), layers)]
    return f'<tr tabindex="-1">{"".join(cells)}</tr>'
