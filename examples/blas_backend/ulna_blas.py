"""A backend for Ulna whose accelerator is NumPy's BLAS. It takes float32 products, with their biases and ReLUs.

pip install ./examples/blas_backend
model = ulna.load("net.onnx", backends=["Blas", "CpuAcc"])
"""

import functools

import numpy as np

ELEMENTWISE = {"add": np.add, "multiply": np.multiply, "minimum": np.minimum, "maximum": np.maximum}


class Blas:
    api_version = (1, 0)

    def validate(self, layer):
        if layer.op not in ("convolution", "matmul", *ELEMENTWISE):
            return f"it has no kernel for {layer.op}"
        if any(tensor.dtype != np.float32 for tensor in layer.inputs):
            return "it takes only float32"
        if layer.op == "convolution":
            if layer.attributes["groups"] != 1:
                return "it takes no groups"
            # A size of None is dynamic. Such a layer comes here again, with numbers, before it is compiled.
            if any(amount is not None and amount < 0 for pair in layer.attributes["padding"] for amount in pair):
                return "it cannot crop"
        return None

    def compile(self, partition):
        kernels = [(layer, kernel_for(layer)) for layer in partition.layers]
        constants = {each: each.array for layer in partition.layers for each in layer.inputs if each.array is not None}

        def workload(*inputs):
            # All that a run writes is local to the call, so runs can overlap.
            arrays = constants | dict(zip(partition.inputs, inputs, strict=True))
            for layer, kernel in kernels:
                arrays[layer.output] = kernel(*(arrays[each] for each in layer.inputs))
            return [arrays[each] for each in partition.outputs]

        return workload


def kernel_for(layer):
    if layer.op == "convolution":
        return functools.partial(convolve, layer.attributes, layer.output.shape)
    return np.matmul if layer.op == "matmul" else ELEMENTWISE[layer.op]


def convolve(attributes, shape, x, weights):
    """One matrix product for each tap of the window."""
    padded, total = np.pad(x, [(0, 0), *attributes["padding"], (0, 0)]), np.zeros(shape, np.float32)
    for tap in np.ndindex(weights.shape[:-2]):
        axes = zip(tap, attributes["dilations"], attributes["strides"], shape[1:-1], strict=True)
        under_tap = (slice(at * dilation, at * dilation + n * stride, stride) for at, dilation, stride, n in axes)
        total += padded[:, *under_tap] @ weights[tap]
    return total
