import numpy as np
import pytest

from ulna.ir.control import While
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
    assert any(isinstance(node.op, While) for node in ordered(results)) == is_loop
