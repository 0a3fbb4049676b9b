"""Reads the names of a classifier's classes, and ranks its scores."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ulna import InputError, TensorInfo
from ulna.cli.files import read_file
from ulna.cli.terminal import shape_text
from ulna.ir.types import quantization_arrays
from ulna.scalar.dtypes import Array, is_float, is_integer

_TOP = 5
_NUMBERED_LINE = re.compile(r"(\d{1,7})(?:\s*[:,;]\s*|[.)]?\s+)(.+)")
_BACKGROUND = ("background", "__background__", "_background_", "dummy", "???")


@dataclass(frozen=True)
class Ranked:
    index: int
    label: str
    score: float


@dataclass(frozen=True)
class Labels:
    """A name for each line or number of a file. One that the file leaves out is empty."""

    path: Path
    names: Sequence[str]
    is_numbered: bool

    def fitted(self, classes: int) -> Sequence[str] | None:
        """An unnamed or background class 0 is dropped if the model has none. Other mismatches would shift names."""
        without_blank_lines = self.names if self.is_numbered else [name for name in self.names if name]
        for names in (self.names, without_blank_lines):
            if len(names) == classes:
                return names
            if len(names) == classes + 1 and names[0].lower() in ("", *_BACKGROUND):
                return names[1:]
        return None


def read_labels(path: Path) -> Labels:
    try:
        text = read_file(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save the labels as UTF-8, one on each line") from None
    lines = _json_lines(text, path) or [line.strip() for line in re.split(r"\r\n?|\n", text.strip())]
    if not any(lines):
        raise InputError(f"{path} holds no labels")
    filled = [line for line in lines if line]
    numbered = _by_number(filled) or _by_number(filled[1:])  # A table may have a heading.
    return Labels(path, numbered or [_unquoted(line) for line in lines], is_numbered=bool(numbered))


def _json_lines(text: str, path: Path) -> list[str] | None:
    if not text.lstrip().startswith(("[", "{")):
        return None
    try:
        value = json.loads(text)
    except ValueError:
        return None  # such as a vocabulary that starts with [PAD]
    match value.get("id2label", value) if isinstance(value, dict) else value:
        case list(labels) if all(isinstance(label, str) for label in labels):
            return labels
        case dict(labels) if all(key.isdecimal() and isinstance(label, str) for key, label in labels.items()):
            return [f"{key}: {labels[key]}" for key in sorted(labels, key=int)]
    raise InputError(f"{path} is JSON, but neither a list of labels nor an object from class numbers to labels")


def _by_number(lines: Sequence[str]) -> list[str] | None:
    """Numbers must count up from 0 or 1. Otherwise they are part of the labels, as in "30 km/h"."""
    pairs = [(int(match[1]), match[2]) for match in map(_NUMBERED_LINE.fullmatch, lines) if match]
    if len(pairs) < max(2, len(lines)) or pairs[0][0] > 1 or any(a[0] >= b[0] for a, b in itertools.pairwise(pairs)):
        return None
    labels = dict(pairs)
    return [_unquoted(labels.get(number, "")) for number in range(pairs[-1][0] + 1)]


def _unquoted(label: str) -> str:
    return label[1:-1].replace('""', '"') if len(label) > 2 and label[0] == label[-1] == '"' else label


def rank(infos: Sequence[TensorInfo], results: Mapping[str, Array], labels: Labels) -> tuple[str, list[list[Ranked]]]:
    """The first output that has a score for each label, and the best classes of each item of its batch."""
    candidates = {info.name: scores for info in infos if (scores := _scores(info, results[info.name])) is not None}
    for name, scores in candidates.items():
        if fitted := labels.fitted(scores.shape[1]):
            best = np.argsort(-scores, axis=1, kind="stable")[:, :_TOP].tolist()
            return name, [
                [Ranked(i, fitted[i], float(row[i])) for i in top] for row, top in zip(scores, best, strict=True)
            ]
    if not candidates:
        found = ", ".join(f"{name!r} is {shape_text(array.shape)}" for name, array in results.items())
        raise InputError(f"--labels needs an output with one score for each class, but {found}")
    count = len(labels.names) if labels.is_numbered else sum(map(bool, labels.names))
    extent = f"numbers its labels up to {count - 1}" if labels.is_numbered else f"has {count} labels"
    found = " and ".join(f"output {name!r} has {scores.shape[1]} classes" for name, scores in candidates.items())
    is_one_short = any(scores.shape[1] == count + 1 for scores in candidates.values())
    advice = "; if class 0 is the background, add a first line for it" if is_one_short else ""
    raise InputError(f"{labels.path} {extent}, but {found}{advice}")


def _scores(info: TensorInfo, array: Array) -> Array | None:
    """Real numbers as [batch, classes], if the output has that shape apart from axes of size 1."""
    sizes = array.shape[1:] or array.shape
    if sum(size > 1 for size in sizes) > 1 or not array.size or not (is_float(array.dtype) or is_integer(array.dtype)):
        return None
    scores = array.astype(np.float64)
    if info.quantization is not None:
        scale, zero_point = quantization_arrays(info.quantization, array.ndim)
        scores = (scores - zero_point) * scale
    return scores.reshape(-1, max(sizes, default=1))
