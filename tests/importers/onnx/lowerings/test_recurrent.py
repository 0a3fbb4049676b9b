import numpy as np
import pytest

from tests.support.onnx import Net, assert_agrees, floats

GATES, HIDDEN = {"RNN": 1, "GRU": 3, "LSTM": 4}, 5


@pytest.mark.parametrize(
    ("op", "steps", "has_lengths", "options"),
    [
        ("LSTM", 3, False, {}),
        ("LSTM", "steps", True, {"direction": "bidirectional", "clip": 0.7}),
        ("LSTM", 3, False, {"input_forget": 1, "activations": ["Sigmoid", "Softsign", "Relu"]}),
        ("GRU", 3, True, {"direction": "reverse"}),
        ("GRU", "steps", False, {"linear_before_reset": 1}),
        ("RNN", 3, False, {"direction": "bidirectional"}),
    ],
)
def test_a_recurrent_layer(target, op, steps, has_lengths, options):
    net, count, width = Net(), 1 + (options.get("direction") == "bidirectional"), GATES[op] * HIDDEN
    weights = [floats(count, width, 4), floats(count, width, HIDDEN) / 2, floats(count, 2 * width)]
    lengths, state = np.array([3, 2], np.int32) if has_lengths else None, floats(count, 2, HIDDEN)
    more = [-state, floats(count, 3 * HIDDEN)] if op == "LSTM" else []
    operands = [net.input("x", [steps, 2, 4]), *weights, lengths, state, *more]
    results = net.node(op, *operands, hidden_size=HIDDEN, outputs=2 + (op == "LSTM"), **options)
    runs = ({"x": floats(length, 2, 4)} for length in ([3] if steps == 3 else [3, 7]))
    assert_agrees(target, net.build(**{f"y{i}": each for i, each in enumerate(results)}), *runs)
