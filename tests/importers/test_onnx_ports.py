import numpy as np
import onnx
import pytest

import ulna
from tests.support import tflite
from tests.support.decoders import decoder
from tests.support.onnx import Net
from ulna.importers.formats import ONNX
from ulna.importers.onnx_ports import onnx_ports


def varied():
    net = Net()
    for dtype in map(np.dtype, "efd?bhiqBHIQ"):
        net.input(f"é {dtype}", ["batch", None, -1, 0, 2**40], dtype)
    net.inputs.append(onnx.helper.make_tensor_value_info("brain", onnx.TensorProto.BFLOAT16, [1]))
    net.input("shapeless", None)
    weight = net.input(net.constant(np.float32([1, 2])), [2])
    return net.proto(y=net.LeakyRelu(net.Add(net.input("scalar", []), weight), alpha=0.5))


@pytest.mark.parametrize("build", [varied, lambda: decoder("merged", positions=True)])
def test_the_ports_are_those_that_protobuf_finds(tmp_path, build):
    content = build().SerializeToString()
    (tmp_path / "model.onnx").write_bytes(content)
    outline = ONNX.parse(content).outline(None)
    assert onnx_ports(tmp_path / "model.onnx") == (outline.inputs, outline.outputs)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"GGUF\3\0\0\0", "a GGUF file"),
        (varied().SerializeToString()[:200], "cut short"),
        (tflite.Model(tflite.op("NEG", tflite.feed(np.float32([1])))).content, "is a TFLite model, but must be"),
    ],
    ids=["empty", "pointer", "gguf", "cut", "tflite"],
)
def test_another_kind_of_file_is_named(tmp_path, content, words):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(ulna.ModelError, match=words):
        onnx_ports(tmp_path / "model.onnx")


def test_a_damaged_file_is_read_or_refused(tmp_path):
    content, random, refused = varied().SerializeToString(), np.random.default_rng(0), 0
    for _ in range(200):
        damaged = bytearray(content)
        damaged[random.integers(len(content))] = random.integers(256)
        (tmp_path / "model.onnx").write_bytes(damaged)
        try:
            onnx_ports(tmp_path / "model.onnx")
        except ulna.ModelError:
            refused += 1
    assert 0 < refused < 200
