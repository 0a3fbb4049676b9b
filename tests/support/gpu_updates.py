"""Updates two caches, in launches that they share with other work. Run it to check that on one device."""

import numpy as np
import pytest

import ulna
from tests.support.gpu_templates import gpu_with
from tests.support.onnx import floats
from tests.support.targets import model_on
from ulna.backends.gpu_acc import open_device
from ulna.ir.scalar.dtypes import FLOAT32, INT64
from ulna.layers.builder import Builder, input_port, output_port
from ulna.layers.nn.attention import with_new_rows
from ulna.layers.tensor.elementwise import call
from ulna.layers.tensor.movement import move_axis, reshape

FUNCTIONS = {"neg": np.negative, "abs": np.abs}


def graph():
    declared = {"x": (FLOAT32, ["rows", 8]), "cache": (FLOAT32, [1, 2, "room", 4]), "start": (INT64, [1, 1])}
    with Builder() as builder:
        ports = [input_port(name, *each) for name, each in declared.items()]
        x, cache, start = (port.node for port in ports)
        heads = move_axis(reshape(x, (1, x.shape[0], 2, 4)), 1, 2)
        caches = {name: call(name, cache) for name in FUNCTIONS}
        results = {name: with_new_rows(each, call(name, heads), start, 2) for name, each in caches.items()}
        return builder.finish(ports, [output_port(name, node) for name, node in results.items()])


def check():
    """Return the model, and feeds for it."""
    model = model_on(graph(), [gpu_with()])
    for rows, start in ((1, 4), (0, 2), (3, 1)):
        feeds = {"x": floats(rows, 8), "cache": floats(1, 2, 5, 4), "start": np.int64([[start]])}
        expected = feeds["cache"].copy()
        expected[0, :, start : start + rows] = feeds["x"].reshape(rows, 2, 4).swapaxes(0, 1)
        for name, found in model.run(feeds).items():
            np.testing.assert_array_equal(found, FUNCTIONS[name](expected))
    with pytest.raises(ulna.InputError, match="index 5"):
        model.run(feeds | {"start": [[3]]})
    return model, feeds


if __name__ == "__main__":
    check()
    print(open_device(None).name)
