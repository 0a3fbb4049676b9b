import ml_dtypes
import numpy as np
import pytest

from tests.support.gpu_templates import load_on
from tests.support.onnx import Net, assert_close, assert_same_bits, floats
from tests.support.packed import Blocks
from ulna.backends.cpu_acc import CpuAcc
from ulna.ir import ops, packing, reference
from ulna.runtime.model import time_steps

FORMS = {
    "plain": Blocks(40, 96, scale_type=ml_dtypes.bfloat16),
    "ragged, with zero points": Blocks(19, 70, zero_points="packed", scale_type=np.float16),
    "short blocks": Blocks(3, 48, block=16),
    "long blocks": Blocks(64, 256, block=128, zero_points="packed"),
    "8 bits": Blocks(33, 64, bits=8),
    "8 bits with zero points": Blocks(16, 128, block=64, bits=8, zero_points="packed"),
    "2 bits": Blocks(17, 64, bits=2),
}
ROWS = 1, 2, 3, 8, 13, 150, 0


def kernels_of(model, feeds):
    return " | ".join(str(each.step.kernel) for each in time_steps(model, feeds))


@pytest.mark.parametrize("weights", [*FORMS.values(), Blocks(20, 64, zero_points="float")], ids=[*FORMS, "float zeros"])
def test_float_activations_meet_the_very_weights(isa, weights):
    model = load_on(weights.model(), CpuAcc(2, isa))
    for x in (floats(rows, weights.depth) for rows in ROWS):
        assert_close(model.run(x)["y"], (x @ weights.reals.T).astype(np.float32), 2e-6)
    assert f"in int{weights.bits}" in kernels_of(model, x)


@pytest.mark.parametrize("weights", FORMS.values(), ids=FORMS)
def test_rounded_activations_give_the_same_bits_everywhere(isa, weights):
    model, (codes, scales, zeros) = load_on(weights.model(rounds=True), CpuAcc(2, isa)), weights.arrays
    layout, words = packing.pack_codes(packing.joined_fields(codes, weights.bits), weights.bits, scales, zeros)
    for x in (floats(rows, weights.depth) for rows in ROWS):
        found, padded = model.run(x)["y"], np.pad(x, [(0, 0), (0, layout.depth - weights.depth)])
        assert_close(found, (weights.rounded(x) @ weights.reals.T).astype(np.float32), 2e-6)
        assert_same_bits(found, reference.evaluate(ops.PackedMatMul(layout, rounds=True), [padded, words]))
    assert "matmul int8" in kernels_of(model, x)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("rows", [1, 9])
def test_the_largest_codes_by_the_largest_activations_do_not_saturate(isa, bits, rows):
    net, codes, zeros = Net(), np.full((16, 2, 4 * bits), 255, np.uint8), np.zeros((16, bits // 4), np.uint8)
    sizes = {"K": 64, "N": 16, "block_size": 32, "bits": bits, "accuracy_level": 4, "domain": "com.microsoft"}
    y = net.MatMulNBits(net.input("x", [rows, 64]), codes, np.ones((16, 2), np.float32), zeros, **sizes)
    model = load_on(net.build(y=y), CpuAcc(1, isa))
    for x in (127, -127):
        assert (model.run(np.full((rows, 64), x, np.float32))["y"] == 64 * x * (2**bits - 1)).all()


@pytest.mark.parametrize("rounds", [False, True])
def test_a_number_that_is_not_finite_spoils_its_own_row_alone(isa, rounds):
    weights, x = FORMS["plain"], floats(7, 96)
    model = load_on(weights.model(rounds=rounds), CpuAcc(1, isa))
    clean, x[1, 40], x[2, 3], x[3], x[4] = model.run(x)["y"], np.nan, np.inf, 0, 1e-44
    found = model.run(x)["y"]
    assert not np.isfinite(found[1:3]).any()
    assert (found[3] == 0).all() and (np.abs(found[4]) < 1e-38).all()
    assert_same_bits(found[[0, 5, 6]], clean[[0, 5, 6]])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_floats_that_16_bits_hold_stay_in_16_bits(isa, dtype):
    net, weights = Net(), floats(250, 270).astype(dtype).astype(np.float32)
    content = net.build(y=net.Relu(net.Add(net.MatMul(net.input("x", ["rows", 250]), weights), weights[0])))
    model = load_on(content, CpuAcc(2, isa))
    for x in (floats(rows, 250) for rows in ROWS):
        assert_close(model.run(x)["y"], np.maximum(x.astype(float) @ weights + weights[0], 0).astype(np.float32), 2e-6)
    assert kernels_of(model, x).endswith(f"x 270 in {np.dtype(dtype).name}")


@pytest.mark.parametrize("rows", [1, 4])
def test_a_long_sum_of_equal_terms_stays_accurate(isa, rows):
    net, depth = Net(), 2**16
    content = net.build(y=net.MatMul(net.input("x", [rows, depth]), np.ones((depth, 2), np.float32)))
    found = load_on(content, CpuAcc(1, isa)).run(np.full((rows, depth), 0.1, np.float32))["y"]
    assert_close(found, np.full((rows, 2), 0.1 * depth, np.float32), 4e-6)


def test_products_of_the_same_rows_round_them_once():
    net = Net()
    x = net.input("x", [5, 96])
    content = net.build(y=Blocks(40, 96).product(net, x, rounds=True), z=Blocks(24, 96).product(net, x, rounds=True))
    assert kernels_of(load_on(content, CpuAcc(1)), floats(5, 96)).count("round to int8") == 1
