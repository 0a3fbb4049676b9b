"""Each operator in each type that LiteRT takes, with a dynamic batch. Options are tested in each family's own file."""

import numpy as np
import pytest

from tests.support.sampling import IS_FULL
from tests.support.targets import Target
from tests.support.tflite import Model, assert_agrees, feed, op, random, random_feed
from tests.support.tflite_layers import LAYERS, Operands, layer
from ulna import Quantization

OPERATORS = {
    "float32 float16 int8 uint8 int16 int32 int64": """
        ADD BATCH_TO_SPACE_ND BROADCAST_TO CAST CONCATENATION DILATE DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP EQUAL
        EXPAND_DIMS FILL GATHER GATHER_ND GREATER GREATER_EQUAL LESS LESS_EQUAL MAXIMUM MINIMUM MIRROR_PAD MUL NOT_EQUAL
        PAD PADV2 RESHAPE REVERSE_V2 SELECT SELECT_V2 SLICE SPACE_TO_BATCH_ND SQUEEZE STRIDED_SLICE TILE TRANSPOSE""",
    "float32 float16 int8 uint8 int16 int32": "RESIZE_NEAREST_NEIGHBOR UNPACK",
    "float32 float16 int8 uint8 int16": "GELU LOGISTIC SOFTMAX TANH",
    "float32 float16 int8 int16 int32 int64": "NEG",
    "float32 float16": "ATAN2 COS FLOOR ROUND SIN",
    "float32 int8 uint8 int16 int32 int64": """
        MATRIX_DIAG MATRIX_SET_DIAG MEAN PACK REDUCE_MAX REDUCE_MIN SPLIT SPLIT_V SUB SUM""",
    "float32 int8 uint8 int16 int32": "DIV",
    "float32 int8 uint8 int16": """
        AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED LEAKY_RELU MAX_POOL_2D PRELU RELU RELU6
        RESIZE_BILINEAR TRANSPOSE_CONV""",
    "float32 int8 uint8 int32 int64": "DEPTH_TO_SPACE ONE_HOT SPACE_TO_DEPTH SPARSE_TO_DENSE WHERE",
    "float32 int8 uint8 int32": "ARG_MAX ARG_MIN",
    "float32 int8 uint8": "HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX RELU_0_TO_1 RELU_N1_TO_1",
    "float32 int8 int16 int32 int64": "FLOOR_MOD REDUCE_PROD",
    "float32 int8 int16 int32": "ABS FLOOR_DIV",
    "float32 int8 int16": "BATCH_MATMUL EXP LOG RSQRT SQRT",
    "float32 int8 int32": "SQUARED_DIFFERENCE",
    "float32 int8": "ELU",
    "float32 uint8 int16 int32 int64": "REVERSE_SEQUENCE",
    "float32 int32 int64": "CUMSUM RANGE ZEROS_LIKE",
    "float32 int32": "ADD_N POW SIGN",
    "float32": "CEIL L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION SQUARE",
    "float16 int8 uint8 int16": "DEQUANTIZE",
    "int8 uint8 int16": "QUANTIZE",
}

STRAYS = [
    # These kernels interpolate in a table, or with weights of 10 bits
    ("int16", "EXP GELU TANH RESIZE_BILINEAR"),
    # These take no notice of a scale or a zero point
    ("int8 int16", "NEG FLOOR_DIV FLOOR_MOD"),
    ("int16", "GREATER GREATER_EQUAL LESS LESS_EQUAL"),
    ("uint8", "WHERE"),
    # This gives the lowest number for some numerators that are one step below zero
    ("int8 uint8", "DIV"),
]
"""Where LiteRT's quantized kernel is more than a step from its own float one, which is then the one to agree with."""


def pairs(rows):
    return sorted((name, dtype) for dtypes, names in rows for name in names.split() for dtype in dtypes.split())


CASES = pairs(OPERATORS.items())


def through_floats(result):
    operator = result.producer
    inputs = (op("DEQUANTIZE", each, dtype=np.float32) if each.quantization else each for each in operator.inputs)
    reals = op(operator.name, *inputs, dtype=np.float32 if result.quantization else result.dtype, **operator.options)
    return op("QUANTIZE", reals, dtype=result.dtype, quantization=result.quantization) if result.quantization else reals


def assert_within_a_step(target, name, dtype):
    operands = Operands(dtype)
    results = layer(name, operands)
    model = Model(*results)
    peer = Model(*map(through_floats, results)) if (name, dtype) in pairs(STRAYS) else model
    loaded = target.load(model.content)
    for batch in ([0, 1], [1, 0, 0, 1]):
        arrays = {each: each.array[batch] for each in operands.batched}
        ours, theirs = (each.feeds | {each.name(x): array for x, array in arrays.items()} for each in (model, peer))
        # The plain kernel of this one operator leaves out the last tap of its window.
        expected = peer.on_litert(theirs, plain=name != "LOCAL_RESPONSE_NORMALIZATION")
        for tensor, found, wanted in zip(results, loaded.run(ours).values(), expected, strict=True):
            assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
            if found.dtype.kind == "f":
                tolerance = max(1e-5, np.finfo(found.dtype).eps)
                np.testing.assert_allclose(found, wanted, tolerance, tolerance)
            else:
                np.testing.assert_allclose(found.astype(int), wanted.astype(int), 0, 1 if tensor.quantization else 0)


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_each_type_is_lowered_rightly(name, dtype):
    assert_within_a_step(Target("CpuRef"), name, dtype)


@pytest.mark.parametrize(("name", "dtype"), CASES if IS_FULL else CASES[::47])
def test_each_type_has_kernels(target, name, dtype):
    assert_within_a_step(target, name, dtype)


def test_every_layer_has_its_types_listed():
    assert {name for name, _ in CASES} == set(LAYERS)


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_narrow_integers_without_a_scale_are_plain_numbers(target, dtype):
    a, b = feed(np.arange(-11, 12, dtype=dtype).reshape(-1, 1)), feed(np.array([-7, -2, 1, 3], dtype))
    assert_agrees(target, op("NEG", a), op("FLOOR_DIV", a, b), op("FLOOR_MOD", a, b), plain=True)


def test_results_of_another_type_than_the_operands(target):
    rng = np.random.default_rng(0)
    narrow, wide = random_feed(rng, (3, 8), np.int8), random_feed(rng, (3, 8), np.int16, reach=1)
    plain, weights = feed(random(rng, (2, 3, 8), np.int8)), Operands(np.int8).weights((8, 4))
    assert_agrees(
        target,
        op("BATCH_MATMUL", plain, plain, dtype=np.int32, adj_y=True),
        op("BATCH_MATMUL", narrow, weights, dtype=np.int32, adj_x=False),
        op("BATCH_MATMUL", wide, weights, quantization=Quantization(0.001), adj_x=False),
        op("SOFTMAX", narrow, dtype=np.int16, quantization=Quantization(2**-16, -(2**15)), beta=1.0),
        op("MUL", wide, wide, dtype=np.int8, quantization=Quantization(2**-7), fused_activation_function="NONE"),
        op("QUANTIZE", wide, dtype=np.int8, quantization=Quantization(0.01, 2)),
        plain=True,
    )


@pytest.mark.parametrize("name", ["ADD", "SUB"])
def test_int16_scales_that_are_powers_of_two(target, name):
    rng = np.random.default_rng(0)
    a, b = (random_feed(rng, 19, np.int16, reach=reach) for reach in (8, 2))
    assert_agrees(target, *(op(name, a, b, pot_scale_int16=each) for each in (True, False)), plain=True)


@pytest.mark.parametrize(
    "name",
    ["TRANSPOSE_CONV", "SPACE_TO_BATCH_ND", "SPACE_TO_DEPTH", "MIRROR_PAD", "STRIDED_SLICE", "SPLIT_V", "DILATE"],
)
def test_the_sides_of_a_picture_may_be_dynamic(target, name):
    operands = Operands(np.float32)
    results = layer(name, operands)
    for each in operands.batched:
        each.dynamic_axes = 0, 1, 2
    larger = {each: np.tile(each.array, (1, 2, 3, 1)) for each in operands.batched}
    assert_agrees(target, *results, other_feeds=[larger], plain=True)


@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"])
def test_channels_that_the_weights_fix_may_be_declared_dynamic(target, name):
    operands = Operands(np.float32)
    results = layer(name, operands)
    for each in operands.batched:
        each.dynamic_axes = 0, 1, 2, 3
    assert_agrees(target, *results, plain=True)
