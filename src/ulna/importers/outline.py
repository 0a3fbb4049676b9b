"""What a file says of itself. It is read without lowering a layer, so a model that cannot load has one too."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ulna.ir.types import Quantization


class PortOutline(NamedTuple):
    """An input or output, as the file declares it.

    The type is a name, since it may be one that Ulna lacks. None stands for whatever the file leaves out.
    """

    name: str
    dtype: str | None
    shape: tuple[int | str | None, ...] | None
    quantization: Quantization | None = None


class Outline(NamedTuple):
    """What a file says of itself.

    The ports and operators are those of one `signature`. The weights are the whole file's, as it stores them.
    """

    format: str
    signatures: Sequence[str]
    signature: str | None
    inputs: Sequence[PortOutline]
    outputs: Sequence[PortOutline]
    operators: Mapping[str, int]
    weight_bytes: int
