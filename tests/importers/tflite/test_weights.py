"""Constants in compact forms: several integers to a byte, and sparse."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import ulna
from tests.support.tflite import (
    Model,
    Tensor,
    assert_agrees,
    assert_gives,
    op,
    packed,
    quantization_for,
    random,
    random_feed,
)
from ulna import Quantization

INDEX_VECTORS = ["Int32Vector", "Uint16Vector", "Uint8Vector"]


def test_packed_integers_keep_their_order_and_sign(target):
    arrays = [
        (np.arange(-8, 7, dtype=np.int8).reshape(3, 5), 4),
        (np.arange(1, 16, dtype=np.uint8), 4),
        (np.int8([1, -2, 0, -1, 1]), 2),
    ]
    assert_gives(
        target,
        [
            (op("DEQUANTIZE", packed(array, Quantization(0.5), bits=bits), dtype=np.float32), array * np.float32(0.5))
            for array, bits in arrays
        ],
    )


def test_products_with_int4_weights(target):
    rng = np.random.default_rng(0)
    x, scales, result = random_feed(rng, (1, 5, 5, 6), np.int8), (0.02, 0.03, 0.05), quantization_for(np.int8, 6)

    def weights(shape, record):
        return packed(rng.integers(-7, 8, shape, np.int8), record)

    window = {"stride_h": 1, "stride_w": 2, "quantization": result}
    assert_agrees(
        target,
        op("CONV_2D", x, weights((3, 3, 3, 6), Quantization(scales, 0, 0)), [5, -70, 300], **window),
        op(
            "DEPTHWISE_CONV_2D",
            x,
            weights((1, 3, 3, 6), Quantization(scales * 2, 0, 3)),
            [9] * 6,
            depth_multiplier=1,
            **window,
        ),
        op("FULLY_CONNECTED", x, weights((3, 30), Quantization(0.03)), None, quantization=result),
        plain=True,
    )


def sparse(array, order, compressed, blocks=None, vector="Int32Vector", quantization=None):
    """`compressed` are places in `order`. `blocks` gives the size of a block on some axes."""
    blocks = blocks or {}
    cut = array.reshape(
        [part for axis, size in enumerate(array.shape) for part in (size // blocks.get(axis, 1), blocks.get(axis, 1))]
    )
    cut = cut.transpose([*range(0, cut.ndim, 2), *range(1, cut.ndim, 2)])
    nested = cut.reshape(*cut.shape[: array.ndim], *blocks.values()).transpose(order)
    parts, levels, kind = [nested], [], getattr(schema.SparseIndexVector, vector)
    for level, size in enumerate(nested.shape):
        kept = [[i for i in range(size) if level not in compressed or part[i].any()] for part in parts]
        parts = [part[i] for part, indices in zip(parts, kept, strict=True) for i in indices]
        lists = np.cumsum([0, *map(len, kept)]).tolist(), [i for indices in kept for i in indices]
        segments, indices = (getattr(schema, vector + "T")(each) for each in lists)
        levels.append(
            schema.DimensionMetadataT(1, 0, kind, segments, kind, indices)
            if level in compressed
            else schema.DimensionMetadataT(0, size)
        )
    stored_as = {
        "sparsity": schema.SparsityParametersT(order, list(blocks), levels),
        "buffer": np.array(parts, array.dtype).tobytes(),
    }
    return Tensor(array.dtype, quantization, array=array, stored_as=stored_as)


def mostly_zeros(rng, shape, dtype=np.float32):
    return np.where(rng.random(shape) < 0.2, random(rng, shape, dtype), 0).astype(dtype)


def test_sparse_constants(target):
    rng = np.random.default_rng(0)
    layouts = [
        ((6, 8), [0, 1], [1], None),
        ((6, 8), [1, 0], [0, 1], None),
        ((6, 8), [0, 1, 2], [1], {1: 4}),
        ((6, 8), [0, 1, 2, 3], [1], {0: 3, 1: 2}),
        ((4, 1, 3, 6), [0, 1, 2, 3, 4], [3], {0: 2}),
    ]
    tensors = [
        sparse(mostly_zeros(rng, shape, dtype), *layout, vector, quantization_for(dtype))
        for shape, *layout in layouts
        for dtype, vector in zip([np.float32, np.float16, np.int8], INDEX_VECTORS, strict=True)
    ]
    weights = sparse(mostly_zeros(rng, (6, 8)), [0, 1], [1])
    product = op("FULLY_CONNECTED", random_feed(rng, (3, 8)), weights, None)
    assert_agrees(target, product, *(op("DENSIFY", each) for each in tensors), steps=0, plain=True)


@pytest.mark.parametrize(
    ("level", "fields", "message"),
    [
        (0, {"denseSize": 3}, "size 3 to an axis of size 2"),
        (1, {"arraySegments": schema.Int32VectorT([0, 3, 2])}, "segments"),
        (1, {"arraySegments": schema.Int32VectorT([0, 2])}, "segments"),
        (1, {"arrayIndices": schema.Int32VectorT([0, 2])}, "index outside"),
        (1, {"arrayIndices": schema.Int32VectorT([-1, 0])}, "index outside"),
        (2, {"denseSize": 3}, "blocks of 3"),
    ],
)
def test_inconsistent_sparsity_is_a_model_error(level, fields, message):
    tensor = sparse(np.float32([[1, 2, 0, 0], [0, 0, 0, 3]]), [0, 1, 2], [1], {1: 2})
    vars(tensor.stored_as["sparsity"].dimMetadata[level]).update(fields)
    with pytest.raises(ulna.ModelError, match=message):
        ulna.load(Model(op("DENSIFY", tensor)).content, backends=["CpuRef"])
