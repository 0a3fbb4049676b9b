"""Small models for the tests of the runtime, and a way to run a script in a process of its own."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.support.onnx import Net, body, floats
from tests.support.tflite import constant, feed, op
from tests.support.tflite_programs import Program, assign, handle, initializer, read

WEIGHTS, BIAS = floats(16, 8), floats(8)


def dense():
    """`x` [batch, 16] to `y`, through the layers dense, shift and relu."""
    net = Net()
    product = net.MatMul(net.input("x", ["batch", 16]), WEIGHTS, name="dense")
    return net.build(y=net.Relu(net.Add(product, BIAS, name="shift"), name="relu"))


def dense_of(x):
    return np.maximum(x @ WEIGHTS + BIAS, 0)


def counter():
    """Counts to `goal`, one round at a time. It never gets to a negative one."""

    def round_(net, _, __, count):
        more = net.Add(count, 1)
        return [net.Not(net.Equal(more, "goal")), more]

    net, inputs = Net(), {"number": (np.int64, []), "holds": (bool, []), "count": (np.int64, [])}
    net.input("goal", [], np.int64)
    return net.build(total=net.Loop(None, True, 0, body=body("loop", inputs, round_)))


PRICES = np.float32([1, 10, 100])


def till():
    """Adds the price of an item to a running total, and gives that."""
    item, variable = feed([0], name="item"), handle("total")
    total = op("ADD", read(variable), op("GATHER", constant(PRICES), item), name="total")
    return Program([item], [total], [initializer(total=constant(np.float32([0.5]))), assign(variable, total)]).content


def output_of(script, *arguments):
    """It can import `tests`."""
    line = [sys.executable, "-c", script, *map(str, arguments)]
    result = subprocess.run(line, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()
