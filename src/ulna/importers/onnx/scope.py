"""The names that the nodes of one ONNX graph can refer to."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from onnx import GraphProto

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.onnx.tensors import array_of
from ulna.ir.graph import Node
from ulna.layers.builder import MissingTensorError, constant


class Scope:
    """An initializer is decoded when it is first read, so an unused one costs nothing and refuses nothing."""

    def __init__(self, graph: GraphProto, opsets: Mapping[str, int], folder: Path | None) -> None:
        self.opsets, self.folder = opsets, folder
        self._tensors: dict[str, Node] = {}
        self._initializers = {tensor.name: tensor for tensor in graph.initializer}
        self._sparse = {tensor.values.name for tensor in graph.sparse_initializer}

    def is_initializer(self, name: str) -> bool:
        return name in self._initializers or name in self._sparse

    def define(self, name: str, node: Node) -> None:
        if name in self._tensors or self.is_initializer(name):
            raise ModelError(f"tensor {name!r} is defined twice")
        self._tensors[name] = node

    def __getitem__(self, name: str) -> Node:
        if name not in self._tensors:
            if name in self._sparse:
                raise UnsupportedError("sparse tensors are not supported")
            if name not in self._initializers:
                raise MissingTensorError(f"tensor {name!r} is read before anything writes it")
            self._tensors[name] = constant(array_of(self._initializers[name], self.folder))
        return self._tensors[name]


def domain_of(name: str) -> str:
    """The standard domain has two spellings."""
    return "" if name == "ai.onnx" else name
