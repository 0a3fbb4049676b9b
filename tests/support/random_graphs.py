"""Seeded small ONNX graphs that mix movement, indexing, elementwise work, reductions, windows and products.

Each graph has two runs. A size is therefore a pair, one number for each run, and a shape is an array `[rank, 2]`.
"""

import contextlib
import math
from dataclasses import dataclass

import numpy as np

from tests.support.onnx import Net

SIZES = (1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 24, 33, 70)


class UnfitError(Exception):
    """The layer that was drawn cannot take this tensor, so another is drawn."""


def require(condition):
    if not condition:
        raise UnfitError


def shape_of(*sizes):
    """From numbers, which hold for both runs, and pairs."""
    return np.array([np.broadcast_to(size, 2) for size in sizes], int).reshape(-1, 2)


def is_fixed(sizes):
    return np.all(sizes[..., 0] == sizes[..., 1])


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: np.ndarray
    integers: str | None = None
    """The tensor that this one is dequantized from."""

    @property
    def rank(self):
        return len(self.shape)

    def with_axis(self, axis, *sizes):
        return shape_of(*self.shape[:axis], *sizes, *self.shape[axis + 1 :])


class RandomGraph:
    """`model`, and the feeds of its two `runs`. Values stay of the order of 1.

    Half of the graphs have sizes that change between the runs. A quantized graph has integers at both ends and after
    most layers; its `probed_model` has every one of those as an output.
    """

    sizes = SIZES
    most_elements = 60_000
    interpolated_share = 0.6

    def __init__(self, seed, length=10, *, is_quantized=False):
        self.random, self.net, self.runs = np.random.default_rng(seed), Net(), ({}, {})
        self.is_dynamic, self.is_quantized = seed % 2 == 1, is_quantized
        self.tensors = [self.operand(self.first_shape(), is_fed=True)]
        steps = self.steps()
        while len(self.tensors) <= length:
            with contextlib.suppress(UnfitError):
                made = self.pick(steps)(self.tensors[-1] if self.chance(0.8) else self.pick(self.tensors))
                require(made.shape.prod(0).max() <= self.most_elements)
                self.tensors.append(self.rounded(made) if self.chance(0.8) else made)
        outputs = {f"y{i}": self.output(self.tensors[i]) for i in (self.pick(range(1, length)), length)}
        names = {name: each.integers or each.name for name, each in outputs.items()}
        probes = [node.output[0] for node in self.net.nodes if node.op_type == "QuantizeLinear"]
        self.model = self.net.build(**names)
        self.probed_model = self.net.build(**names, **{each: each for each in probes if each not in names.values()})

    # Choices

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, probability):
        return self.random.random() < probability

    def steps(self):
        return [getattr(self, name) for name in dir(self) if name.startswith("add_")]

    def first_shape(self):
        return self.new_shape(self.pick([2, 3, 4, 4]), may_vary=self.is_dynamic)

    def new_shape(self, rank, *, may_vary=False):
        while True:
            counts = (1 + (may_vary and self.chance(0.5)) for _ in range(rank))
            shape = shape_of(*(self.random.choice(self.sizes, count) for count in counts))
            if shape.prod(0).max() <= self.most_elements // 4:
                return shape

    def indices(self, size, *shape):
        """They are in range in both runs, and count from either end."""
        require(size.min())
        return self.random.integers(-size.min(), size.min(), shape)

    def reduced_axes(self, x):
        return sorted({self.pick(range(x.rank)) for _ in range(self.pick([1, 2]))})

    def window(self, x, *, dilations):
        """Attributes of a window that fits, and the spatial shape that it gives."""
        require(x.rank >= 3 and x.shape[1:].all())
        axes = []
        for length in x.shape[2:]:
            size, stride, dilation = self.pick([1, 2, 3, 3, 5]), self.pick([1, 1, 2, 3]), self.pick(dilations)
            before, after = self.random.integers(size, size=2).tolist()
            if length.min() + before + after <= (size - 1) * dilation:
                size, before, after = 1, 0, 0
            count = (length + before + after - (size - 1) * dilation - 1) // stride + 1
            axes.append((size, stride, dilation, before, after, count))
        sizes, strides, dilations, before, after, output = zip(*axes, strict=True)
        return {"kernel_shape": sizes, "strides": strides, "dilations": dilations, "pads": before + after}, output

    def grouping(self, x):
        """How many groups a convolution has, and how many outputs."""
        channels = int(x.shape[1, 0])
        groups = self.pick([1, channels, self.pick([n for n in range(1, channels + 1) if channels % n == 0])])
        return groups, groups * self.pick([1, 1, 2] if groups == channels > 1 else [n for n in self.sizes if n])

    # Operands

    def values(self, *shape, scale=1.0):
        return np.asarray(self.random.standard_normal(shape) * scale, np.float32)

    def fill(self):
        return self.pick([0.0, 0.5])

    def feed(self, *arrays, are_indices=False):
        """An input, with its array for each run."""
        name = f"x{len(self.runs[0])}"
        for feeds, array in zip(self.runs, arrays, strict=True):
            feeds[name] = array
        sizes = zip(*(array.shape for array in arrays), strict=True)
        declared = [None if a != b or (self.is_dynamic and self.chance(0.3)) else a for a, b in sizes]
        if are_indices:
            declared[-1] = arrays[0].shape[-1]  # for GatherND and ScatterND, this size decides a rank
        return self.net.input(name, declared, arrays[0].dtype)

    def fed_or_constant(self, indices):
        return indices if self.chance(0.5) else self.feed(indices, indices, are_indices=True)

    def quantization(self, scale=1.0):
        dtype, middle = self.pick([(np.int8, 0), (np.uint8, 128)])
        return np.float32(self.pick([0.02, 0.025, 0.03, 2**-5]) * scale), dtype(middle + self.random.integers(-9, 10))

    def quantized(self, array, unit, zero):
        return np.asarray(np.clip(np.rint(array / unit), -110, 110) + int(zero), zero.dtype)

    def operand(self, shape, scale=1.0, *, is_fed=False):
        arrays = [self.values(*sizes, scale=scale) for sizes in shape.T]
        if self.is_quantized:
            unit, zero = self.quantization(scale)
            arrays = [self.quantized(each, unit, zero) for each in arrays]
        is_constant = is_fixed(shape) and not is_fed and self.chance(0.6)
        name = self.net.constant(arrays[0]) if is_constant else self.feed(*arrays)
        return (
            Tensor(self.net.DequantizeLinear(name, unit, zero), shape, name)
            if self.is_quantized
            else Tensor(name, shape)
        )

    def weights(self, *shape, terms, axis):
        """For sums of this many terms. Quantized weights often have a scale for each place on `axis`."""
        if not self.is_quantized:
            return self.values(*shape, scale=terms**-0.5)
        scales = np.float32(self.random.uniform(0.01, 0.02, shape[axis] if self.chance(0.6) else ()) * terms**-0.5)
        return self.net.DequantizeLinear(self.random.integers(-127, 128, shape, np.int8), scales, axis=axis)

    def biased(self, x, weights, outputs):
        """A convolution's three operands."""
        return self.rounded(x).name, weights, self.values(outputs)

    def rounded(self, x):
        """In a quantized graph, `x` after a trip through integers."""
        if not self.is_quantized or x.integers:
            return x
        quantization = self.quantization()
        integers = self.net.QuantizeLinear(x.name, *quantization)
        return Tensor(self.net.DequantizeLinear(integers, *quantization), x.shape, integers)

    def output(self, x):
        return self.rounded(x)

    # Elementwise layers

    def add_unary(self, x):
        return Tensor(self.net.node(self.pick(["Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Erf"]), x.name), x.shape)

    def add_binary(self, x):
        shape = shape_of(*(size if self.chance(0.6) else 1 for size in x.shape))[self.random.integers(x.rank + 1) :]
        return Tensor(self.net.node(self.pick(["Add", "Sub", "Mul", "Max"]), x.name, self.operand(shape).name), x.shape)

    def add_residual(self, x):
        def fits(other):
            return other.rank == x.rank and np.all((other.shape == 1) | (other.shape == x.shape))

        other = self.pick([each for each in self.tensors if fits(each)])
        return Tensor(self.net.node(self.pick(["Add", "Sub", "Min"]), other.name, x.name), x.shape)

    # Movement

    def add_transpose(self, x):
        order = self.random.permutation(x.rank).tolist()
        return Tensor(self.net.Transpose(x.name, perm=order), x.shape[order])

    def add_reshape(self, x):
        left, shape = x.shape.prod(0), []
        for _ in range(self.pick([1, 2, 3])):
            shape.append(self.pick([n for n in range(1, 101) if math.gcd(*left) % n == 0]))
            left = left // shape[-1]
        return Tensor(self.net.Reshape(x.name, [-1, *shape]), shape_of(left, *shape))

    def add_slice(self, x):
        axis, step = self.pick(range(x.rank)), self.pick([1, 1, 2, 3, 5, -1, -2])
        start = int(self.indices(x.shape[axis]))
        name = self.net.Slice(x.name, [start], [2**62 if step > 0 else -(2**62)], [axis], [step])
        return Tensor(name, x.with_axis(axis, [len(range(size)[start::step]) for size in x.shape[axis]]))

    def add_pad(self, x):
        amounts = self.random.choice([0, 0, 1, 3], (2, x.rank))
        value, mode = self.fill(), self.pick(["constant"] * 3 + ["edge"])
        require(mode == "constant" or x.shape.all())
        return Tensor(self.net.Pad(x.name, amounts.ravel(), value, mode=mode), x.shape + amounts.sum(0)[:, None])

    def add_concat(self, x):
        axis = self.pick(range(x.rank))
        other = self.pick([each for each in self.tensors if np.array_equal(each.shape, x.shape)])
        return Tensor(self.net.Concat(x.name, other.name, axis=axis), x.with_axis(axis, 2 * x.shape[axis]))

    def add_expand(self, x):
        sizes = [self.pick(self.sizes) if np.all(size == 1) else 1 for size in x.shape]
        return Tensor(self.net.Expand(x.name, sizes), x.shape * shape_of(*sizes))

    # Indexing

    def add_gather(self, x):
        axis, picks = self.pick(range(x.rank)), self.new_shape(self.pick([1, 1, 2]) if x.rank < 4 else 1)[:, 0]
        indices = self.fed_or_constant(self.indices(x.shape[axis], *picks))
        return Tensor(self.net.Gather(x.name, indices, axis=axis), x.with_axis(axis, *picks))

    def coordinates(self, x):
        """Indices for GatherND or ScatterND, with duplicates, and the shape of what they pick."""
        depth, count = 1 + self.pick(range(x.rank)), self.pick(self.sizes)
        indices = np.stack([self.indices(size, count) for size in x.shape[:depth]], -1)
        return self.fed_or_constant(indices), shape_of(count, *x.shape[depth:])

    def add_gather_nd(self, x):
        indices, shape = self.coordinates(x)
        return Tensor(self.net.GatherND(x.name, indices), shape)

    def add_scatter_nd(self, x):
        (indices, shape), kind = self.coordinates(x), self.pick(["none", "add", "max"])
        return Tensor(self.net.ScatterND(x.name, indices, self.operand(shape).name, reduction=kind), x.shape)

    def add_by_elements(self, x):
        axis = self.pick(range(x.rank))
        shape = x.with_axis(axis, self.pick(self.sizes)).min(1)
        indices = self.fed_or_constant(self.indices(x.shape[axis], *shape))
        if self.chance(0.5):
            return Tensor(self.net.GatherElements(x.name, indices, axis=axis), shape_of(*shape))
        updates, kind = self.operand(shape_of(*shape)).name, self.pick(["none", "add", "min"])
        return Tensor(self.net.ScatterElements(x.name, indices, updates, axis=axis, reduction=kind), x.shape)

    def add_resize(self, x):
        require(x.rank == 4 and x.shape.all())
        scales = np.float32([1, 1, *(self.pick([1.5, 2, 3, 0.5 if size.min() > 1 else 1]) for size in x.shape[2:])])
        options = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        if self.chance(self.interpolated_share):
            places = self.pick(["asymmetric", "half_pixel"])
            options = {"mode": self.pick(["linear", "linear", "cubic"]), "coordinate_transformation_mode": places}
        return Tensor(self.net.Resize(x.name, None, scales, **options), (x.shape * scales[:, None]).astype(int))

    # Sums

    def add_reduce(self, x, kinds=("ReduceMean", "ReduceMax", "ReduceMin")):
        axes = self.reduced_axes(x)
        keep = len(axes) == x.rank or self.chance(0.7)
        name = self.net.node(self.pick(kinds), x.name, axes, keepdims=int(keep))
        sizes = (1 if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes)
        return Tensor(name, shape_of(*sizes))

    def add_cumsum(self, x):
        axis = self.pick(range(x.rank))
        name = self.net.CumSum(x.name, axis, exclusive=self.pick([0, 1]), reverse=self.pick([0, 1]))
        return Tensor(self.net.Mul(name, 1 / int(x.shape[axis].max(initial=1))), x.shape)

    def add_softmax(self, x):
        kind, axis = self.pick(["Softmax", "Softmax", "LogSoftmax"]), self.pick([-1, -1, *range(x.rank)])
        return Tensor(self.net.node(kind, x.name, axis=axis), x.shape)

    def add_norm(self, x):
        return Tensor(self.net.LayerNormalization(x.name, self.operand(x.shape[-1:]).name, epsilon=0.1), x.shape)

    def add_pool(self, x):
        attributes, output = self.window(x, dilations=[1])
        name = self.net.node(self.pick(["MaxPool", "AveragePool"]), x.name, **attributes)
        return Tensor(name, shape_of(*x.shape[:2], *output))

    # Products

    def add_matmul(self, x):
        require(x.rank >= 2)
        depth, columns = x.shape[-1], self.pick(self.sizes)
        batch = [size if self.chance(0.4) else 1 for size in x.shape[:-2]]
        other = self.operand(shape_of(*batch, depth, columns), scale=max(depth.max(), 1) ** -0.5)
        return Tensor(self.net.MatMul(self.rounded(x).name, other.name), x.with_axis(x.rank - 1, columns))

    def add_conv(self, x):
        require(has_channels(x))
        (attributes, output), (groups, outputs) = self.window(x, dilations=[1, 1, 2]), self.grouping(x)
        filter_ = (x.shape[1, 0] // groups, *attributes["kernel_shape"])
        weights = self.weights(outputs, *filter_, terms=math.prod(filter_), axis=0)
        name = self.net.Conv(*self.biased(x, weights, outputs), group=groups, **attributes)
        return Tensor(name, shape_of(x.shape[0], outputs, *output))

    def add_transposed_conv(self, x):
        require(has_channels(x))
        (groups, outputs), channels = self.grouping(x), x.shape[1, 0]
        size, strides, dilations = (
            self.random.choice(each, x.rank - 2) for each in ([1, 2, 3, 4], [1, 2, 3], [1, 1, 2])
        )
        pads = self.random.integers((size + 1) // 2, size=(2, x.rank - 2))
        output = (x.shape[2:] - 1) * strides[:, None] + ((size - 1) * dilations + 1 - pads.sum(0))[:, None]
        weights = self.weights(channels, outputs // groups, *size, terms=channels // groups * size.prod(), axis=1)
        attributes = {"strides": strides.tolist(), "dilations": dilations.tolist(), "pads": pads.ravel().tolist()}
        name = self.net.ConvTranspose(*self.biased(x, weights, outputs), group=groups, **attributes)
        return Tensor(name, shape_of(x.shape[0], outputs, *output))


def has_channels(x):
    return x.rank >= 3 and is_fixed(x.shape[1]) and x.shape[1, 0] <= 200 and x.shape[1:].all()
