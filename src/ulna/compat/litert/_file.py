"""What an interpreter reads from a TFLite file for itself."""

from __future__ import annotations

import os
from pathlib import Path

from ulna.compat.litert._errors import ArgumentError, FileError
from ulna.errors import Error, ModelError
from ulna.importers.formats import TFLITE
from ulna.importers.tflite import schema
from ulna.importers.tflite.option_reading import options_of
from ulna.importers.tflite.signatures import inner_names, port_names
from ulna.importers.tflite.subgraphs import Subgraphs, VarHandleOptions
from ulna.importers.tflite.tensors import Tensors
from ulna.importers.tflite.variables import Variables


def read_outlines(path: str | os.PathLike[str] | None, content: bytes | None) -> list[SubgraphInfo]:
    """Read the outline of each subgraph.

    A path is read at once, since a program may delete the file before it allocates.
    """
    if bool(path) == bool(content):
        raise ArgumentError("an Interpreter needs either model_path or model_content, and takes only one of them")
    try:
        content = Path(path).read_bytes() if path else content
        if not isinstance(content, bytes):
            content = bytes(memoryview(content or b""))
        document = TFLITE.parse(content)
        if document is None:
            raise ModelError("it is not a TFLite model")
        model = document.model
        if not model.subgraphs:
            raise ModelError("it has no subgraph")
        return [SubgraphInfo(model, number) for number in range(len(model.subgraphs))]
    except (OSError, Error) as error:
        raise FileError(f"cannot read {path or 'model_content'}: {getattr(error, 'strerror', error)}") from None


class SubgraphInfo(Subgraphs):
    """What is known of a subgraph before it is compiled: its ports as Ulna has them, and what outlives its runs."""

    def __init__(self, model: schema.Model, number: int) -> None:
        super().__init__(model, number)
        self.number, self.graph = number, self[number]
        named = [each for each in model.signature_defs if each.subgraph_index == number]
        signature = named[0] if named else schema.SignatureDef()
        self.signature_key = signature.signature_key if named else None

        tensors = Tensors(self, number, Variables(self, number, ()))
        self.inputs = list(port_names(tensors, self.graph.inputs, signature.inputs))
        self.declared_shapes = tuple(map(tensors.dynamic_shape, self.inputs))
        outputs = port_names(tensors, self.graph.outputs, signature.outputs)
        self.outputs = [index for index, names in outputs.items() for _ in names]
        """A signature may give one tensor several times."""
        self.inner = {name: index for index, name in inner_names(tensors, self.graph).items()}

        self.has_variable_tensors = bool(self.variable_tensors(number))
        self.used_resources = {
            options_of(operator, VarHandleOptions).resource
            for each in self._reached[number]
            for name, operator in self.operators(each)
            if name == "VAR_HANDLE"
        }
        self.assigned_resources = {each for each in self.used_resources if self.may_change(number, each)}
