"""Float products to run at a lower precision, with what float64 makes of them."""

from typing import NamedTuple

import numpy as np

from tests.aarch64.cases import numbers
from tests.support.sampling import IS_FULL
from tests.support.tflite import Model, constant, feed, op

ERRORS = {"float16": 2e-3, "bfloat16": 1e-2}
"""As shares of the largest result."""

NUDGE = np.float32(1 + 2**-13)
"""Either 16-bit type rounds a small whole number times this back to that number, and float32 does not."""


class Case(NamedTuple):
    content: bytes
    runs: list
    expected: list
    tolerance: float = 1e-5


def dense(inputs, weights, bias):
    x = feed(inputs[0], name="x", dynamic_axes=[0] if len(inputs) > 1 else [])
    return Model(op("FULLY_CONNECTED", x, constant(weights), constant(bias))).content, [{"x": each} for each in inputs]


def whole(shape, high=8):
    """Numbers of one sign, whose totals pass 2048, where float16 starts to skip some. No 32 products of them do."""
    return np.random.default_rng(shape).integers(0, high, shape).astype(np.float32)


def exact_product(rows, depth, columns, is_lowered):
    """The first run has a NaN in every other row. It must reach no other row, and no later run."""
    inputs, weights, bias = [whole((count, depth)) for count in rows], whole((columns, depth)), numbers((columns,))
    inputs[0][1::2] = np.nan
    scale = 1 if is_lowered else np.float64(NUDGE) ** 2
    expected = [each.astype(np.float64) @ weights.T * scale + bias for each in inputs]
    return Case(*dense([each * NUDGE for each in inputs], weights * NUDGE, bias), expected)


def exact_convolution(is_lowered):
    x, weights = whole((1, 9, 8, 3)), whole((10, 3, 3, 3))
    window = {"padding": "VALID", "stride_h": 2, "stride_w": 2}
    content = Model(op("CONV_2D", feed(x * NUDGE, name="x"), constant(weights), None, **window)).content
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), (3, 3), (1, 2))[:, ::2, ::2]
    expected = np.einsum("nhwcij,oijc->nhwo", windows, weights) * (1 if is_lowered else NUDGE)
    return Case(content, [{"x": x * NUDGE}], [expected])


def random_product(depth, tolerance, scale=1):
    x, weights = np.abs(numbers((6, depth))), np.abs(numbers((16, depth))) * np.float32(scale)
    return Case(*dense([x], weights, np.zeros(16, np.float32)), [x.astype(np.float64) @ weights.T], tolerance)


def precision_cases(precision, is_lowered):
    sizes = [([13, 1, 7], 25, 19), ([7], 331, 40)]
    sizes += [([1], 64, 70), ([2], 1, 8), ([97, 0, 2, 3], 400, 50), ([5], 34, 9), ([49], 32, 96)] * IS_FULL
    cases = {f"product of {each}": exact_product(*each, is_lowered) for each in sizes}
    cases["convolution"] = exact_convolution(is_lowered)
    cases["a long sum of one sign"] = random_product(5000, ERRORS[precision] if is_lowered else 1e-5)
    if precision == "float16":
        cases |= {f"weights of about {scale}": random_product(40, 1e-5, scale) for scale in (1e5, 1e-6)}
    return cases
