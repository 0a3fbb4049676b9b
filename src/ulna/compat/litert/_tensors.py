"""The shapes and values of a subgraph's tensors, which go by their index in the file."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ulna.compat.litert._compiler import Shape
from ulna.compat.litert._details import dtype_of, stored_array
from ulna.compat.litert._errors import ArgumentError, RefusalError, RunError
from ulna.compat.litert._file import SubgraphInfo
from ulna.errors import Error
from ulna.importers.model_file import ModelFile
from ulna.importers.request import Request
from ulna.ir.scalar.dtypes import Array


class TensorStore:
    def __init__(self, outline: SubgraphInfo) -> None:
        self._outline, self._model, self._graph = outline, outline.model, outline.graph
        self.values: dict[int, Array] = {}
        """The inputs that are allocated, and what the last run gave."""
        self.is_allocated = False
        self._resized: dict[int, Shape] = {}
        self._known: dict[int, Shape] = {}
        """The outputs' shapes that the compiled model fixes."""
        self._allocated_for: tuple[Shape, ...] | None = None
        self._inferred: dict[int, Shape] | None = None

    def checked(self, index: int) -> int:
        index, count = operator.index(index), len(self._graph.tensors)
        if not 0 <= index < count:
            raise ArgumentError(f"there is no tensor {index}; the indices run from 0 to {count - 1}")
        return index

    def _label(self, index: int) -> str:
        return f"tensor {index} ({self._graph.tensors[index].name!r})"

    # Shapes

    def shape(self, index: int) -> Shape:
        if index in self._resized:
            return self._resized[index]
        if index in self.values:
            return tuple(self.values[index].shape)
        if index in self._known:
            return self._known[index]
        declared = self._graph.tensors[index].shape
        if self._allocated_for is None or index in self._outline.inputs or index not in self._graph.computed:
            return declared
        if self._inferred is None:
            self._inferred = self._infer(self._allocated_for)
        return self._inferred.get(index, declared)

    def _infer(self, shapes: tuple[Shape, ...]) -> dict[int, Shape]:
        """Reads the model for these exact shapes, and compiles nothing. Sizes that depend on data stay unknown."""
        outline = self._outline
        try:
            graph = ModelFile(self._model.content).read(Request(outline.signature_key, shapes, watches=True))
        except Error:
            return {}  # a file's placeholder sizes need not be ones that run, and a run would say why
        count = len(outline.outputs)
        ports = {outline.inner[port.name]: port for port in graph.outputs[count : count + graph.watched]}
        ports.update(zip(outline.outputs, graph.outputs, strict=False))
        found = {index: _fixed(port.type.shape) for index, port in ports.items()}
        return {index: shape for index, shape in found.items() if shape is not None}

    def input_shapes(self) -> tuple[Shape, ...]:
        return tuple(map(self.shape, self._outline.inputs))

    def resize(self, index: int, shape: Shape, strict: bool) -> None:
        """Give a tensor another shape.

        Programs resize outputs too, which lasts until the allocation works their shapes out.
        """
        if not 0 <= index < len(self._graph.tensors):
            raise RunError(f"there is no tensor {index} to resize; the inputs are {self._outline.inputs}")
        if index not in self._graph.computed:
            raise RefusalError(f"{self._label(index)} is a constant or a variable, and cannot be resized")
        if min(shape, default=0) < 0:
            raise RunError(f"{self._label(index)} cannot have shape {list(shape)}")
        if strict:
            marks = self._graph.tensors[index].shape_signature or self.shape(index)
            if len(marks) != len(shape) or any(mark not in (-1, size) for mark, size in zip(marks, shape, strict=True)):
                raise RunError(
                    f"{self._label(index)} is {list(marks)}, and a strict resize changes only sizes of -1; "
                    f"pass strict=False for {list(shape)}"
                )
        if not (self.is_allocated and shape == self.shape(index)):
            self._resized[index], self.is_allocated = shape, False
            self.values.pop(index, None)

    def allocate(self, output_shapes: Sequence[Sequence[object]]) -> None:
        """Give the tensors memory for their shapes. An input that kept its shape keeps its value."""
        shapes, tensors = self.input_shapes(), self._graph.tensors
        try:
            self.values = {
                index: self.values[index] if index in self.values else np.zeros(shape, dtype_of(tensors[index]))
                for index, shape in zip(self._outline.inputs, shapes, strict=True)
            }
        except (MemoryError, ValueError):
            raise RunError(f"inputs of shapes {[list(shape) for shape in shapes]} do not fit in memory") from None
        known = zip(self._outline.outputs, map(_fixed, output_shapes), strict=True)
        self._known = {index: shape for index, shape in known if shape is not None}
        if shapes != self._allocated_for:
            self._allocated_for, self._inferred = shapes, None
        self._resized, self.is_allocated = {}, True

    # Values

    def read(self, index: int) -> Array:
        """The tensor itself, not a copy."""
        index = self.checked(index)
        if index in self.values:
            return self.values[index]
        tensor = self._graph.tensors[index]
        if index not in self._graph.computed:
            array = None if tensor.is_variable else stored_array(self._model, tensor)
            if array is None:
                raise ArgumentError(f"{self._label(index)} is a variable, or is packed or sparse; Ulna cannot give it")
            return array
        if not self.is_allocated:
            raise ArgumentError(f"{self._label(index)} has no memory yet; call allocate_tensors() first")
        if index not in self._outline.outputs:
            raise ArgumentError(
                f"{self._label(index)} is not kept; an inner tensor needs experimental_preserve_all_tensors=True "
                "and a call of invoke()"
            )
        return self.values.setdefault(index, np.zeros(self.shape(index), dtype_of(tensor)))

    def write(self, index: int, value: Any) -> None:
        index = self.checked(index)
        target, array = self.read(index), np.asarray(value)
        if array.dtype != target.dtype:
            raise ArgumentError(f"{self._label(index)} is {target.dtype}, but the value is {array.dtype}")
        if array.shape != target.shape:
            raise ArgumentError(
                f"{self._label(index)} has shape {list(target.shape)}, but the value has {list(array.shape)}; "
                "resize_tensor_input() changes an input's shape"
            )
        if index not in self.values:
            raise ArgumentError(f"{self._label(index)} is a constant, which Ulna compiles in and cannot change")
        target[...] = array


def _fixed(shape: Sequence[object]) -> Shape | None:
    """Return the shape as numbers, or None if any size is dynamic."""
    sizes = tuple(size for size in shape if isinstance(size, int))
    return sizes if len(sizes) == len(shape) else None
