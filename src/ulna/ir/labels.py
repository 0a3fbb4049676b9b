"""Names of kernels, such as `map float32[n, 64]`, which keep their formulas until a run gives the sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from ulna.ir.dims import Formula


@dataclass(frozen=True)
class Label:
    """Text with a `{}` for each formula. Make one with `label`."""

    template: str
    formulas: tuple[Formula, ...] = ()

    def text(self, value_of: Callable[[Formula], object]) -> str:
        """Fill in the formulas, such as with a run's `Sizes`."""
        return self.template.format(*map(value_of, self.formulas))

    def __str__(self) -> str:
        return self.text(str)


def label(template: str, *values: object) -> Label:
    """Format as `str.format` does, but leave formulas open, also those in a shape or in another label."""
    parts = [*map(_as_label, values)]
    return Label(template.format(*(part.template for part in parts)), tuple(_formulas_in(parts)))


def joined(separator: str, values: Iterable[object]) -> Label:
    values = list(values)
    return label(separator.join(["{}"] * len(values)), *values)


def _as_label(value: object) -> Label:
    match value:
        case Label():
            return value
        case Formula():
            return Label("{}", (value,))
        case list() | tuple():
            return label("[{}]", joined(", ", value))
    return Label(str(value).replace("{", "{{").replace("}", "}}"))


def _formulas_in(labels: Iterable[Label]) -> Iterator[Formula]:
    return (formula for each in labels for formula in each.formulas)
