"""Random numbers. They come from NumPy's generator, so a seed fixes them in Ulna, but not across engines."""

from __future__ import annotations

from functools import partial
from typing import Literal

import numpy as np

from ulna.errors import ModelError
from ulna.importers.onnx.layer import Layer, Lowering
from ulna.ir import ops
from ulna.ir.graph import Node
from ulna.ir.types import TensorType
from ulna.layers.builder import emit, size_tensor
from ulna.layers.elementwise import apply, cast
from ulna.scalar.dtypes import FLOAT32, Array


def draw(kind: Literal["normal", "uniform"], layer: Layer, *, is_like: bool) -> Node:
    like = layer.input() if is_like else None
    shape = like.shape if like else layer.integers("shape")
    if any(isinstance(size, int) and size < 0 for size in shape):
        raise ModelError(f"{list(shape)} is no shape")
    seed = int(FLOAT32.type(layer.real("seed")).view(np.uint32)) if layer.has("seed") else None
    generator = np.random.default_rng(seed)

    def sample(sizes: Array) -> Array:
        return np.asarray(
            (generator.standard_normal if kind == "normal" else generator.random)(sizes.tolist(), np.float32)
        )

    if kind == "normal":
        start, spread = layer.real("mean", 0.0), layer.real("scale", 1.0)
    else:
        start, spread = layer.real("low", 0.0), layer.real("high", 1.0) - layer.real("low", 0.0)
    numbers = emit(ops.Host(sample, TensorType(FLOAT32, shape)), size_tensor(shape))
    return cast(apply(lambda x: x * spread + start, numbers), layer.dtype("dtype", like.dtype if like else FLOAT32))


LOWERINGS: dict[str, Lowering] = {
    "RandomNormal": partial(draw, "normal", is_like=False),
    "RandomNormalLike": partial(draw, "normal", is_like=True),
    "RandomUniform": partial(draw, "uniform", is_like=False),
    "RandomUniformLike": partial(draw, "uniform", is_like=True),
}
