"""Models that leave the rank of an input open. Every node has a rank, so their graphs must wait for a feed."""

from __future__ import annotations

from collections.abc import Sequence

from ulna.errors import UnsupportedError
from ulna.ir.graph import Declaration


class UnknownRankError(UnsupportedError):
    """An input's rank is not declared. The model can be imported once each input has a shape, even a dynamic one."""

    def __init__(
        self, inputs: Sequence[Declaration], outputs: Sequence[Declaration], optional: Sequence[Declaration]
    ) -> None:
        names = ", ".join(repr(each.name) for each in inputs if each.shape is None)
        super().__init__(f"the model does not declare the rank of input {names}")
        self.inputs, self.outputs, self.optional = tuple(inputs), tuple(outputs), tuple(optional)
