"""Index arithmetic that is the same in every language that a backend prints."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Generic, Protocol, Self, TypeVar

from ulna.compiler.fusion.affine import Affine
from ulna.ir.dims import Dim


class _Integer(Protocol):
    """An integer of the generated code. Arithmetic on it prints code, or folds to a Python integer."""

    def __add__(self, other: Self | int, /) -> Self | int: ...
    def __radd__(self, other: int, /) -> Self | int: ...
    def __mul__(self, other: Self | int, /) -> Self | int: ...
    def __rmul__(self, other: int, /) -> Self | int: ...
    def __floordiv__(self, other: Self | int, /) -> Self | int: ...
    def __rfloordiv__(self, other: int, /) -> Self | int: ...
    def __mod__(self, other: Self | int, /) -> Self | int: ...
    def __rmod__(self, other: int, /) -> Self | int: ...


_Int = TypeVar("_Int", bound=_Integer)
_Int_co = TypeVar("_Int_co", bound=_Integer, covariant=True)


class _Point(Protocol[_Int_co]):
    @property
    def coordinates(self) -> Sequence[_Int_co | int]: ...
    @property
    def counters(self) -> Sequence[_Int_co | int]: ...


class Addressing(Generic[_Int]):
    def size(self, dim: Dim) -> _Int | int:
        """A dynamic size becomes an argument of the kernel."""
        raise NotImplementedError

    def dot(self, coordinates: Sequence[_Int | int], strides: Sequence[Dim], offset: Dim = 0) -> _Int | int:
        total = self.size(offset)
        for coordinate, stride in zip(coordinates, strides, strict=True):
            if coordinate != 0:
                total = total + coordinate * self.size(stride)
        return total

    def at(self, affine: Affine, point: _Point[_Int]) -> _Int | int:
        """Evaluate an affine function in a point's first lane."""
        outer = self.dot(point.coordinates, affine.strides, affine.offset)
        return outer + self.dot(point.counters, affine.inner) if affine.inner else outer

    def unravel(self, flat: _Int | int, shape: Sequence[Dim]) -> list[_Int | int]:
        """The coordinates of the element at this row-major position."""
        coordinates: list[_Int | int] = []
        for axis in reversed(range(len(shape))):
            if all(size == 1 for size in shape[:axis]):
                return [*[0] * axis, 0 if shape[axis] == 1 else flat, *coordinates]
            coordinates.insert(0, flat % self.size(shape[axis]))
            flat = flat // self.size(shape[axis])
        return coordinates
