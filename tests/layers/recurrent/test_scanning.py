import numpy as np
import pytest

from tests.support.onnx import Net, assert_agrees, floats
from ulna.ir.control import Control
from ulna.ir.graph import ordered
from ulna.ir.scalar.dtypes import FLOAT32
from ulna.layers.builder import Builder, constant, input_port
from ulna.layers.nn.linear import matmul
from ulna.layers.recurrent.scanning import scan
from ulna.layers.tensor.elementwise import add


@pytest.mark.parametrize(
    ("steps", "width", "is_loop"), [(64, 8, False), (65, 8, True), (None, 8, True), (64, 1024, True), (1, 4096, False)]
)
def test_only_a_short_sequence_with_small_weights_is_unrolled(steps, width, is_loop):
    with Builder():
        x, weights = input_port("x", FLOAT32, [steps, 1, width]).node, constant(np.zeros((width, width), FLOAT32))
        results = scan(
            lambda _, y, each: [matmul(add(y, each), weights)], [x], [constant([[0] * width], FLOAT32)], [weights]
        )
    assert any(isinstance(node.op, Control) for node in ordered(results)) == is_loop


@pytest.mark.parametrize("lengths", [[66], [67], [1, 15, 16, 17, 32, 45]], ids=["whole blocks", "a rest", "dynamic"])
def test_a_long_sequence_in_blocks_gives_what_its_steps_would(target, lengths):
    net, size = Net(), 5
    x = net.input("x", [lengths[0] if len(lengths) == 1 else "steps", "batch", size])
    weights = [floats(2, 4 * size, size, seed=seed) for seed in range(2)]
    ends = net.input("ends", ["batch"], np.int32)
    y, h, c = net.LSTM(x, *weights, None, ends, hidden_size=size, direction="bidirectional", outputs=3)
    runs = ({"x": floats(length, 2, size), "ends": np.int32([length, length // 2 + 1])} for length in lengths)
    assert_agrees(target, net.build(y=y, h=h, c=c), *runs)
