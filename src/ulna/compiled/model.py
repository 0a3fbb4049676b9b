"""All that is left of a model once it is compiled. It is plain data, which the compiler gives and the runtime reads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ulna.backend import Placement
from ulna.compiled.plan import Plan
from ulna.importers.request import Shapes
from ulna.ir.graph import Declaration, Guesses, Port
from ulna.ir.scalar.dtypes import Array, DType
from ulna.ir.types import Quantization


@dataclass(frozen=True)
class TensorInfo:
    """An input or output of a model. A dynamic size is the name that the file gives it, or None."""

    name: str
    shape: tuple[int | str | None, ...]
    dtype: DType
    quantization: Quantization | None = None
    has_rank: bool = True
    """False if the file gives no shape at all. Then `shape` is empty, and says nothing."""
    aliases: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """Other names that it answers to, such as that of the tensor behind a TFLite signature's input."""


def info_of(port: Port | Declaration) -> TensorInfo:
    if isinstance(port, Declaration):
        dtype = np.dtype(object) if port.dtype is None else port.dtype  # only an output may lack a type
        return TensorInfo(port.name, port.shape or (), dtype, has_rank=port.shape is not None)
    labels = port.labels if len(port.labels) == port.type.rank else (None,) * port.type.rank
    shape = tuple(dim if isinstance(dim, int) else label for dim, label in zip(port.type.shape, labels, strict=True))
    return TensorInfo(port.name, shape, port.type.dtype, port.type.quantization, aliases=port.aliases)


class Variant(NamedTuple):
    """What one compilation of a model assumes, beyond what its file declares."""

    shapes: Shapes | None = None
    overridden: tuple[str, ...] = ()
    """The inputs with a default that runs feed."""
    guesses: Guesses = ()


@dataclass(frozen=True)
class Interface:
    """What a compiled model takes and gives, and what it says of itself.

    Its plan takes `inputs`, the `defaults` and the state, and gives `outputs`, the `watched` and the state.
    """

    inputs: tuple[TensorInfo, ...]
    optional: tuple[TensorInfo, ...]
    """The inputs that have a default, whether or not this compilation takes it for a constant."""
    outputs: tuple[TensorInfo, ...]
    defaults: Mapping[str, Array]
    initial_state: tuple[Array, ...]
    watched: tuple[tuple[Placement, str], ...]
    """The layer and the name of each tensor that goes to the debug callback."""
    guesses: Guesses
    """Those that it was imported with. A run may find them wrong."""
    placement: tuple[Placement, ...]
    slow_products: tuple[str, ...]
    """The convolutions and matrix products that fell to CpuRef, each with the reason."""
    dot: str


@dataclass(frozen=True)
class CompiledModel:
    interface: Interface
    plan: Plan
