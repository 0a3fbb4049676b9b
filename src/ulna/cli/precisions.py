"""Measures what each lower precision gains over float32, and its error, for `ulna bench`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ulna.backends import PRECISIONS
from ulna.cli.comparison import Comparison, Configuration
from ulna.ir.scalar.dtypes import FLOAT64, Array


def compare_precisions(comparison: Comparison, show_progress: Callable[[float], None]) -> dict[str, Any]:
    """Time each backend's best configuration in float32, and in each precision that it has the arithmetic for."""
    groups: list[tuple[Configuration, dict[str, Configuration]]] = []
    skipped = []
    for leader in comparison.leaders():
        arguments, lower = {key: each for key, each in leader.arguments.items() if key != "precision"}, {}
        for precision in PRECISIONS[1:]:
            if any(comparison.changes(name, precision) for name in leader.computing):
                lower[precision] = Configuration({**arguments, "precision": precision})
            else:
                skipped.append(
                    (precision, arguments["backends"][0], "no such arithmetic here, so it would change nothing")
                )
        if lower:
            groups.append((Configuration(arguments), lower))
    timed = [each for plain, lower in groups for each in (plain, *lower.values())]
    comparison.race(timed, show_progress, keeps_outputs=True)
    records = []
    for plain, lower in groups:
        for precision, each in lower.items():
            if failure := plain.failure or each.failure:
                skipped.append((precision, plain.arguments["backends"][0], failure))
            else:
                records.append(_record(plain, each))
    notes = [{"precision": precision, "backend": name, "reason": reason} for precision, name, reason in skipped]
    return {"precisions": records, "skipped_precisions": notes}


def _record(plain: Configuration, lower: Configuration) -> dict[str, Any]:
    first, second = plain.outputs
    is_repeatable = largest_error(second, first) == 0
    return {
        "precision": lower.arguments["precision"],
        "backends": lower.computing,
        "median_ms": lower.seconds * 1e3,
        "float32_ms": plain.seconds * 1e3,
        "speedup": plain.seconds / lower.seconds,
        "error": largest_error(lower.outputs[0], first) if is_repeatable else None,
        "load": lower.arguments,
    }


def largest_error(found: Mapping[str, Array], expected: Mapping[str, Array]) -> float:
    """Return the largest difference in any output, as a share of that output's largest finite element."""
    return max((_error(found[name], each) for name, each in expected.items()), default=0.0)


def _error(found: Array, expected: Array) -> float:
    if found.shape != expected.shape:
        return math.inf
    if expected.dtype.kind in "OSU":
        return 0.0 if np.array_equal(found, expected) else math.inf
    found, expected = (each.astype(complex if expected.dtype.kind == "c" else FLOAT64) for each in (found, expected))
    differs = (found != expected) & ~(np.isnan(found) & np.isnan(expected))
    if not differs.any():
        return 0.0
    with np.errstate(all="ignore"):
        error = np.abs(found - expected)[differs].max() / np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return math.inf if np.isnan(error) else float(error)
