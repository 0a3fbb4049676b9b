"""Tensors that come from attributes and sizes rather than from data."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ulna.errors import UnsupportedError
from ulna.importers.onnx.layer import Layer
from ulna.ir.graph import Node
from ulna.layers import builder
from ulna.layers.movement import broadcast_to, reshape
from ulna.scalar.dtypes import FLOAT32, INT64, DType


def constant(layer: Layer) -> Node:
    plain: dict[str, tuple[Callable[[str], object], DType]] = {
        "value_float": (layer.real, FLOAT32),
        "value_floats": (layer.reals, FLOAT32),
        "value_int": (layer.integer, INT64),
        "value_ints": (layer.integers, INT64),
    }
    for name, (read, dtype) in plain.items():
        if layer.has(name):
            return builder.constant(read(name), dtype)
    if any(map(layer.has, ("sparse_value", "value_string", "value_strings"))):
        raise UnsupportedError("strings and sparse tensors are not supported")
    return builder.constant(layer.tensor("value"))


def constant_of_shape(layer: Layer) -> Node:
    value = builder.constant(layer.tensor("value", np.zeros((), FLOAT32)))
    return broadcast_to(reshape(value, ()), builder.sizes_in(layer.input()))


def shape(layer: Layer) -> Node:
    x = layer.input()
    return builder.size_tensor(x.shape[layer.integer("start", 0) : layer.integer("end", x.rank)])


def size(layer: Layer) -> Node:
    return builder.size_scalar(layer.input().size)
