"""Text and NumPy's files give the same numbers however they were saved, or a message."""

import io
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest

from ulna import InputError, TensorInfo
from ulna.cli.readers.files import read_arrays
from ulna.cli.readers.numbers import numbers_array

TABLE = np.float32([[1.5, -2, 3], [4, 5.25, 6]])


def parsed(text, shape, dtype="float32", note=print):
    return numbers_array(text, Path("in.csv"), TensorInfo("x", shape, np.dtype(dtype)), note)


@pytest.mark.parametrize("shape", [(2, 3), ("batch", 3)])
@pytest.mark.parametrize(
    ("text", "remark"),
    [
        ("1.5,-2,3\r\n\r\n4,5.25,6\r\n,,\r\n", None),
        ("1.5 | \u22122 | 3\n4 | 5.25 | 6", None),
        ("1.5 -2 3 4 5.25 6", None),
        ("[[1.5, -2, 3],\n [4, 5.25, 6]]", None),
        ("# 2 by 3\n1.5\t-2\t3\n4\t5.25\t6", None),
        ("Readings of week 3\n\nx1,x2,x3\n1.5,-2,3\n4,5.25,6", "heading"),
        ("1,5;-2;3\n4;5,25;6", "decimal marks"),
        ("1,5\t-2\t3\n4\t5,25\t6", "decimal marks"),
        ("1,5 -2 3\n4 5,25 6", "decimal marks"),
        ('"1,5",-2,3\n4,"5,25",6', "decimal marks"),
        ("1: 1.5 -2 3\n2: 4 5.25 6", "first column"),
        (",a,b,c\n0,1.5,-2,3\n1,4,5.25,6", "first column"),
        (",0,1,2\n7,1.5,-2,3\n4,4,5.25,6", "first line numbers the columns, and that the first column"),
    ],
)
def test_text_as_people_save_it(text, remark, shape):
    notes = []
    np.testing.assert_array_equal(parsed(text, shape, note=notes.append), TABLE, strict=True)
    assert [remark in note for note in notes] == [True] * bool(remark)


@pytest.mark.parametrize(
    ("text", "shape", "expected"),
    [
        ("7", (), 7),
        ("7 8 9", (None, None), [[7, 8, 9]]),
        ("7 8\n9 5", (None, None), [[7, 8], [9, 5]]),
        ("7\n8\n9", (1, None), [[7, 8, 9]]),
        ("7 8\n9", (1, 3), [[7, 8, 9]]),
        ("7 8\n9 5", (4,), [7, 8, 9, 5]),
        ("1,5\n2,7", (None, 2), [[1, 5], [2, 7]]),
        ("0,1\n5,7", (2, 2), [[0, 1], [5, 7]]),
        ("0,1\n5.5,7", (1, 2), [[5.5, 7]]),
        ("4,5\n2,5", (1, 2), [[4.5, 2.5]]),
        ("7,234\n5,678", (None, None), [[7, 234], [5, 678]]),
    ],
)
def test_the_input_settles_the_shape_and_the_reading(text, shape, expected):
    np.testing.assert_array_equal(parsed(text, shape), np.float32(expected), strict=True)


@pytest.mark.parametrize(
    ("text", "shape", "cause"),
    [
        ("7 8\n9 5\n4 3", (2, 3), r"6 numbers in 3 lines of 2, but input 'x' is \[2, 3\]"),
        ("7 8 9 5\n4 3 2 1\n5 5 5 5", (None, 3), "3 lines of 4"),
        ("7 8 9\n5 4\n3", (None, 3), "3 on line 1 and 2 on line 2"),
        ("7,,9", (None,), "line 1: a value is missing"),
        ("7\t\t9\n5\t\t3", (None, None), "line 1: a value is missing"),
        ("NA\n7\n8", (None,), "line 1: 'NA' is not a number"),
        ("#N/A\n7\n8", (None,), "line 1: '#N/A' is not a number"),
        ("cat,7,8\n5,4,3", (None, 3), "line 1: 'cat' is not a number"),
        ("4,5\n2,5", (None, None), "unclear whether commas are decimal marks; choose the shape with --shape"),
        ("0,1,2\n7,8,9", (None, 3), "unclear whether the first line numbers the columns"),
        ("1,234\n2,678", (None, None), "unclear whether the first column numbers the lines"),
        ("0,1\n5,7", (1, 2), "commas are decimal marks or the first line numbers the columns"),
        ("1,234;5", (2,), "'1,234' has a comma that may not be a decimal mark"),
        ("1.234,5;5", (2,), "may not be a decimal mark"),
        ("[1,2;3,4]", (None, None), "may not be a decimal mark"),
        ("1 234,5;5", (None,), "'1 234', which may be one number or two"),
        ("7 8", (None, None, None), "--shape"),
    ],
)
def test_what_is_unclear_is_refused(text, shape, cause):
    with pytest.raises(InputError, match=cause):
        parsed(text, shape)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("heading", ["P1,P2,P3", "BMI,âge,x"])  # Both start as pictures do.
def test_a_command_takes_text(command, encoding, heading):
    Path("in.csv").write_bytes(f"{heading}\r\n1,2,3\r\n".encode(encoding))
    assert command("run negate.onnx in.csv --json").json == command("run negate.onnx x.npy --json").json


def npy(array=TABLE, shape=None):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape or array.shape})
    return file.getvalue() + array.tobytes()


def npz(content, method=zipfile.ZIP_DEFLATED, size=None):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.writestr("x.npy", content)
    if size is not None:
        struct.pack_into("<I", file.getbuffer(), file.getvalue().rindex(b"PK\1\2") + 24, size)
    return file.getvalue()


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_arrays_may_have_any_byte_and_axis_order(command, save):
    with open("in.bin", "wb") as file:
        save(file, np.asfortranarray(TABLE.astype(">f4")))
    assert command("run negate.onnx in.bin --json").json["outputs"][0]["values"] == (-TABLE).tolist()


FORGED = {
    "huge shape": (npy(shape=(10**9, 10**9)), "damaged"),
    "overflowing shape": (npy(shape=(2**62, 2**62)), "damaged"),
    "large shape": (npz(npy(shape=(10**8,))), "cut short"),
    "small shape": (npy(shape=(3,)), "12 bytes follow the array"),
    "two arrays": (npy() * 2, "bytes follow the array"),
    "endless header": (b"\x93NUMPY\2\0\xff\xff\xff\xff{", "cut short"),
    "bomb": (npz(npy(), size=2**32 - 2), "would unpack to 4294967294 bytes"),
    "hidden bomb": (npz(npy(np.zeros(1 << 20, "f4")), size=200), "damaged"),
    "bzip2": (npz(npy(), zipfile.ZIP_BZIP2), "other than deflate"),
}


@pytest.mark.parametrize(("content", "cause"), FORGED.values(), ids=FORGED)
def test_a_header_is_not_believed(content, cause):
    with pytest.raises(InputError, match=cause):
        read_arrays(content, Path("in"))
