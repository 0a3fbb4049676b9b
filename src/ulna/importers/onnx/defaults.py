"""Inputs that have a default: the initializers that a file also lists among its inputs."""

from __future__ import annotations

import contextlib

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.onnx.messages import ModelProto, TensorProto, ValueInfoProto
from ulna.importers.onnx.tensors import declared_shape, dtype_of
from ulna.ir.graph import Declaration

FIRST_IR_WITH_DEFAULTS = 4
"""Before it, every weight had to be listed among the inputs. Since then, one that is listed is an input's default."""


def optional_inputs(model: ModelProto) -> list[Declaration]:
    """Return the inputs that have a default. Those of a type that no run can take stay constants."""
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    found = {}
    for value in model.graph.input if model.ir_version >= FIRST_IR_WITH_DEFAULTS else ():
        if (tensor := stored.get(value.name)) is not None:
            with contextlib.suppress(ModelError, UnsupportedError):
                found[value.name] = Declaration(value.name, _shape(value, tensor), dtype_of(tensor.data_type))
    return list(found.values())


def lists_its_weights(model: ModelProto) -> bool:
    """Whether a matrix or a filter is among the inputs. Some exporters list every weight, though none is fed."""
    listed = {value.name for value in model.graph.input}
    return any(sum(size > 1 for size in each.dims) > 1 for each in model.graph.initializer if each.name in listed)


def _shape(value: ValueInfoProto, default: TensorProto) -> tuple[int | str | None, ...]:
    """Return an optional input's shape as declared, but dynamic wherever the default itself says otherwise."""
    declared = declared_shape(value.type)
    if len(declared) != len(default.dims):
        return (None,) * len(default.dims)
    return tuple(
        None if isinstance(dim, int) and dim != size else dim for dim, size in zip(declared, default.dims, strict=True)
    )
