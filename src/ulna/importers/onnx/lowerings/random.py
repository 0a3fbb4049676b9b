"""Random numbers. A seed fixes them in Ulna, but not across engines."""

from __future__ import annotations

from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from ulna.errors import ModelError
from ulna.importers.onnx.layer import Layer, Lowering
from ulna.ir.dims import Shape
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import FLOAT32, INT32
from ulna.layers.tensor import random
from ulna.layers.tensor.elementwise import apply, call, cast, reals

_Kind: TypeAlias = Literal["normal", "uniform"]


def draw(kind: _Kind, layer: Layer, *, is_like: bool) -> Node:
    like = layer.input() if is_like else None
    shape = like.shape if like else layer.integers("shape")
    if any(isinstance(size, int) and size < 0 for size in shape):
        raise ModelError(f"{list(shape)} is no shape")
    if kind == "normal":
        start, spread = layer.real("mean", 0.0), layer.real("scale", 1.0)
    else:
        start, spread = layer.real("low", 0.0), layer.real("high", 1.0) - layer.real("low", 0.0)
    numbers = apply(lambda x: x * spread + start, _standard(kind, layer, shape))
    return cast(numbers, layer.dtype("dtype", like.dtype if like else FLOAT32))


def bernoulli(layer: Layer) -> Node:
    """Lower Bernoulli.

    The standard's function body has the comparison the wrong way round, and gives 0 for a chance of 1.
    """
    chances = reals(layer.input())
    is_drawn = call("lt", cast(_standard("uniform", layer, chances.shape), chances.dtype), chances)
    return cast(is_drawn, layer.dtype("dtype", layer.input().dtype))


def multinomial(layer: Layer) -> Node:
    logits, count = reals(layer.input()), layer.integer("sample_size", 1)
    if logits.rank != 2 or count < 0:
        raise ModelError(f"{count} samples cannot be drawn from {logits.type}, which must be [batch, classes]")
    return random.classes(logits, count, _seed(layer), layer.dtype("dtype", INT32))


def _standard(kind: _Kind, layer: Layer, shape: Shape) -> Node:
    return (random.normal if kind == "normal" else random.uniform)(shape, _seed(layer))


def _seed(layer: Layer) -> int | None:
    return int(FLOAT32.type(layer.real("seed")).view(np.uint32)) if layer.has("seed") else None


LOWERINGS: dict[str, Lowering] = {
    "Bernoulli": bernoulli,
    "Multinomial": multinomial,
    "RandomNormal": partial(draw, "normal", is_like=False),
    "RandomNormalLike": partial(draw, "normal", is_like=True),
    "RandomUniform": partial(draw, "uniform", is_like=False),
    "RandomUniformLike": partial(draw, "uniform", is_like=True),
}
