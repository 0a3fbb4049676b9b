import numpy as np
import pytest

from tests.support.onnx import assert_same_bits
from ulna.ir.scalar.meaning import compute

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("op", "args", "expected"),
    [
        ("div", [np.int32([7, -7, 7, 5, -(2**31)]), np.int32([2, 2, -2, 0, -1])], np.int32([3, -3, -3, 0, -(2**31)])),
        ("rem", [np.int32([7, -7, 5]), np.int32([-2, 2, 0])], np.int32([1, -1, 0])),
        ("add", [np.int8([127]), np.int8([1])], np.int8([-128])),
        ("shl", [np.uint8([1, 1]), np.uint8([7, 8])], np.uint8([128, 0])),
        ("shr", [np.int32([-8, -8]), np.int32([1, 40])], np.int32([-4, -1])),
        ("max", [np.float32([NAN, 1]), np.float32([1, NAN])], np.float32([NAN, NAN])),
        ("rint", [np.float32([0.5, 1.5, -0.5])], np.float32([0, 2, -0.0])),
        ("floor", [np.float32([-0.0, -0.4, INF])], np.float32([-0.0, -1, INF])),
        ("cast", [np.float32([-1.9, 1.9, 200, -INF, NAN])], np.int8([-1, 1, 127, -128, 0])),
        ("cast", [np.float64([2.0**63, -1e30])], np.int64([2**63 - 1, -(2**63)])),
        ("cast", [np.float32([-1, 2.0**64])], np.uint64([0, 2**64 - 1])),
        ("cast", [np.int32([257, -1])], np.uint8([1, 255])),
        ("bitcast", [np.float32([1])], np.uint32([0x3F800000])),
    ],
)
def test_every_operation_is_total(op, args, expected):
    assert_same_bits(compute(op, expected.dtype, args), expected)


def test_quantize_rounds_before_it_adds_the_zero_point():
    found = compute("quantize", np.dtype(np.int8), [np.float32([0.5, 1.5, 500, -INF, NAN])], (1, -100, 100))
    assert_same_bits(found, np.int8([1, 3, 100, -100, -100]))
