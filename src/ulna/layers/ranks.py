"""Models that leave the rank of an input open. Every node has a rank, so their graphs must wait for a feed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ulna.errors import UnsupportedError
from ulna.scalar.dtypes import DType


class Declaration(NamedTuple):
    """What a file says of an input or an output. None stands for whatever it leaves out."""

    name: str
    shape: tuple[int | str | None, ...] | None
    dtype: DType | None


class UnknownRankError(UnsupportedError):
    """The model can be imported once it is given a shape for each input, in which sizes may still be dynamic."""

    def __init__(self, inputs: Sequence[Declaration], outputs: Sequence[Declaration]) -> None:
        names = ", ".join(repr(each.name) for each in inputs if each.shape is None)
        super().__init__(f"the model does not declare the rank of input {names}")
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
