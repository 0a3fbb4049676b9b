import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import ulna
from tests.support.tflite import Model, constant, feed, op, pack, packed

ROWS, DEPTH, BLOCK = 8, 64, 32
RNG = np.random.default_rng(0)
INTEGERS = RNG.integers(-8, 8, (ROWS, DEPTH), np.int8)
SCALES = (RNG.integers(8, 64, (ROWS, DEPTH // BLOCK)) / 256).astype(np.float16)
REALS = INTEGERS * np.repeat(SCALES.astype(np.float32), BLOCK, 1)
X = RNG.uniform(-1, 1, (3, DEPTH)).astype(np.float32)


def fully_connected(weights):
    return op("FULLY_CONNECTED", feed(X), weights, None, keep_num_dims=False), X, [3, ROWS]


def embedding_lookup(weights):
    indices = np.int32([5, 0, 5])
    return op("EMBEDDING_LOOKUP", feed(indices), weights, dtype=np.float32), indices, [3, DEPTH]


def in_blocks(layer, scales=SCALES, zero_points=None, **fields):
    """The file, and its feed."""
    result, x, shape = layer(packed(INTEGERS))
    tables = Model(result, constant(scales), *([] if zero_points is None else [constant(zero_points)])).tables()
    subgraph = tables.subgraphs[0]
    output, scales_index, zero_points_index, *_ = *subgraph.outputs, -1
    subgraph.outputs, subgraph.tensors[output].shape = [output], shape
    details = schema.BlockwiseQuantizationT(scales_index, zero_points_index, **{"blockSize": BLOCK, **fields})
    subgraph.tensors[1].quantization = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization, details=details
    )
    return pack(tables), x


def result_of(content, x, target):
    return next(iter(target.load(content).run(x).values()))


# LiteRT rounds the input of a product to 8 bits, and Ulna does not.
@pytest.mark.parametrize(
    ("layer", "expected", "rounding"), [(fully_connected, X @ REALS.T, 0.05), (embedding_lookup, REALS[[5, 0, 5]], 0)]
)
def test_each_block_has_its_own_scale(target, layer, expected, rounding):
    content, x = in_blocks(layer)
    actual = result_of(content, x, target)
    np.testing.assert_allclose(actual, expected, 1e-5, 1e-5)
    litert = Interpreter(model_content=content, num_threads=1)
    litert.allocate_tensors()
    litert.set_tensor(0, x)
    litert.invoke()
    np.testing.assert_allclose(actual, litert.get_tensor(2), 0, rounding)


def test_blocks_may_have_zero_points_and_span_rows(target):
    scales, zero_points = SCALES[::2], np.arange(8, dtype=np.int8).reshape(4, 2)
    content, x = in_blocks(embedding_lookup, scales, zero_points, blockShape=[2, BLOCK])
    block = np.ones((2, BLOCK), np.float32)
    expected = (INTEGERS - np.kron(zero_points, block)) * np.kron(scales, block)
    np.testing.assert_array_equal(result_of(content, x, target), expected[x])


@pytest.mark.parametrize(("size", "message"), [(0, "do not tile"), (48, "do not tile"), (16, "do not suit 32 blocks")])
def test_blocks_must_suit_the_tensor(size, message):
    with pytest.raises(ulna.ModelError, match=message):
        ulna.load(in_blocks(fully_connected, blockSize=size)[0])
