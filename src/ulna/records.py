"""Frozen dataclasses that are quick to define.

`dataclass` compiles six methods for each class, which for the hundred that a load imports took longer than the rest of
their modules. Here `__init__` is compiled on first use, and comparing, hashing and printing need no compiling.
Public classes stay with `dataclass`, so that `help` shows their parameters.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform, overload

_Record = TypeVar("_Record")

_FROM_FACTORY = object()


@overload
def record(cls: type[_Record], /) -> type[_Record]: ...
@overload
def record(*, eq: bool) -> Callable[[type[_Record]], type[_Record]]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def record(cls: type | None = None, /, *, eq: bool = True) -> Any:
    """Do as `dataclass(frozen=True, eq=eq)` does. The class may have no `__post_init__`, nor a field that needs one."""
    return (lambda cls: _made(cls, eq)) if cls is None else _made(cls, eq)


def _made(cls: Any, eq: bool) -> Any:
    cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` would work out a signature to put there
    fields = dataclasses.fields(dataclasses.dataclass(frozen=True, init=False, repr=False, eq=False)(cls))
    assert all(field.init for field in fields) and not hasattr(cls, "__post_init__")

    def first_init(self: object, /, *arguments: object, **keywords: object) -> None:
        cls.__init__ = initializer = _initializer(cls)
        initializer(self, *arguments, **keywords)

    def text(self: object) -> str:
        shown = (f"{field.name}={getattr(self, field.name)!r}" for field in fields if field.repr)
        return f"{type(self).__qualname__}({', '.join(shown)})"

    values = _getter([field.name for field in fields if field.compare])

    def equals(self: object, other: object) -> Any:
        return values(self) == values(other) if type(other) is type(self) else NotImplemented

    methods: dict[str, object] = {"__init__": first_init, "__repr__": text}
    if eq:
        methods |= {"__eq__": equals, "__hash__": lambda self: hash(values(self))}
    for name, method in methods.items():
        if vars(cls).get(name) is None:
            setattr(cls, name, method)
    return cls


def _getter(names: list[str]) -> Callable[[object], tuple[object, ...]]:
    """Return a function that gives these attributes as a tuple, which `attrgetter` does only for several."""
    if len(names) > 1:
        return operator.attrgetter(*names)
    return (lambda each: (getattr(each, names[0]),)) if names else lambda _: ()


def _initializer(cls: Any) -> Any:
    scope: dict[str, Any] = {"_set": object.__setattr__, "_FROM_FACTORY": _FROM_FACTORY}
    positional, keywords, body = ["self"], list[str](), ["pass"]
    for field in dataclasses.fields(cls):
        name = parameter = value = field.name
        if field.default is not dataclasses.MISSING:
            scope[f"_{name}_default"], parameter = field.default, f"{name}=_{name}_default"
        elif field.default_factory is not dataclasses.MISSING:
            scope[f"_{name}_default"], parameter = field.default_factory, f"{name}=_FROM_FACTORY"
            value = f"_{name}_default() if {name} is _FROM_FACTORY else {name}"
        (keywords if field.kw_only else positional).append(parameter)
        body.append(f"_set(self, {name!r}, {value})")
    exec(f"def __init__({', '.join(positional + ['*'] * bool(keywords) + keywords)}): {'; '.join(body)}", scope)
    scope["__init__"].__qualname__ = f"{cls.__qualname__}.__init__"
    return scope["__init__"]
