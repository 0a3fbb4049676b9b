"""The handle by which a program refers to a tensor, and the value behind it."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any, Protocol

from ulna.ir.dims import Shape
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import FLOAT32, DType
from ulna.ir.types import Quantization
from ulna.layers.quantized.conversion import dequantize


@dataclass(frozen=True)
class Value:
    stored: Node
    """Integers, if the tensor is quantized."""
    quantization: Quantization | None = None

    @property
    def real_dtype(self) -> DType:
        return self.stored.dtype if self.quantization is None else FLOAT32

    def real(self) -> Node:
        """The numbers that the tensor stands for."""
        return self.stored if self.quantization is None else dequantize(self.stored, self.quantization)


class _Owner(Protocol):
    """What a tensor asks of its network."""

    def _value_of(self, tensor: Tensor) -> Value: ...

    def _labelled(self, shape: Shape) -> tuple[int | str | None, ...]: ...


@dataclass(frozen=True, repr=False)
class Tensor:
    """An input of a `Network`, or a result of one of its layers. Only a network makes one."""

    __module__ = "ulna"

    _network: _Owner
    name: str
    """Unique in its network. `load` takes it among `outputs`."""

    @property
    def shape(self) -> tuple[int | str | None, ...]:
        """The tensor's sizes. A dynamic size is the name of the input's axis that it equals, or else None."""
        return self._network._labelled(self._network._value_of(self).stored.shape)

    @property
    def dtype(self) -> DType:
        """The type of the elements: an integer type, if the tensor is quantized."""
        return self._network._value_of(self).stored.dtype

    @property
    def quantization(self) -> Quantization | None:
        return self._network._value_of(self).quantization

    def __repr__(self) -> str:
        quantization = "" if self.quantization is None else f", {self.quantization}"
        return f"Tensor({self.name!r}, {self.shape}, {self.dtype}{quantization})"

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.methodcaller("tensor", self.name), (self._network,)
