"""Which subgraph runs, and what its inputs and outputs are called."""

from __future__ import annotations

from collections.abc import Sequence

from ulna.errors import Error
from ulna.importers.tflite import schema
from ulna.importers.tflite.tensors import Tensors


def choose_signature(model: schema.Model, key: str | None) -> schema.SignatureDef:
    """Find the signature that a key names.

    A model with no signatures gets an empty one, which means the first subgraph under its tensors' names.
    """
    signatures = model.signature_defs
    if key is None and len(signatures) <= 1:
        return signatures[0] if signatures else schema.SignatureDef()
    for signature in signatures:
        if signature.signature_key == key:
            return signature
    keys = ", ".join(repr(signature.signature_key) for signature in signatures)
    if key is None:
        raise Error(f"the model has several signatures; pick one of {keys} as the signature")
    raise Error(f"the model has no signature {key!r}; it has {keys or 'none'}")


def port_names(tensors: Tensors, indices: Sequence[int], entries: Sequence[schema.TensorMap]) -> dict[int, list[str]]:
    """The names of each tensor among a subgraph's inputs or outputs, in the subgraph's order.

    A signature may give one tensor several names. A tensor that it omits keeps its own, made unique.
    """
    names: dict[int, list[str]] = {index: [] for index in indices}
    for entry in entries:
        names.setdefault(entry.tensor_index, []).append(entry.name)
    taken = {entry.name for entry in entries}
    for index, given in names.items():
        if not given:
            name = tensors.name(index)
            while name in taken:
                name += f":{index}"
            taken.add(name)
            given.append(name)
    return names


def inner_names(tensors: Tensors, subgraph: schema.SubGraph) -> dict[int, str]:
    """A unique name for each tensor that an operator writes, in their order."""
    written = [index for operator in subgraph.operators for index in operator.outputs]
    return {index: name for index, (name,) in port_names(tensors, written, ()).items()}
