"""Finds the labels in a table that has other columns too, as a spreadsheet saves one.

A comma is as often part of a label, as in "tench, Tinca tinca". So one that a space follows divides columns only where
a heading or the class numbers show that it does.
"""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ulna import InputError

MOST_HEADINGS = 3
"""Lines above the labels: a title, a remark and the columns' names."""

_NUMBER = re.compile(r"(\d{1,6})(\.0)?")
_NUMBER_HEADING = re.compile(r"((class|label|category) ?)?(id|index|idx|number|no\.?)|class|label|#")
_LABEL_HEADINGS = [
    re.compile(r"display ?name"),
    re.compile(r"(class|label|category) ?(name|label)s?"),
    re.compile(r"(name|label)s?"),
    re.compile(r"class(es)?|category"),
]
"""The surest first."""
_CODE = re.compile(r"[\W\d]*|n\d{8}|/[a-z]/\w+|#[\da-fA-F]{6}")
"""Numbers, dates, the identifiers of WordNet and Freebase, and colours."""


@dataclass(frozen=True)
class _Table:
    heading: Sequence[str]
    """In lower case, with spaces between words. Empty if there is none."""
    rows: Sequence[Sequence[str]]
    numbering: int | None
    """The column of class numbers."""

    def column(self, index: int) -> list[str]:
        return [row[index] if index < len(row) else "" for row in self.rows]

    @property
    def width(self) -> int:
        return max(map(len, self.rows))

    @property
    def is_regular(self) -> bool:
        return self.width <= len(self.heading) or self.width == min(map(len, self.rows))

    @property
    def others(self) -> list[int]:
        """List the columns that hold something besides class numbers."""
        return [index for index in range(self.width) if index != self.numbering and any(self.column(index))]


def label_lines(text: str, path: Path) -> list[str] | None:
    """Give a table's lines with only their labels and class numbers, or None if the text has no other columns."""
    readings = list(_readings(text))
    if not readings:
        return None
    separator, table = max(readings, key=lambda each: (each[1].numbering is not None, bool(each[1].heading)))
    if table.width < (2 if table.numbering is None else 3) or not table.others:
        return None
    if separator == "," and not table.is_regular:
        if len(table.others) == 1 or (table.numbering is None and not table.heading):
            return None
        widest = next(row for row in table.rows if len(row) == table.width)
        raise InputError(
            f"{path} has more commas in {','.join(widest)!r} than in other lines, and they may be "
            "part of the label or start another column; put such labels in quotes, or give every line every column"
        )
    labels = table.column(_label_column(table, path))
    if table.numbering is None:
        return labels
    return [f"{number}: {label}" for number, label in zip(_numbers(table.column(table.numbering)), labels, strict=True)]


def _readings(text: str) -> Iterator[tuple[str, _Table]]:
    """Yield the table that each separator gives, if there is reason to take it for one."""
    for separator in filter(text.__contains__, "\t;|,"):
        loose = _table(_rows(text, separator))
        tight = loose if separator == "\t" else _table(_rows(text.replace(f"{separator} ", "\0"), separator))
        if loose and loose.is_regular:
            is_spaced_throughout = loose.numbering is not None and not (tight and tight.numbering is not None)
            if is_spaced_throughout or loose.width <= max(len(loose.heading), tight.width if tight else 0):
                yield separator, loose
                continue
        if tight and (tight.is_regular or tight.heading or tight.numbering is not None or separator == "\t"):
            yield separator, tight


def _rows(text: str, separator: str) -> list[list[str]]:
    """Split text into cells, less blank lines and comments. NUL stands for the separator and a space."""
    try:
        rows = list(csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    rows = [[cell.replace("\0", f"{separator} ").replace("\n", " ").strip() for cell in row] for row in rows]
    return [row for row in rows if any(row) and not row[0].startswith("# ")]


def _table(rows: Sequence[Sequence[str]]) -> _Table | None:
    """Find where the labels start: at the first class number, or else under a heading that names them."""
    if len(rows) < 2 or max(map(len, rows)) < 2:
        return None
    tops = [
        [re.sub(r"[_\s-]+", " ", cell.lower()) for cell in row] for row in rows[: min(MOST_HEADINGS, len(rows) - 2)]
    ]
    headings = [(end, row) for end, row in enumerate(tops, 1) if len(row) > 1 and _named_columns(row, range(len(row)))]
    first, heading = headings[0] if headings else (0, [])
    for start in range(first, len(tops) + 1):
        table = _Table(heading or (tops[start - 1] if start else []), rows[start:], None)
        numberings = [index for index in range(len(rows[start])) if _is_numbering(table.column(index), index)]
        named = [index for index, name in enumerate(table.heading) if _NUMBER_HEADING.fullmatch(name)]
        if numberings and not any(_NUMBER.fullmatch(cell) for row in rows[first:start] for cell in row[:1]):
            return _Table(table.heading, table.rows, min(numberings, key=lambda index: index not in named))
    return _Table(heading, rows[first:], None) if max(map(len, rows[first:])) > 1 else None


def _numbers(cells: Sequence[str]) -> list[int]:
    return [int(match[1]) for match in map(_NUMBER.fullmatch, cells) if match]


def _is_numbering(cells: Sequence[str], index: int) -> bool:
    """Whether cells count from 0 or 1 and leave none out. A first column may have gaps, or a repeat to complain of."""
    numbers = _numbers(cells)
    if len(numbers) < len(cells) or min(numbers) > 1:
        return False
    distinct = len(set(numbers))
    if distinct == max(numbers) - min(numbers) + 1:
        return distinct == len(numbers) or (index == 0 and 2 * distinct > len(numbers) + 1)
    return index == 0 and all(a < b for a, b in itertools.pairwise(numbers))


def _named_columns(heading: Sequence[str], columns: Sequence[int]) -> list[int]:
    """Give those of `columns` whose heading most surely means labels."""
    tiers = ([i for i in columns if i < len(heading) and each.fullmatch(heading[i])] for each in _LABEL_HEADINGS)
    return next(filter(None, tiers), [])


def _label_column(table: _Table, path: Path) -> int:
    """Choose by the heading, or else the one column of words that tells the classes apart."""
    headed = [index for index in range(len(table.heading)) if index != table.numbering]
    columns = _named_columns(table.heading, headed) or table.others
    distinct = {index: len(set(filter(None, table.column(index)))) for index in columns}
    varied = [index for index in columns if 2 * distinct[index] > len(table.rows)] or columns
    first, *rest = [index for index in varied if not all(map(_CODE.fullmatch, table.column(index)))] or varied
    # Labels may repeat a little, as ImageNet's two cranes do. Remarks after them repeat more.
    if rival := next((index for index in rest if distinct[index] > 0.9 * distinct[first]), None):
        one, other = (next(filter(None, table.column(index))) for index in (first, rival))
        raise InputError(
            f"{path} has several columns that may be the labels, such as those of {one!r} and {other!r}; "
            "add a first line that heads one of them 'label', or put labels that hold a separator in quotes"
        )
    if distinct[first] < 2:
        raise InputError(f"{path} has no column of labels that tells its classes apart")
    return first
