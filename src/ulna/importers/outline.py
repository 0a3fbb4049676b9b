"""What a file says of itself. It is read without lowering a layer, so a model that cannot load has one too."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ulna.ir.types import Quantization


class PortOutline(NamedTuple):
    """The type is a name, since it may be one that Ulna lacks. None stands for whatever the file leaves out."""

    name: str
    dtype: str | None
    shape: tuple[int | str | None, ...] | None
    quantization: Quantization | None = None


class Outline(NamedTuple):
    """The ports and operators are those of one `signature`. The weights are the whole file's, as it stores them."""

    format: str
    signatures: Sequence[str]
    signature: str | None
    inputs: Sequence[PortOutline]
    outputs: Sequence[PortOutline]
    operators: Mapping[str, int]
    weight_bytes: int


def outline_of(content: bytes, signature: str | None) -> Outline | None:
    """None if this is no model. Of several signatures, the first is taken unless one is named."""
    if content[4:8] == b"TFL3":
        from ulna.importers.tflite.outline import tflite_outline

        return tflite_outline(content, signature)
    from ulna.importers.onnx import parse_onnx
    from ulna.importers.onnx.outline import onnx_outline

    model = parse_onnx(content)
    return None if model is None else onnx_outline(model)
