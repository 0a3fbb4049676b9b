"""The ways in which kernels can be computed. Templates offer them, and the tuner may choose among them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias, TypeVar, cast

from ulna.backends.gpu_acc.codegen.source import Routine
from ulna.backends.gpu_acc.opencl.device import DeviceLimits
from ulna.compiler.fusion.kernels import Kernel

_Packed = TypeVar("_Packed")


@dataclass(frozen=True)
class BuildContext:
    """What the templates share while they write one partition."""

    limits: DeviceLimits
    _packed: dict[Hashable, object] = field(default_factory=dict)

    def packed(self, key: Hashable, pack: Callable[[], _Packed]) -> _Packed:
        """Return weights in a template's layout, packed once.

        The steps of an unrolled recurrent layer, say, share one copy.
        """
        if key not in self._packed:
            self._packed[key] = pack()
        return cast(_Packed, self._packed[key])


class Schedule(Protocol):
    """A template with its tile sizes. It is a frozen dataclass, whose `repr` is its name in the cache."""

    def routines(self, context: BuildContext, *kernels: Kernel) -> list[Routine]:
        """Write the launches that store the last kernel's target. Any other buffer that they write is a temporary."""
        ...


class Offers(Sequence[Schedule | None]):
    """Schedules of which all but the first are worked out only if they are asked for, as an untuned load does not."""

    def __init__(self, first: Schedule | None, others: Callable[[], Iterable[Schedule]]) -> None:
        self._first, self._others = first, others

    @functools.cached_property
    def _all(self) -> list[Schedule | None]:
        return list(dict.fromkeys([self._first, *self._others()]))

    def __getitem__(self, position: Any) -> Any:
        return self._first if position == 0 else self._all[position]

    def __len__(self) -> int:
        return len(self._all)


@dataclass(frozen=True)
class Choice:
    """Consecutive kernels, and the schedules that can compute them on this device, with the likeliest first.

    The schedule None stands for computing the `parts` one by one, each by a schedule of its own.
    """

    kernels: tuple[Kernel, ...]
    schedules: Sequence[Schedule | None]
    parts: Sequence[Choice] = ()


Chooser: TypeAlias = Callable[[Choice], Schedule | None]


def likeliest(choice: Choice) -> Schedule | None:
    return choice.schedules[0]


def written(context: BuildContext, choices: Iterable[Choice], choose: Chooser) -> Iterator[Routine]:
    for choice in choices:
        schedule = choose(choice)
        if schedule is None:
            yield from written(context, choice.parts, choose)
        else:
            yield from schedule.routines(context, *choice.kernels)
