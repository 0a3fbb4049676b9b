"""Random depthwise layers of bytes, whose results are their int32 sums, so that no rounding hides a wrong one."""

import numpy as np

from tests.support.onnx import Net
from tests.support.tflite import random


def integer_layer(seed):
    """Return a model and the feeds for some runs. Every third has a dynamic plane."""
    rng = np.random.default_rng(seed)
    dtype, weights_type = [np.int8, np.uint8][seed % 2], [np.int8, np.uint8][seed // 2 % 2]
    size = [int(rng.integers(1, 4)), int(rng.choice([1, 2, 3, 3, 3, 4, 5, 7]))]
    strides, dilations = (rng.choice([1, 1, 1, 2, 2, 3], 2).tolist() for _ in range(2))
    pads, channels = rng.integers(0, 5, 4).tolist(), int(rng.choice([3, 4, 7, 8, 19, 24, 40, 136]))

    def feeds():
        least = (np.array(size) - 1) * dilations + 1 - pads[:2] - np.array(pads[2:])
        return {"x": random(rng, (2, *np.maximum(least, 1) + rng.integers(0, [4, 26]), channels), dtype)}

    is_dynamic = seed % 3 == 2
    runs = [feeds() for _ in range(4 if is_dynamic else 1)]
    weights = random(rng, (channels, 1, *size), weights_type)
    weights.flat[:2] = np.iinfo(weights_type).min, np.iinfo(weights_type).max
    zeros = random(rng, (1,), dtype)[0], weights_type(rng.choice([0, 113, 255]) if weights_type is np.uint8 else 0)
    net = Net()
    x = net.input("x", [2, "height", "width", channels] if is_dynamic else runs[0]["x"].shape, dtype)
    window = {"strides": strides, "dilations": dilations, "pads": pads}
    y = net.ConvInteger(net.Transpose(x, perm=[0, 3, 1, 2]), weights, *zeros, group=channels, **window)
    return net.build(y=net.Transpose(y, perm=[0, 2, 3, 1])), runs
