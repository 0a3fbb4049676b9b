"""A file that is no model is called what it is."""

import gzip
import io
import lzma
import pickle
import tarfile
import zipfile

import numpy as np
import onnx
import pytest

import ulna
from tests.support import tflite
from tests.support.onnx import Net, floats
from ulna.cli import main

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"
PAGE = b"\n\n<!DOCTYPE html>\n<html lang='en'>" + b"<p>Sign in</p>" * 200
STAND_INS = {
    "is empty": b"",
    "Git LFS pointer, not the file itself; run 'git lfs pull'": POINTER,
    "HTML page": PAGE,
    "an HTML page": b"\xef\xbb\xbf<html><body>",
    "git annex get": b"/annex/objects/SHA256E-s1--00.onnx\n",
    "server's error": b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>',
    "a server's error": b"404: Not Found",
}


def zipped(name):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(name, "x")
    return file.getvalue()


OTHERS = {
    "ZIP archive; unpack": zipped("model.tflite"),
    "gzip archive; unpack": gzip.compress(b"x"),
    "compressed archive; unpack": lzma.compress(b"x", preset=0),
    "tar archive; unpack": tarfile.TarInfo("model.onnx").tobuf(),
    "PyTorch checkpoint": zipped("archive/data.pkl"),
    "PyTorch checkpoint; export": pickle.dumps(0x1950A86A20F9469CFC6C, 2),
    "pickle": pickle.dumps({}),
    "Keras model; convert": zipped("metadata.json"),
    "HDF5": b"\x89HDF\r\n\x1a\n" + bytes(9),
    "GGUF": b"GGUF\3\0\0\0",
    "safetensors": b'\x08\x01\0\0\0\0\0\0{"w":{"dtype":"F32"}}',
    "NumPy file; that is an input": zipped("x.npy"),
    "picture; that is an input": b"\xff\xd8\xff\xe0\0\x10JFIF",
}


def adder(size=300):
    net = Net()
    return net.proto(y=net.Add(net.input("x", [size]), floats(size)))


def complaint(capsys, *arguments):
    assert main([*map(str, arguments)]) == 1
    return capsys.readouterr().err


@pytest.mark.parametrize("what", [*STAND_INS, *OTHERS])
def test_another_file_is_named(tmp_path, capsys, what):
    path = tmp_path / "model.onnx"
    path.write_bytes((STAND_INS | OTHERS)[what])
    with pytest.raises(ulna.ModelError, match=what):
        ulna.load(path.read_bytes())
    assert what in complaint(capsys, "run", path)
    assert what in complaint(capsys, "execute-network", "-c", "CpuRef", "-m", path)


@pytest.mark.parametrize("what", STAND_INS)
def test_a_failed_download_is_named_as_an_input_or_labels(tmp_path, capsys, what):
    model, path = tmp_path / "model.onnx", tmp_path / "file"
    onnx.save(adder(), model)
    path.write_bytes(STAND_INS[what])
    assert what in complaint(capsys, "run", model, path, "--backends", "CpuRef")
    assert what in complaint(capsys, "run", model, "--labels", path)
    assert what in complaint(capsys, "execute-network", "-c", "CpuRef", "-m", model, "-d", path)


@pytest.mark.parametrize(
    ("content", "what"), [(POINTER, "Git LFS"), (PAGE, "HTML"), (b"\0", "cut short")], ids=["lfs", "html", "cut"]
)
def test_external_data_is_not_taken_for_weights_because_it_is_long_enough(tmp_path, content, what):
    onnx.save(adder(4), tmp_path / "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    (tmp_path / "data").write_bytes(content)
    with pytest.raises(ulna.ModelError, match=what):
        ulna.load(tmp_path / "model.onnx")


@pytest.mark.parametrize(("inside", "remedy"), [("saved_model.pb", "TFLiteConverter"), ("a.onnx", "such as .*a.onnx")])
def test_a_folder_is_named(tmp_path, capsys, inside, remedy):
    (tmp_path / inside).touch()
    with pytest.raises(ulna.ModelError, match=f"is a folder.*{remedy}"):
        ulna.load(tmp_path)
    assert "is a folder" in complaint(capsys, "execute-network", "-c", "CpuRef", "-m", tmp_path)


@pytest.mark.parametrize(
    "content",
    [adder(40).SerializeToString(), tflite.Model(tflite.op("ADD", tflite.feed(floats(40)), floats(40))).content],
    ids=["onnx", "tflite"],
)
def test_a_model_that_is_cut_anywhere_says_so_or_is_whole(content):
    x = floats(40)
    expected = list(ulna.load(content, backends=["CpuRef"]).run(x).values())
    for size in range(8, len(content)):
        try:
            found = list(ulna.load(content[:size], backends=["CpuRef"]).run(x).values())
        except ulna.ModelError as error:
            assert "cut short" in str(error), size
        else:
            np.testing.assert_array_equal(found, expected)


def test_an_edge_tpu_model_is_named():
    model = tflite.Model(tflite.op("edgetpu-custom-op", tflite.feed(np.uint8([1])), custom=b"code"))
    with pytest.raises(ulna.UnsupportedError, match=r"Edge TPU.*the model that it was compiled from"):
        ulna.load(model.content)
