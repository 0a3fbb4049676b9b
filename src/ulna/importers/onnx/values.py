"""What a name in an ONNX graph can stand for. Only tensors reach Ulna's graph: the rest is resolved on import."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from ulna.errors import UnsupportedError
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import DType


@dataclass(frozen=True)
class TensorList:
    """One of ONNX's sequences, whose length is known."""

    dtype: DType
    tensors: tuple[Node, ...] = ()


@dataclass(frozen=True)
class NarrowType:
    """An element type that no kernel has, such as int4 or a float8. Every value of it fits the `carrier`."""

    name: str
    bits: int
    carrier: DType


@dataclass(frozen=True)
class Narrow:
    """A tensor of a narrow type. Few operators may read one, since arithmetic on the carrier overflows differently."""

    type: NarrowType
    carried: Node


Value: TypeAlias = Node | TensorList | Narrow


def as_tensor(value: Value) -> Node:
    if isinstance(value, TensorList):
        raise UnsupportedError("a sequence is not supported here, only a tensor")
    if isinstance(value, Narrow):
        raise UnsupportedError(f"tensors of type {value.type.name} are supported only on their way to be dequantized")
    return value
