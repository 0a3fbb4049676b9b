"""Protobuf's own parser is the reference."""

import io

import numpy as np
import pytest
from onnx import GraphProto, ModelProto, TensorProto, helper

from ulna.importers.onnx import parse_onnx

LARGE, OTHER, SMALL = (np.random.default_rng(size).bytes(size) for size in (40_000, 50_000, 8))
UNKNOWN_FIELDS = {
    "number": b"\xf8\x06\x81\x01",
    "fixed64": b"\xf9\x06" + bytes(8),
    "fixed32": b"\xfd\x06" + bytes(4),
    "group": b"\xfb\x06\xfc\x06",
}


def tensor(name, content):
    return TensorProto(name=name, data_type=TensorProto.UINT8, dims=[len(content)], raw_data=content, doc_string="last")


def file_of(*tensors):
    graph = GraphProto(node=[helper.make_node("Relu", ["x"], ["y"])], initializer=tensors, doc_string="after")
    return ModelProto(ir_version=8, graph=graph, opset_import=[helper.make_opsetid("", 17)]).SerializeToString()


def with_initializer(content):
    """A model whose one initializer is these bytes. `raw_data` serves to wrap them, under another field's tag."""
    graph = b"\x2a" + TensorProto(raw_data=content).SerializeToString()[1:]
    return b"\x08\x08\x3a" + TensorProto(raw_data=graph).SerializeToString()[1:]


def twice(first, second):
    return with_initializer(tensor("w", first).SerializeToString() + TensorProto(raw_data=second).SerializeToString())


FILES = {
    "large among small": (file_of(tensor("a", SMALL), tensor("w", LARGE), tensor("b", SMALL)), {"w": LARGE}),
    "the graph in two parts": (file_of(tensor("v", OTHER)) + file_of(tensor("w", LARGE)), {"v": OTHER, "w": LARGE}),
    "data given twice": (twice(OTHER, LARGE), {"w": LARGE}),
    "small data and then large": (twice(SMALL, LARGE), {"w": LARGE}),
    "large data and then small": (twice(LARGE, SMALL), {"w": LARGE}),
    **{
        f"after an unknown {kind}": (field + file_of(tensor("w", LARGE)), {} if kind == "group" else {"w": LARGE})
        for kind, field in UNKNOWN_FIELDS.items()
    },
}


@pytest.mark.parametrize(("content", "apart"), FILES.values(), ids=FILES)
def test_the_model_and_its_large_weights_make_up_the_file(content, apart):
    model, raw_data = parse_onnx(io.BytesIO(content))
    assert raw_data == apart
    for each in model.graph.initializer:
        if not each.HasField("raw_data"):
            each.raw_data = raw_data[each.name]
    assert model == ModelProto.FromString(content)


def test_the_last_initializer_of_a_name_counts():
    assert parse_onnx(io.BytesIO(file_of(tensor("w", LARGE), tensor("w", SMALL))))[1] == {}


@pytest.mark.parametrize("length", [5, 20_000, 40_000, -1])
def test_a_file_that_is_cut_short_is_no_model(length):
    assert parse_onnx(io.BytesIO(file_of(tensor("w", LARGE))[:length])) is None
