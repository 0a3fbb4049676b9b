"""Seeded small ONNX graphs that mix movement, elementwise work, reductions, windows and products."""

import math
from dataclasses import dataclass

import numpy as np

from tests.support.onnx import Net

SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 24, 33, 70]
MOST_ELEMENTS = 60_000


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple

    @property
    def rank(self):
        return len(self.shape)


class RandomGraph:
    """`model` and `feeds`. Half of the graphs declare some sizes dynamic. Values stay of the order of 1."""

    def __init__(self, seed, length=10):
        self.random, self.net, self.feeds = np.random.default_rng(seed), Net(), {}
        self.is_dynamic = seed % 2 == 1
        self.tensors = [self.input(self.shape(self.pick([2, 3, 4, 4])))]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        while len(self.tensors) <= length:
            made = self.pick(steps)(self.tensors[-1] if self.random.random() < 0.8 else self.pick(self.tensors))
            if made is not None and math.prod(made.shape) <= MOST_ELEMENTS:
                self.tensors.append(made)
        chosen = {self.tensors[-1], self.pick(self.tensors[1:])}
        self.model = self.net.build(**{f"y{i}": each.name for i, each in enumerate(self.tensors) if each in chosen})

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def shape(self, rank):
        while math.prod(shape := tuple(self.pick(SIZES) for _ in range(rank))) > MOST_ELEMENTS // 4:
            pass
        return shape

    def values(self, *shape, scale=1.0):
        return np.asarray(self.random.standard_normal(shape) * scale, np.float32)

    def feed(self, array):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = array
        declared = [None if self.is_dynamic and self.random.random() < 0.5 else size for size in array.shape]
        return self.net.input(name, declared, array.dtype)

    def input(self, shape):
        return Tensor(self.feed(self.values(*shape)), tuple(shape))

    def operand(self, *shape, scale=1.0):
        array = self.values(*shape, scale=scale)
        return array if self.random.random() < 0.6 else self.feed(array)

    def add_unary(self, x):
        return Tensor(self.net.node(self.pick(["Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Erf"]), x.name), x.shape)

    def add_binary(self, x):
        shape = [size if self.random.random() < 0.6 else 1 for size in x.shape][self.random.integers(x.rank + 1) :]
        return Tensor(self.net.node(self.pick(["Add", "Sub", "Mul", "Max"]), x.name, self.operand(*shape)), x.shape)

    def add_residual(self, x):
        def fits(other):
            return other.rank == x.rank and all(a in (1, b) for a, b in zip(other.shape, x.shape, strict=True))

        other = self.pick([each for each in self.tensors if fits(each)])
        return Tensor(self.net.node(self.pick(["Add", "Sub", "Min"]), other.name, x.name), x.shape)

    def add_transpose(self, x):
        order = self.random.permutation(x.rank).tolist()
        return Tensor(self.net.Transpose(x.name, perm=order), tuple(x.shape[axis] for axis in order))

    def add_reshape(self, x):
        left, shape = math.prod(x.shape), []
        for _ in range(self.pick([1, 2, 3])):
            shape.append(self.pick([n for n in range(1, min(left, 100) + 1) if left % n == 0]))
            left //= shape[-1]
        return Tensor(self.net.Reshape(x.name, [-1, *shape]), (left, *shape))

    def add_slice(self, x):
        axis, step = int(self.random.integers(x.rank)), self.pick([1, 1, 2, 3, 5, -1, -2])
        start = int(self.random.integers(x.shape[axis]))
        count = len(range(x.shape[axis])[start::step])
        name = self.net.Slice(x.name, [start], [2**62 if step > 0 else -(2**62)], [axis], [step])
        return Tensor(name, (*x.shape[:axis], count, *x.shape[axis + 1 :]))

    def add_pad(self, x):
        before, after = self.random.choice([0, 0, 1, 3], (2, x.rank)).tolist()
        name = self.net.Pad(x.name, before + after, self.pick([0.0, 0.5]))
        return Tensor(name, tuple(map(sum, zip(before, x.shape, after, strict=True))))

    def add_concat(self, x):
        axis = int(self.random.integers(x.rank))
        other = self.pick([each for each in self.tensors if each.shape == x.shape])
        return Tensor(
            self.net.Concat(x.name, other.name, axis=axis), (*x.shape[:axis], 2 * x.shape[axis], *x.shape[axis + 1 :])
        )

    def add_expand(self, x):
        shape = tuple(self.pick(SIZES) if size == 1 else size for size in x.shape)
        return Tensor(self.net.Expand(x.name, list(shape)), shape)

    def add_gather(self, x):
        axis, picks = int(self.random.integers(x.rank)), self.shape(self.pick([1, 1, 2]) if x.rank < 4 else 1)
        indices = self.random.integers(-x.shape[axis], x.shape[axis], picks)
        name = self.net.Gather(x.name, indices if self.random.random() < 0.5 else self.feed(indices), axis=axis)
        return Tensor(name, (*x.shape[:axis], *picks, *x.shape[axis + 1 :]))

    def add_reduce(self, x):
        axes = sorted({int(axis) for axis in self.random.integers(x.rank, size=2)[: self.pick([1, 2])]})
        keep = len(axes) == x.rank or self.random.random() < 0.7
        name = self.net.node(self.pick(["ReduceMean", "ReduceMax", "ReduceMin"]), x.name, axes, keepdims=int(keep))
        return Tensor(
            name, tuple(1 if axis in axes else n for axis, n in enumerate(x.shape) if keep or axis not in axes)
        )

    def add_softmax(self, x):
        return Tensor(self.net.Softmax(x.name, axis=self.pick([-1, -1, *range(x.rank)])), x.shape)

    def add_norm(self, x):
        return Tensor(self.net.LayerNormalization(x.name, self.values(x.shape[-1]), epsilon=0.1), x.shape)

    def add_matmul(self, x):
        if x.rank < 2:
            return None
        depth, columns = x.shape[-1], self.pick(SIZES)
        batch = [size if self.random.random() < 0.4 else 1 for size in x.shape[:-2]]
        return Tensor(
            self.net.MatMul(x.name, self.operand(*batch, depth, columns, scale=depth**-0.5)), (*x.shape[:-1], columns)
        )

    def window(self, x, *, dilations):
        """Attributes of a window that fits, and the spatial shape that it gives."""
        axes = []
        for length in x.shape[2:]:
            size, stride, dilation = self.pick([1, 2, 3, 3, 5]), self.pick([1, 1, 2, 3]), self.pick(dilations)
            before, after = self.random.integers(size, size=2).tolist()
            if length + before + after <= (size - 1) * dilation:
                size, before, after = 1, 0, 0
            axes.append(
                (
                    size,
                    stride,
                    dilation,
                    before,
                    after,
                    (length + before + after - (size - 1) * dilation - 1) // stride + 1,
                )
            )
        sizes, strides, dilations, before, after, output = zip(*axes, strict=True)
        return {"kernel_shape": sizes, "strides": strides, "dilations": dilations, "pads": before + after}, output

    def add_pool(self, x):
        if x.rank < 3:
            return None
        attributes, output = self.window(x, dilations=[1])
        return Tensor(
            self.net.node(self.pick(["MaxPool", "AveragePool"]), x.name, **attributes), (*x.shape[:2], *output)
        )

    def add_conv(self, x):
        if x.rank < 3 or x.shape[1] > 200:
            return None
        attributes, output = self.window(x, dilations=[1, 1, 2])
        channels = x.shape[1]
        groups = self.pick([1, channels, self.pick([n for n in range(1, channels + 1) if channels % n == 0])])
        outputs = groups * self.pick([1, 1, 2] if groups == channels > 1 else SIZES)
        filter_ = (channels // groups, *attributes["kernel_shape"])
        weights = self.values(outputs, *filter_, scale=math.prod(filter_) ** -0.5)
        name = self.net.Conv(x.name, weights, self.values(outputs), group=groups, **attributes)
        return Tensor(name, (x.shape[0], outputs, *output))
