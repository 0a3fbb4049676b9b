"""Sizes that may be unknown until a run.

A `Dim` is an `int` or a `Formula`: a polynomial over symbols, quotients, minima and maxima. Formulas are kept in
a canonical form, so `==` means "equal for every value of the symbols". `!=` only means "not provably equal".
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import cached_property
from typing import TypeAlias

from ulna.errors import InputError, UnsupportedError

LARGEST_SIZE = 2**40
"""No axis is longer. The bound lets `minimum(size, 2**63 - 1)`, which is how files say "to the end", fold away."""

_LONGEST_TEXT = 120
_MOST_TERMS, _HIGHEST_DEGREE = 2**14, 256
_serials = itertools.count()


class Atom:
    """A factor that polynomial arithmetic cannot see into. Equal atoms are one object."""

    def __init__(self, low: int, high: int, symbols: frozenset[Symbol]) -> None:
        self.low, self.high, self.symbols = low, high, symbols
        self.serial = next(_serials)

    def __lt__(self, other: Atom) -> bool:
        return self.serial < other.serial


class Symbol(Atom):
    """A number that each run supplies. The name is a label: two symbols may share one."""

    def __init__(self, name: str, low: int = 0, high: int = LARGEST_SIZE) -> None:
        super().__init__(low, high, frozenset([self]))
        self.name = name

    @property
    def dim(self) -> Formula:
        return Formula({(self,): 1})

    def __repr__(self) -> str:
        return self.name


class _Call(Atom):
    def __init__(self, function: str, left: Dim, right: Dim, low: int, high: int) -> None:
        super().__init__(low, high, symbols_of(left) | symbols_of(right))
        self.function, self.left, self.right = function, left, right
        self.operands = [a for side in (left, right) for atoms in _terms(side) for a in atoms if isinstance(a, _Call)]

    @cached_property
    def _text(self) -> str:
        """Cut short, because formulas share their parts, and spelled out in full they can grow exponentially."""
        arguments = f"{self.left}, {self.right}"
        return f"{self.function}({arguments if len(arguments) <= _LONGEST_TEXT else '...'})"

    def __repr__(self) -> str:
        return self._text


_Terms: TypeAlias = Mapping[tuple[Atom, ...], int]


class Formula:
    """A sum of products of atoms, each with an integer coefficient. It always holds at least one symbol."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: _Terms) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))

    def __reduce__(self) -> tuple[type[Formula], tuple[_Terms]]:
        """The hash holds only in one process. Atoms keep their serials, and so their order among themselves.

        An unpickled formula is for evaluating: its atoms must not be mixed with this process's own.
        """
        return Formula, (self.terms,)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self.terms == other.terms

    def __add__(self, other: Dim) -> Dim:
        total = dict(self.terms)
        for atoms, coefficient in _terms(other).items():
            total[atoms] = total.get(atoms, 0) + coefficient
        return _from_terms(total)

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            return self if other == 1 else _from_terms({atoms: c * other for atoms, c in self.terms.items()})
        if len(self.terms) * len(other.terms) > 4 * _MOST_TERMS:  # before any tensor has such a size
            raise UnsupportedError("too many of a tensor's sizes are sums that only a run can work out")
        total: defaultdict[tuple[Atom, ...], int] = defaultdict(int)
        for (left, a), (right, b) in itertools.product(self.terms.items(), _terms(other).items()):
            total[tuple(sorted(left + right))] += a * b
        return _from_terms(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _quotient(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _quotient(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __repr__(self) -> str:
        products = (
            "*".join(map(str, atoms if coefficient == 1 and atoms else (coefficient, *atoms)))
            for atoms, coefficient in sorted(self.terms.items(), key=lambda term: (not term[0], term[0]))
        )
        return " + ".join(products).replace("+ -", "- ")


Dim: TypeAlias = int | Formula
Shape: TypeAlias = tuple[Dim, ...]

_calls: weakref.WeakValueDictionary[tuple[str, Dim, Dim], _Call] = weakref.WeakValueDictionary()


def _terms(dim: Dim) -> _Terms:
    return dim.terms if isinstance(dim, Formula) else {(): int(dim)}


def _from_terms(terms: _Terms) -> Dim:
    kept = {atoms: coefficient for atoms, coefficient in terms.items() if coefficient}
    return Formula(kept) if any(kept) else kept.get((), 0)


def _call(function: str, left: Dim, right: Dim, low: int, high: int) -> Dim:
    atom = _calls.setdefault((function, left, right), _Call(function, left, right, low, high))
    return low if low == high else Formula({(atom,): 1})


def _quotient(top: Dim, bottom: Dim) -> Dim:
    """Floor division. A quotient by zero is zero; whoever divides also requires a divisor that makes sense."""
    if bottom == 0 or top == 0:
        return 0
    if isinstance(bottom, int):
        return top // bottom if isinstance(top, int) else _quotient_by_constant(top, bottom)
    exact = exact_quotient(top, bottom)
    if exact is not None:
        return exact
    low, high = bounds(top)
    reach = max(-low, high)
    return _call("div", top, bottom, 0 if low >= 0 and bounds(bottom)[0] >= 0 else -reach, reach)


def _quotient_by_constant(top: Formula, bottom: int) -> Dim:
    if bottom < 0:
        return _quotient(-top, -bottom)
    whole = _from_terms({atoms: c // bottom for atoms, c in top.terms.items() if not atoms or c % bottom == 0})
    rest = top - whole * bottom
    if isinstance(rest, int):
        return whole
    common = math.gcd(bottom, *(c for atoms, c in rest.terms.items() if atoms))
    if common > 1:
        return whole + _quotient(_from_terms({atoms: c // common for atoms, c in rest.terms.items()}), bottom // common)
    offset = rest.terms.get((), 0)
    inner = _sole_atom(rest - offset)
    if isinstance(inner, _Call) and inner.function == "div" and isinstance(inner.right, int):
        return whole + _quotient(inner.left + offset * inner.right, inner.right * bottom)  # chains of strided layers
    low, high = bounds(rest)
    return whole + _call("div", rest, bottom, low // bottom, high // bottom)


def exact_quotient(top: Dim, bottom: Dim) -> Dim | None:
    """`top / bottom` where that is provably a whole number for every non-zero `bottom`."""
    if bottom == 0:
        return None
    # Long division by the leading term, in graded order.
    divisor, factor = max(_terms(bottom).items(), key=lambda term: (len(term[0]), term[0]))
    quotient: Dim = 0
    while top != 0:
        atoms, coefficient = max(_terms(top).items(), key=lambda term: (len(term[0]), term[0]))
        if coefficient % factor or Counter(divisor) - Counter(atoms):
            return None
        step = _from_terms({tuple(sorted((Counter(atoms) - Counter(divisor)).elements())): coefficient // factor})
        quotient, top = quotient + step, top - step * bottom
    return quotient


def _order(dim: Dim) -> list[tuple[tuple[Atom, ...], int]]:
    return sorted(_terms(dim).items())


def minimum(a: Dim, b: Dim) -> Dim:
    low, high = bounds(a - b)
    if low >= 0 or high <= 0:
        return b if low >= 0 else a
    a, b = sorted((a, b), key=_order)
    return _call("min", a, b, *map(min, bounds(a), bounds(b)))


def maximum(a: Dim, b: Dim) -> Dim:
    low, high = bounds(a - b)
    if low >= 0 or high <= 0:
        return a if low >= 0 else b
    a, b = sorted((a, b), key=_order)
    return _call("max", a, b, *map(max, bounds(a), bounds(b)))


def clamp(dim: Dim, low: Dim, high: Dim) -> Dim:
    return minimum(maximum(dim, low), high)


def if_negative(test: Dim, negative: Dim, otherwise: Dim) -> Dim:
    """`negative if test < 0 else otherwise`."""
    return otherwise + clamp(-test, 0, 1) * (negative - otherwise)


def if_zero(test: Dim, zero: Dim, otherwise: Dim) -> Dim:
    """`zero if test == 0 else otherwise`."""
    return zero + clamp(test * test, 0, 1) * (otherwise - zero)


def ceil_div(top: Dim, bottom: Dim) -> Dim:
    """The quotient rounded up, for a positive `bottom`."""
    return _quotient(top + bottom - 1, bottom)


def round_up(dim: Dim, multiple: int) -> Dim:
    return ceil_div(dim, multiple) * multiple


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def bounds(dim: Dim) -> tuple[int, int]:
    """The least and the greatest value that `dim` might take."""
    if not isinstance(dim, Formula):
        return dim, dim
    low = high = 0
    for atoms, coefficient in dim.terms.items():
        ends = [coefficient]
        for atom in atoms:
            ends = [end * limit for end in (min(ends), max(ends)) for limit in (atom.low, atom.high)]
        low, high = low + min(ends), high + max(ends)
    return low, high


def fits_int64(value: int) -> bool:
    return -(2**63) <= value < 2**63


def is_unwieldy(shape: Iterable[Dim]) -> bool:
    """Whether the product of these sizes would be too long to work with. A few layers can square one many times."""
    formulas = [dim.terms for dim in shape if isinstance(dim, Formula)]
    degree = sum(max(map(len, terms)) for terms in formulas)
    return degree > _HIGHEST_DEGREE or math.prod(map(len, formulas)) > _MOST_TERMS


def symbols_of(dim: Dim) -> frozenset[Symbol]:
    return frozenset().union(*(atom.symbols for atoms in _terms(dim) for atom in atoms))


def _sole_atom(dim: Dim) -> Atom | None:
    match list(_terms(dim).items()):
        case [((atom,), 1)]:
            return atom
    return None


def as_symbol(dim: Dim) -> Symbol | None:
    atom = _sole_atom(dim)
    return atom if isinstance(atom, Symbol) else None


def simplest(dims: Iterable[Dim]) -> Dim:
    """The plainest spelling among sizes that are known to be equal."""
    distinct = list(dict.fromkeys(dims))
    if len(distinct) == 1:
        return distinct[0]
    return min(distinct, key=lambda dim: (isinstance(dim, Formula), as_symbol(dim) is None, len(_terms(dim))))


def _calls_in(dim: Dim, known: Container[object]) -> Iterator[_Call]:
    """Those not yet `known`, each after its operands. A deep model's sizes nest further than Python can recurse."""
    pending = [atom for atoms in _terms(dim) for atom in atoms]
    while pending:
        atom = pending.pop()
        if isinstance(atom, _Call) and atom not in known:
            missing = [each for each in atom.operands if each not in known]
            if missing:
                pending += [atom, *missing]
            else:
                yield atom


def substitute(dim: Dim, replacements: Mapping[Symbol, Dim]) -> Dim:
    values: dict[Atom, Dim] = {each: replacements.get(each, each.dim) for each in symbols_of(dim)}
    if replacements.keys().isdisjoint(values):
        return dim

    def replaced(part: Dim) -> Dim:
        return sum((product(map(values.__getitem__, atoms)) * c for atoms, c in _terms(part).items()), start=0)

    for call in _calls_in(dim, values):
        function = {"div": _quotient, "min": minimum, "max": maximum}[call.function]
        values[call] = function(replaced(call.left), replaced(call.right))
    return replaced(dim)


class Sizes:
    """The values of the symbols in one run. Call it to evaluate a `Dim`. It never changes, so it can key a cache."""

    def __init__(self, values: Mapping[Symbol, int]) -> None:
        self.values = values
        self._known: dict[Atom | Formula, int] = dict(values.items())

    def __call__(self, dim: Dim) -> int:
        if not isinstance(dim, Formula):
            return dim
        value = self._known.get(dim)
        if value is None:
            for call in _calls_in(dim, self._known):
                self._known[call] = _ON_NUMBERS[call.function](self._sum(call.left), self._sum(call.right))
            value = self._known[dim] = self._sum(dim)
        return value

    def of(self, shape: Iterable[Dim]) -> tuple[int, ...]:
        return tuple(map(self, shape))

    def as_int64(self, dim: Dim) -> int:
        """For a tensor or a kernel. Formulas are exact, so one can outgrow both."""
        value = self(dim)
        if not fits_int64(value):
            raise InputError(f"for these inputs a size comes to {value}, which does not fit in 64 bits")
        return value

    def _sum(self, dim: Dim) -> int:
        if not isinstance(dim, Formula):
            return dim
        return sum([c * math.prod(map(self._known.__getitem__, atoms)) for atoms, c in dim.terms.items()])


_ON_NUMBERS: dict[str, Callable[[int, int], int]] = {"div": lambda a, b: a // b if b else 0, "min": min, "max": max}
