"""A TFLite file's outline."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Sequence

from ulna.errors import Error
from ulna.importers import flatbuffer
from ulna.importers.outline import Outline, PortOutline
from ulna.importers.tflite import schema
from ulna.importers.tflite.signatures import choose_signature, port_names
from ulna.importers.tflite.subgraphs import Subgraphs
from ulna.importers.tflite.tensors import Tensors
from ulna.importers.tflite.variables import Variables


def tflite_outline(model: schema.Model, key: str | None) -> Outline:
    keys = [each.signature_key for each in model.signature_defs]
    key = keys[0] if key is None and keys else key
    signature = choose_signature(model, key)
    main = signature.subgraph_index
    subgraphs = Subgraphs(model, main)
    tensors = Tensors(subgraphs, main, Variables(subgraphs, main, []))

    def port(index: int, name: str) -> PortOutline:
        shape = quantization = None
        with contextlib.suppress(Error):  # the importer says why, if it matters
            shape = tensors.dynamic_shape(index) if tensors.has_rank(index) else None
            quantization = tensors.quantization(index)
        return PortOutline(name, flatbuffer.item(subgraphs[main].tensors, index, "tensor").type, shape, quantization)

    def ports(indices: Sequence[int], entries: Sequence[schema.TensorMap]) -> list[PortOutline]:
        return [port(index, names[0]) for index, names in port_names(tensors, indices, entries).items()]

    inputs, outputs = ports(subgraphs[main].inputs, signature.inputs), ports(subgraphs[main].outputs, signature.outputs)
    operators = Counter(op for number in subgraphs.numbers for op, _ in subgraphs.operators(number))
    used = {tensor.buffer for subgraph in model.subgraphs for tensor in subgraph.tensors}  # the rest are metadata
    weights = [buffer for number, buffer in enumerate(model.buffers) if number in used]
    weight_bytes = sum(buffer.size if buffer.offset > 1 else buffer.data.size for buffer in weights)
    return Outline("TFLite", keys, key, inputs, outputs, operators, weight_bytes)
