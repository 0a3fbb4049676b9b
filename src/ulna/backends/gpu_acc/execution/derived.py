"""What follows from a run's sizes, worked out again only where a symbol has changed, as one length does in decoding."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Generic, TypeVar

from ulna.ir import dims
from ulna.ir.dims import Dim, Sizes, Symbol

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")


class Derived(Generic[_Key, _Value]):
    """A value for each key, which depends on the symbols of that key's dims. One thread at a time may use it."""

    def __init__(self, keys: Mapping[_Key, Iterable[Dim]], evaluate: Callable[[_Key, Sizes], _Value]) -> None:
        groups: defaultdict[frozenset[Symbol], list[_Key]] = defaultdict(list)
        for key, parts in keys.items():
            groups[frozenset().union(*map(dims.symbols_of, parts))].append(key)
        self._groups, self._evaluate = list(groups.items()), evaluate
        self._values: dict[_Key, _Value] = {}

    def changes(self, sizes: Sizes, changed: set[Symbol] | None) -> dict[_Key, _Value]:
        """Return the values that differ from the last call's, given the symbols that do; or all, given None."""
        found, values = {}, self._values
        for symbols, keys in self._groups:
            if changed is None or not symbols.isdisjoint(changed):
                for key in keys:
                    value = self._evaluate(key, sizes)
                    if changed is None or values[key] != value:
                        found[key] = values[key] = value
        return found


def values_of(formulas: Iterable[Dim]) -> Derived[Dim, int]:
    return Derived({each: [each] for each in formulas}, lambda formula, sizes: sizes(formula))


def changed_symbols(old: Sizes | None, new: Sizes) -> set[Symbol] | None:
    return None if old is None else {symbol for symbol, _ in new.values.items() - old.values.items()}


class Total:
    """A sum of dims, which remembers the latest subtotal for each set of symbols. Threads may share it."""

    def __init__(self, terms: Iterable[Dim]) -> None:
        groups: defaultdict[frozenset[Symbol], Dim] = defaultdict(int)
        for term in terms:
            groups[dims.symbols_of(term)] += term
        self._groups = [(tuple(symbols), subtotal) for symbols, subtotal in groups.items()]
        self._latest: list[tuple[list[int] | None, int]] = [(None, 0)] * len(groups)

    def __call__(self, sizes: Sizes) -> int:
        total, values = 0, sizes.values
        for number, (symbols, subtotal) in enumerate(self._groups):
            key, latest = [values[each] for each in symbols], self._latest[number]
            if latest[0] != key:
                latest = self._latest[number] = key, sizes(subtotal)
            total += latest[1]
        return total
