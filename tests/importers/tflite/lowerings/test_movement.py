"""Operators that rearrange, join and split tensors."""

import numpy as np
import pytest

import ulna
from tests.support.tflite import (
    Model,
    assert_agrees,
    assert_gives,
    constant,
    feed,
    op,
    quantization_for,
    random,
    random_feed,
    type_code,
)
from ulna.compiler.pipeline import optimize
from ulna.importers.model_file import ModelFile
from ulna.importers.request import Request


def reshapes(x, _):
    return [
        op("RESHAPE", x, [5, -1]),
        op("RESHAPE", x, new_shape=[3, 20]),
        op("SQUEEZE", x),
        op("SQUEEZE", x, squeeze_dims=[-3]),
        op("EXPAND_DIMS", x, -1),
        op("EXPAND_DIMS", x, [2]),
    ]


def transposes(x, _):
    return [op("TRANSPOSE", x, order) for order in ([3, 1, 0, 2], [0, 1, 3, 2], [-2, 0, 1, -1])]


def pads(x, y):
    amounts, fill = [[1, 0], [0, 2], [0, 0], [3, 1]], constant(y.array.flat[0], y.quantization)
    return [op("PAD", x, amounts), op("PAD", x, np.int64(amounts[::-1])), op("PADV2", x, amounts, fill)]


def joins(x, y):
    return [
        op("CONCATENATION", x, y, x, axis=-1),
        op("CONCATENATION", x, y, axis=0),
        op("PACK", x, y, values_count=2, axis=-1),
        op("PACK", x, y, values_count=2, axis=1),
    ]


def splits(x, _):
    return [
        *op("SPLIT", -1, x, dtype=x.dtype, quantization=x.quantization, count=2, num_splits=2),
        *op("SPLIT_V", x, [1, -1, 2], 2, count=3, num_splits=3),
        *op("UNPACK", x, count=3, num=3, axis=-4),
        op("SLICE", x, [1, 0, 2, 1], [-1, 1, 2, -1]),
    ]


FAMILIES = [reshapes, transposes, pads, joins, splits]


def results_of(family, dtype):
    rng = np.random.default_rng(0)
    return family(random_feed(rng, (3, 1, 5, 4), dtype), random_feed(rng, (3, 1, 5, 4), dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8])
@pytest.mark.parametrize("family", FAMILIES)
def test_movement(target, family, dtype):
    assert_agrees(target, *results_of(family, dtype), steps=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_equal_quantization_leaves_only_copies(family):
    graph = optimize(ModelFile(Model(*results_of(family, np.int8)).content).read(Request()))
    assert {node.dtype for node in graph.nodes} == {np.dtype(np.int8)}
    assert "Map" not in {type(node.op).__name__ for node in graph.nodes}


def test_concatenation_requantizes_each_part(target):
    rng = np.random.default_rng(0)
    parts = [
        random_feed(rng, (2, 9), np.uint8, reach=reach, shift=shift) for reach, shift in [(4, 0), (1.3, 9), (7, 2)]
    ]
    assert_agrees(target, op("CONCATENATION", *parts, quantization=quantization_for(np.uint8), axis=1))


def test_concatenation_activates(target):
    x = np.float32([-1, 3, 9])
    joined = op("CONCATENATION", feed(x), -x, axis=0, fused_activation_function="RELU6")
    assert_gives(target, [(joined, np.float32([0, 3, 6, 1, 0, 0]))])


def test_old_files_write_a_scalars_shape_as_zero(target):
    assert_agrees(target, op("RESHAPE", feed(np.float32([[7]])), new_shape=[0]), plain=True)


def test_shapes_computed_from_dynamic_sizes(target):
    rng = np.random.default_rng(0)
    x = random_feed(rng, (2, 3, 4), dynamic_axes=[0, 1])
    shape = op("SHAPE", x, dtype=np.int32, out_type=type_code(np.int32))
    batch = op("STRIDED_SLICE", shape, [0], [1], [1], shrink_axis_mask=1)
    flat = op("RESHAPE", x, op("PACK", batch, -1, values_count=2, axis=0))
    wide = op("SHAPE", flat, dtype=np.int64, out_type=type_code(np.int64))
    assert_agrees(target, shape, flat, wide, other_feeds=[{x: random(rng, (5, 1, 4))}])


def test_sizes_given_at_run_time(target):
    x = random_feed(np.random.default_rng(0), (4, 6))
    shape, amounts, start, lengths = (feed(np.int32(each)) for each in ([3, -1], [[1, 0], [0, 2]], [1, 2], [2, -1]))
    results = [op("RESHAPE", x, shape), op("PAD", x, amounts), op("SLICE", x, start, lengths)]
    others = {shape: [24, 1], amounts: [[0, 0], [3, 1]], start: [0, 5], lengths: [-1, 1]}
    assert_agrees(target, *results, *op("SPLIT_V", x, lengths, 1, count=2, num_splits=2), other_feeds=[others])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: op("RESHAPE", x, [5, -1]), "6 elements cannot take"),
        (lambda x: op("SQUEEZE", x, squeeze_dims=[0]), "cannot be squeezed"),
        (lambda x: op("TRANSPOSE", x, [0, 0]), "no order"),
        (lambda x: op("PAD", x, [[1, 1]]), "must hold 4 numbers"),
        (lambda x: op("PAD", x, [[1, 1], [-1, 0]]), "padding must be at least 0"),
        (lambda x: op("MIRROR_PAD", x, [[2, 0], [0, 0]]), "cannot mirror 2 elements of 1"),
        (lambda x: op("SLICE", x, [1, 0], [2, 1]), "ends at 3 on an axis of size 2"),
        (lambda x: op("SPLIT", 1, x, dtype=np.float32, count=2)[0], "cannot split"),
        (lambda x: op("SPLIT_V", x, [-1, -1], 1, count=2)[0], "only one length"),
        (lambda x: op("UNPACK", x, count=3, axis=0)[0], "cannot split"),
    ],
)
def test_nonsense_is_a_model_error(build, message):
    with pytest.raises(ulna.ModelError, match=message):
        ulna.load(Model(build(feed(np.ones((2, 3), np.float32)))).content, backends=["CpuRef"])


def test_mirror_padding(target):
    rng = np.random.default_rng(0)
    inputs = [
        random_feed(rng, (1, 3, 4, 5), dtype, dynamic_axes=[2]) for dtype in [np.float32, np.int8, np.uint8, np.int16]
    ]
    amounts = feed(np.int32([[0, 0], [2, 1], [0, 3], [1, 1]]))
    cases = [("REFLECT", amounts), ("SYMMETRIC", np.int64([[1, 0], [3, 3], [4, 1], [0, 0]]))]
    assert_agrees(
        target,
        *(op("MIRROR_PAD", x, margins, mode=mode) for x in inputs for mode, margins in cases),
        other_feeds=[{inputs[0]: random(rng, (1, 3, 7, 5)), amounts: [[0, 0], [0, 2], [3, 0], [4, 0]]}],
        steps=0,
        plain=True,
    )
