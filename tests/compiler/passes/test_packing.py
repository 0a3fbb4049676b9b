import ml_dtypes
import numpy as np
import pytest

import ulna
from tests.support import tflite
from tests.support.onnx import Net, assert_agrees, assert_close, floats, integers
from tests.support.packed import Blocks
from ulna.backend import Traits
from ulna.compiler.pipeline import optimize
from ulna.importers.model_file import ModelFile

DEPTH, COLUMNS = 256, 288


def bits_a_weight(content):
    graph = optimize(ModelFile(content).read(), Traits.ALL)
    return 8 * sum(node.array.nbytes for node in graph.nodes if node.array is not None) / (DEPTH * COLUMNS)


def in_blocks(net, x, dtype=ml_dtypes.int4, scale_type=np.float32):
    codes = (integers(np.int8, DEPTH, COLUMNS) >> 4).astype(dtype)
    scales = floats(DEPTH // 32, COLUMNS).astype(scale_type)
    return net.MatMul(x, net.DequantizeLinear(codes, scales, axis=0, block_size=32))


def in_blocks_with_zero_points(net, x):
    codes, zeros = integers(np.uint8, COLUMNS, DEPTH), integers(np.uint8, COLUMNS, DEPTH // 64)
    return net.Gemm(x, net.DequantizeLinear(codes, floats(*zeros.shape), zeros, axis=1, block_size=64), transB=1)


def by_column(net, x):
    return net.MatMul(x, net.DequantizeLinear(integers(np.int8, DEPTH, COLUMNS), abs(floats(COLUMNS)), axis=1))


def halves(net, x):
    return net.MatMul(x, net.Cast(floats(DEPTH, COLUMNS, dtype=np.float16), to=1))


def tied_in_blocks(net, x):
    weights = Blocks(COLUMNS, DEPTH, zero_points="packed")
    return weights.product(net, net.Add(x, weights.lookup(net, net.input("ids", ["rows"], np.int64))))


def tied_floats(net, x):
    table = floats(COLUMNS, DEPTH)
    return net.MatMul(net.Add(x, net.Gather(table, net.input("ids", ["rows"], np.int64))), table.T.copy())


FORMS = {in_blocks: 5, in_blocks_with_zero_points: 9, by_column: 8.2, halves: 16, tied_in_blocks: 7, tied_floats: 33}
"""With the bits that each may take for a weight, counting its scales, and the addresses that a lookup needs."""


def model_of(form):
    net = Net()
    return net.build(y=form(net, net.input("x", ["rows", DEPTH])))


@pytest.mark.parametrize("form", FORMS)
def test_weights_stay_as_small_as_the_file_has_them(form):
    assert bits_a_weight(model_of(form)) <= FORMS[form]


@pytest.mark.parametrize("form", FORMS)
def test_packed_weights_give_onnxruntimes_answers(target, form):
    ids = {"ids": np.int64([0, 287, 17, -1, 40])} if "tied" in form.__name__ else {}
    assert_agrees(target, model_of(form), {"x": floats(5, DEPTH), **ids})


def test_weights_with_half_scales_stay_packed():
    net = Net()
    content = net.build(y=in_blocks(net, net.input("x", [3, DEPTH], np.float16), scale_type=np.float16))
    assert bits_a_weight(content) <= 4.5


@pytest.mark.parametrize(("shift", "bits"), [(0, 8.2), (4, 4.2)])
def test_a_dynamic_range_layer_keeps_its_integers(shift, bits):
    codes, scales = integers(np.int8, COLUMNS, DEPTH) >> shift, abs(floats(COLUMNS))
    weights = tflite.constant(codes, ulna.Quantization(tuple(scales.tolist()), (0,) * COLUMNS, 0))
    model = tflite.Model(tflite.op("FULLY_CONNECTED", tflite.feed(x := floats(3, DEPTH)), weights, None))
    assert bits_a_weight(model.content) <= bits
    (found,) = ulna.load(model.content).run(model.feeds).values()
    assert_close(found, (x.astype(float) @ (codes * scales[:, None]).T).astype(np.float32))


@pytest.mark.parametrize("weights", [Blocks(40, 96), Blocks(19, 70, zero_points="packed"), Blocks(9, 128, 64, bits=8)])
def test_activations_are_rounded_as_onnxruntime_rounds_them(target, weights):
    assert_agrees(target, weights.model(rounds=True), {"x": floats(1, weights.depth)}, {"x": floats(6, weights.depth)})


@pytest.mark.parametrize(
    "weights",
    [Blocks(40, 96, scale_type=ml_dtypes.bfloat16), Blocks(19, 64, 16, 2), Blocks(33, 64, 32, 8, "packed", np.float16)],
)
def test_a_table_gives_its_rows_from_the_panels(target, weights):
    net, ids = Net(), np.int64([[0, 18, 5], [-1, 16, 15]])
    model = target.load(net.build(y=weights.lookup(net, net.input("ids", ids.shape, np.int64))))
    assert_close(model.run(ids)["y"], weights.reals[ids].astype(np.float32), 0)
    with pytest.raises(ulna.InputError, match=f"index 40 is out of range for an axis of size {weights.columns}"):
        model.run(np.full(ids.shape, 40))


def test_weights_in_blocks_that_no_product_reads_become_floats(target):
    net, codes, scales = Net(), integers(np.int8, 4, 64), floats(4, 2)
    y = net.Add(net.input("x", [4, 64]), net.DequantizeLinear(codes, scales, axis=1, block_size=32))
    assert_agrees(target, net.build(y=y), {"x": floats(4, 64)})
