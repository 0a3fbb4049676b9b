"""What other packages build on: a backend of their own, or a custom operator. `docs/plugins.md` is the manual.

The records here are plain data, made for the plug-in. None of them leads to Ulna's graph, which is free to change.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Protocol

import numpy as np

from ulna.errors import Error
from ulna.ir.scalar.dtypes import Array, DType

__all__ = ["API_VERSION", "Backend", "Layer", "Operator", "Partition", "Tensor"]

API_VERSION = (1, 0)
"""Major and minor. A backend is used if it was written for this major version, and for no later minor one."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """What is known of a tensor before a run. It equals only itself, so it can be the key to its elements."""

    dtype: DType
    shape: tuple[int | None, ...]
    """A size that only a run can tell is None."""
    array: Array | None = field(default=None, repr=False)
    """The elements of a constant, read-only and with any strides."""

    def __post_init__(self) -> None:
        try:
            sizes: list[Any] = list(self.shape)
            object.__setattr__(self, "dtype", np.dtype(self.dtype))
        except TypeError:
            raise Error(f"a Tensor takes a NumPy type and a shape, not {self.dtype!r} and {self.shape!r}") from None
        if not all(size is None or (isinstance(size, int | np.integer) and size >= 0) for size in sizes):
            raise Error(f"a shape holds whole numbers that are not negative, or None, but this is {sizes}")
        object.__setattr__(self, "shape", tuple(None if size is None else int(size) for size in sizes))


@dataclass(frozen=True, eq=False)
class Layer:
    """One operation of the optimized graph. A layer of the file may become several, and several may become one."""

    op: str
    inputs: tuple[Tensor, ...]
    output: Tensor
    attributes: Mapping[str, Any]
    sources: tuple[str, ...]
    """The names of the file's layers that it comes from, as `Model.placement` has them."""


@dataclass(frozen=True, eq=False)
class Partition:
    """Layers that a backend accepted, each after those that it reads. Every size is known.

    `inputs` are the tensors that a run supplies, and do not include the constants.
    """

    inputs: tuple[Tensor, ...]
    layers: tuple[Layer, ...]
    outputs: tuple[Tensor, ...]


class Backend(Protocol):
    """The class that an entry point of the group `ulna.backends` names. Each `load` calls it, with no arguments.

    If its device is missing it raises `ulna.DeviceError` then, and the other backends in the list take over.
    """

    api_version: ClassVar[tuple[int, int]]
    """The `API_VERSION` that it was written for, spelled out."""

    def validate(self, layer: Layer) -> str | None:
        """Why it cannot compute this layer, or None if it can. It must refuse an `op` that it does not know."""
        ...

    def compile(self, partition: Partition) -> Callable[..., Array | Sequence[Array]]:
        """A workload: a function from the partition's inputs, as read-only arrays, to its outputs.

        Several threads may call the workload at once. With dynamic sizes, `compile` is called by the first run that
        has each choice of them. At load, raising `ulna.UnsupportedError` hands the layers to the next backend.
        """
        ...


@dataclass(frozen=True)
class Operator:
    """A custom operator with a rule for the types and shapes of its results. One that needs no rule is just a function.

    Args:
        function: Called as `function(*inputs, **attributes)`, with read-only arrays. It gives an array for each output.
        results: Called at load in the same way, with a `Tensor` for each input. It gives a `Tensor` for each output.
    """

    function: Callable[..., Any]
    _: KW_ONLY
    results: Callable[..., Tensor | Sequence[Tensor]] | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise Error(f"an operator must be a function or a ulna.plugin.Operator, not {self.function!r}")
        if self.results is not None and not callable(self.results):
            raise Error(f"results must be a function that gives a Tensor for each output, not {self.results!r}")
