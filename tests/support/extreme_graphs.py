"""Random graphs at the edges of what a model may hold. `tests.support.oracle` says what they may give."""

import numpy as np
from onnx import numpy_helper

from tests.support.bounds import LARGEST
from tests.support.onnx import element_type
from tests.support.random_graphs import RandomGraph, Tensor, has_channels, is_fixed, require, shape_of

FINITE = (0, 1e-40, 1e-30, 1e9, -1e9, 2**31, 1e30, LARGEST, -LARGEST)
SPECIAL = (*FINITE, np.inf, -np.inf, np.nan)


class ExtremeValues(RandomGraph):
    """Huge and tiny numbers, outliers, infinities and NaN, masks and whole numbers, in feeds and in constants."""

    interpolated_share = 0  # the standard does not say whether a neighbour of weight 0 passes on its NaN
    length = 6
    layers = ""
    """The steps to draw from, each as often as it is named. By default all of them."""

    def __init__(self, seed, **options):
        super().__init__(seed, self.length, **options)

    def steps(self):
        return [getattr(self, f"add_{name}") for name in self.layers.split()] or super().steps()

    def values(self, *shape, scale=1.0, specials=SPECIAL):
        usual, count = super().values(*shape, scale=scale), max(np.prod(shape), 1)
        chances = self.random.random(shape)
        draw = self.pick(
            [
                *[lambda: usual] * 3,
                *[lambda: np.where(chances < 2 / count, self.random.choice(specials, shape), usual)] * 2,
                lambda: usual * 10.0 ** self.pick([-30, -20, -10, 10, 20, 30]),
                lambda: self.random.integers(-3, 4, shape),
                lambda: (chances < 0.1) * 1,
                lambda: np.where(chances < 0.3, self.pick(specials), 0),
            ]
        )
        return np.asarray(draw(), np.float32)

    def weights(self, *shape, terms, axis):
        """They are finite, since the standard does not say whether padding is multiplied by them."""
        if self.is_quantized:
            return super().weights(*shape, terms=terms, axis=axis)
        return self.values(*shape, scale=terms**-0.5, specials=FINITE)

    def fill(self):
        return np.float32(self.pick(SPECIAL))

    def add_factor(self, x):
        """A constant, which a pass may want to fold into the layer before."""
        op, factor = self.pick(["Mul", "Mul", "Div"]), self.pick([3, 9, -0.1, 1e-30, 1e-10, 1e10, 1e30, -LARGEST])
        return Tensor(self.net.node(op, x.name, np.float32(factor)), x.shape)

    def add_scaled_product(self, x):
        return self.add_factor(self.pick([self.add_matmul, self.add_conv])(x))

    def add_trip_through_integers(self, x):
        integers = self.net.Cast(x.name, to=element_type(self.pick([np.int8, np.uint8, np.int32])))
        return Tensor(self.net.Cast(integers, to=element_type(np.float32)), x.shape)

    def add_broadcast(self, x):
        """In each run, either side may have the size of 1."""
        sizes = np.where(x.shape == 1, self.random.choice(self.sizes, x.shape.shape), x.shape)
        shape = np.where(self.random.random(sizes.shape) < 0.4, 1, sizes)
        if not self.is_dynamic:
            shape = shape_of(*shape[:, 0])
        joint = np.where(shape == 1, x.shape, shape)
        require(joint.prod(0).max() <= self.most_elements)
        op, other = self.pick(["Add", "Mul", "Max", "Expand"]), self.operand(shape).name
        return Tensor(self.net.node(op, x.name, self.net.Shape(other) if op == "Expand" else other), joint)

    def add_sum(self, x):
        return self.add_reduce(x, ["ReduceSum"])

    def add_global_pool(self, x):
        require(x.rank >= 3)
        return Tensor(self.net.GlobalAveragePool(x.name), shape_of(*x.shape[:2], *[1] * (x.rank - 2)))

    def add_instance_norm(self, x):
        require(has_channels(x))
        scale, bias = (self.values(x.shape[1, 0]) for _ in range(2))
        return Tensor(self.net.InstanceNormalization(x.name, scale, bias, epsilon=1e-5), x.shape)

    def add_batch_norm(self, x):
        x = self.add_conv(x) if self.chance(0.5) else x
        require(has_channels(x))
        scale, bias, mean, variance = (self.values(x.shape[1, 0], specials=FINITE) for _ in range(4))
        return Tensor(self.net.BatchNormalization(x.name, scale, bias, mean, np.abs(variance), epsilon=1e-5), x.shape)

    def add_3x3_conv(self, x):
        require(x.rank == 4 and has_channels(x))
        channels, outputs = x.shape[1, 0], self.pick([16, 32, 33])
        window = {"kernel_shape": [3, 3], "strides": [1, 1], "dilations": [1, 1], "pads": [1] * 4}
        weights = self.weights(outputs, channels, 3, 3, terms=9 * channels, axis=0)
        name = self.net.Conv(*self.biased(x, weights, outputs), group=1, **window)
        return Tensor(name, x.with_axis(1, outputs))

    def add_attention(self, x):
        require(x.rank >= 2 and x.shape[-2].max() <= 100)
        keys = self.net.Transpose(x.name, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
        scores = self.net.Add(self.net.MatMul(x.name, keys), self.operand(x.shape[-2:-1]).name)
        return Tensor(self.net.MatMul(self.net.Softmax(scores, axis=-1), x.name), x.shape)


class ExtremePictures(ExtremeValues):
    """Convolutions that are large enough for Winograd's method, and the layers that fuse with them."""

    length = 3  # each long sum widens the bounds by the root of its length
    layers = "3x3_conv 3x3_conv 3x3_conv conv transposed_conv factor batch_norm binary residual unary pool"

    def first_shape(self):
        sides = (self.random.choice([16, 21, 30], 1 + self.is_dynamic) for _ in range(2))
        return shape_of(1, self.pick([32, 48, 64]), *sides)


class WholeNumbers(ExtremePictures):
    """Masks and small whole numbers, whose sums are exact however large the factor that follows."""

    length = 4
    layers = "3x3_conv conv transposed_conv scaled_product scaled_product binary residual sum trip_through_integers"

    def first_shape(self):
        return super().first_shape() if self.chance(0.3) else self.new_shape(4, may_vary=self.is_dynamic)

    def values(self, *shape, **_):
        is_kept = self.random.random(shape) < self.pick([0.02, 0.2, 1])
        return np.asarray(is_kept * self.random.integers(self.pick([-3, 1]), 4, shape), np.float32)


class ExtremeScales(ExtremeValues):
    """Quantized graphs whose scales are far apart, and whose zero points, integers and biases reach their limits."""

    layers = (
        "3x3_conv conv transposed_conv matmul binary binary residual factor unary softmax sum reduce pool concat pad"
    )

    def __init__(self, seed):
        super().__init__(seed, is_quantized=True)

    def quantization(self, scale=1.0):
        unit, zero = super().quantization(scale)
        limits = np.iinfo(zero.dtype)
        unit = self.pick([*[unit] * 8, 1e-20, 1e-6, 1, 1e4, 1e20, LARGEST / 256])
        return np.float32(unit), zero.dtype.type(self.pick([zero, zero, limits.min, limits.max]))

    def quantized(self, array, unit, zero):
        limits = np.iinfo(zero.dtype)
        anywhere = self.random.integers(limits.min, limits.max + 1, array.shape)
        chosen = self.pick([anywhere, self.pick([limits.min, limits.max, zero])])
        return np.where(self.random.random(array.shape) < 0.9, chosen, anywhere).astype(zero.dtype)

    def scale_of(self, name):
        (node,) = (each for each in self.net.nodes if each.output[0] == name)
        return next(numpy_helper.to_array(each) for each in self.net.constants if each.name == node.input[1])

    def biased(self, x, weights, outputs):
        x = self.rounded(x).name
        scales = np.resize(self.pick([1, 1, 3]) * self.scale_of(x) * self.scale_of(weights), outputs)
        integers = self.random.choice([0, 1, -1000, 2**31 - 1, -(2**31)], outputs).astype(np.int32)
        return x, weights, self.net.DequantizeLinear(integers, scales, axis=0)

    def output(self, x):
        """Often a float, which must have a float's accuracy."""
        return self.rounded(x) if self.chance(0.5) else x


class ExtremeIntegers(ExtremeValues):
    """Integer arithmetic that wraps, on numbers that no float holds."""

    layers = "binary binary residual broadcast sign sum extreme matmul transpose concat pad gather scatter_nd"

    def __init__(self, seed):
        self.dtype = [np.int32, np.int64][seed // 2 % 2]
        super().__init__(seed)

    def values(self, *shape, scale=1.0):
        limits = np.iinfo(self.dtype)
        edges = np.array([limits.min, limits.min + 1, -1, 0, 1, 2**24 + 1, limits.max - 1, limits.max], self.dtype)
        small = self.random.integers(-9, 10, shape, self.dtype)
        return np.where(self.random.random(shape) < self.pick([0.02, 0.5]), self.random.choice(edges, shape), small)

    def fill(self):
        return self.values()

    def add_sign(self, x):
        return Tensor(self.net.node(self.pick(["Abs", "Neg"]), x.name), x.shape)

    def add_extreme(self, x):
        return self.add_reduce(x, ["ReduceMax", "ReduceMin"])


class LongAxes(ExtremeValues):
    """Sums of tens of thousands of nearly equal terms, whose rounding errors do not cancel."""

    length = 3
    sizes = (1, 2, 3, 8)
    most_elements = 600_000
    layers = "sum sum reduce global_pool instance_norm norm softmax cumsum matmul conv transpose binary residual"

    def first_shape(self):
        long = self.random.integers(20_000, 70_000, 1 + self.is_dynamic)
        side, few = np.sqrt(long).astype(int), self.pick(self.sizes)
        return shape_of(*self.pick([(long, few), (few, long), (1, long, few), (1, few, long), (1, few, side, side)]))

    def reduced_axes(self, x):
        return np.flatnonzero(x.shape.min(1) > max(self.sizes)).tolist() or super().reduced_axes(x)

    def values(self, *shape, scale=1.0, **_):
        level, spread = self.pick([(0.1, 0), (227.7, 0), (200, 2), (1, 1e-3), (0, 1)])
        return np.asarray(scale * self.random.normal(level, spread, shape), np.float32)

    def add_matmul(self, x):
        require(is_fixed(x.shape[:-2]) or x.shape[-1].max() < 1000)
        return super().add_matmul(x)


class LongQuantizedAxes(ExtremeScales, LongAxes):
    """Sums of bytes that int32 cannot hold."""

    length = 3
    layers = "sum reduce global_pool softmax matmul matmul matmul transpose"


class SizesOfZeroAndOne(ExtremeValues):
    """Empty and single axes, which may be either in one run and longer in the other."""

    sizes = (0, 1, 1, 1, 2, 3, 9)

    def steps(self):
        return [*super().steps(), *[self.add_broadcast] * 8]

    def values(self, *shape, scale=1.0, **_):
        return RandomGraph.values(self, *shape, scale=scale)


SMALL_KINDS = [ExtremeValues, ExtremeScales, ExtremeIntegers, SizesOfZeroAndOne]
KINDS = [*SMALL_KINDS, ExtremePictures, WholeNumbers, LongAxes, LongQuantizedAxes]
