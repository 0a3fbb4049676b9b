"""Parses an ONNX file so that each large weight is read once, straight into memory of its own.

Given the whole file, protobuf would copy every weight as it parsed, and again when asked for it. So the path from the
model to its initializers' bytes is followed here, and protobuf is given all the rest.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import BinaryIO, cast

from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from ulna.importers.onnx.messages import GraphProto, ModelProto, TensorProto
from ulna.importers.varints import varint
from ulna.native.aligned import aligned_zeros

_LARGE_BYTES = 1 << 15

_ALIGNED_BYTES = 4 << 20
"""From this size NumPy asks for huge pages, and CpuAcc can use a table where it lies."""

_BYTES_PER_FIELD = 256
"""A message whose fields are smaller on average has little to save, and would be slow to step through."""

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_LONGEST_HEADER = 20


def parse_onnx(file: BinaryIO) -> tuple[ModelProto, dict[str, bytes]] | None:
    """Return the model, and by name the `raw_data` that it lacks for its large initializers, or None if it is no model.

    The format has no magic number, and many short files parse as empty messages.
    """
    model, large = ModelProto(), dict[int, bytes]()
    try:
        for graph in _merge(model, file, range(file.seek(0, io.SEEK_END)), ModelProto.GRAPH_FIELD_NUMBER):
            for initializer in _merge(model.graph, file, graph, GraphProto.INITIALIZER_FIELD_NUMBER):
                tensor = model.graph.initializer.add()
                for data in _merge(tensor, file, initializer, TensorProto.RAW_DATA_FIELD_NUMBER):
                    tensor.ClearField("raw_data")  # of a field that is given twice, the last counts
                    large[len(model.graph.initializer) - 1] = _read_weights(file, data)
    except DecodeError:
        return None
    if model.ir_version <= 0 or not model.HasField("graph"):
        return None
    positions = {tensor.name: position for position, tensor in enumerate(model.graph.initializer)}
    return model, {name: large[position] for name, position in positions.items() if position in large}


def _merge(message: ModelProto | GraphProto | TensorProto, file: BinaryIO, span: range, number: int) -> Iterator[range]:
    """Parse a span of the file into a message, but leave out the large values of one field, and yield their spans."""
    done = at = span.start
    for _ in range(len(span) // _BYTES_PER_FIELD if len(span) >= _LARGE_BYTES else 0):
        header = _read(file, range(at, min(at + _LONGEST_HEADER, span.stop)))
        tag, after_tag = varint(header, 0)
        value, length = varint(header, after_tag)
        lengths = {_VARINT: length, _FIXED64: after_tag + 8, _DELIMITED: length + value, _FIXED32: after_tag + 4}
        end = at + lengths.get(tag & 7, len(span))
        if end > span.stop:  # the message has ended, or else protobuf will say what is wrong
            break
        if tag == number << 3 | _DELIMITED and value >= _LARGE_BYTES:
            message.MergeFromString(_read(file, range(done, at)))
            yield range(at + length, end)
            done = end
        at = end
    message.MergeFromString(_read(file, range(done, span.stop)))


def _read_weights(file: BinaryIO, span: range) -> bytes:
    if len(span) < _ALIGNED_BYTES:
        return _read(file, span)
    content = aligned_zeros(len(span)).data
    file.seek(span.start)
    count = cast("io.BufferedIOBase", file).readinto(content)
    return cast("bytes", content[:count].toreadonly())  # it is only ever given to NumPy


def _read(file: BinaryIO, span: range) -> bytes:
    file.seek(span.start)
    return file.read(len(span))
