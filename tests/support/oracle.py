"""Evaluates the random graphs' ONNX operators in NumPy, with error bounds. It shares no code with Ulna."""

import functools
import math

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.support.bounds import ROUNDING, Bounded, monotonic, multiplied, rounded, summed

# Plain functions of arrays


def _slice(x, starts, _, axes, steps):
    """The slice runs to the end."""
    return x[(slice(None),) * axes[0] + (slice(starts[0], None, steps[0]),)]


def _pad(x, amounts, value, mode):
    return np.pad(x, amounts.reshape(2, -1).T, mode, **({"constant_values": value} if mode == "constant" else {}))


def _nearest(x, scales):
    for axis, scale in enumerate(scales):
        x = x.take((np.arange(int(x.shape[axis] * scale)) / scale).astype(int), axis)
    return x


def _along(indices, axis):
    places = list(np.indices(indices.shape))
    places[axis] = indices
    return tuple(places)


def _scatter(x, places, updates, reduction):
    result = x.copy()
    if reduction == "none":
        result[places] = updates
    else:
        {"add": np.add, "min": np.minimum, "max": np.maximum}[reduction].at(result, places, updates)
    return result


def _extreme(function, x, axes, keepdims):
    ends = (-np.inf, np.inf) if x.dtype.kind == "f" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return function(x, tuple(axes), keepdims=bool(keepdims), initial=ends[function is np.min])


def _cumsum(x, axis, exclusive, reverse):
    x = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
    if exclusive:
        x = np.concatenate([np.zeros_like(x[:1]), x[:-1]])
    return np.moveaxis(x.cumsum(0, x.dtype)[:: -1 if reverse else 1], 0, axis)


def _window(tap, counts, strides, dilations):
    steps = zip(tap, counts, strides, dilations, strict=True)
    return ..., *(slice(t * dilation, t * dilation + count * stride, stride) for t, count, stride, dilation in steps)


def _taps(x, fill, kernel_shape, strides, dilations, pads):
    """Each place in the window, and what lies there for every output."""
    x = np.pad(x, [(0, 0), (0, 0), *np.reshape(pads, (2, -1)).T], constant_values=fill)
    counts = (x.shape[2:] - (np.array(kernel_shape) - 1) * dilations - 1) // strides + 1
    return [(tap, x[_window(tap, counts, strides, dilations)]) for tap in np.ndindex(*kernel_shape)]


def _mixed(x, matrices):
    """Multiplies each group of channels by its own `[outputs, channels]` matrix."""
    (batch, _, *sides), (groups, outputs, channels) = x.shape, matrices.shape
    return (matrices @ x.reshape(batch, groups, channels, math.prod(sides))).reshape(batch, groups * outputs, *sides)


def _conv(x, weights, group, **window):
    weights = weights.reshape(group, -1, *weights.shape[1:])
    return sum(_mixed(part, weights[..., *tap]) for tap, part in _taps(x, 0, **window))


def _conv_transpose(x, weights, group, strides, dilations, pads):
    sides = (np.array(x.shape[2:]) - 1) * strides + (np.array(weights.shape[2:]) - 1) * dilations + 1
    result = np.zeros((len(x), group * weights.shape[1], *sides))
    for tap in np.ndindex(weights.shape[2:]):
        matrices = weights[..., *tap].reshape(group, -1, weights.shape[1]).swapaxes(1, 2)
        result[_window(tap, x.shape[2:], strides, dilations)] += _mixed(x, matrices)
    return result[..., *map(slice, pads[: len(sides)], sides - pads[len(sides) :])]


_EXACT = {
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, shape)),
    "Gather": np.take,
    "GatherElements": lambda x, indices, axis: x[_along(indices, axis)],
    "GatherND": lambda x, indices: x[tuple(indices.T)],
    "Max": np.maximum,
    "MaxPool": lambda x, **window: np.max([part for _, part in _taps(x, -np.inf, **window)], 0),
    "Min": np.minimum,
    "Neg": np.negative,
    "Pad": _pad,
    "ReduceMax": functools.partial(_extreme, np.max),
    "ReduceMin": functools.partial(_extreme, np.min),
    "Relu": lambda x: np.maximum(x, 0),
    "Reshape": np.reshape,
    "Slice": _slice,
    "Transpose": lambda x, perm: x.transpose(perm),
}
_SMOOTH = {"Erf": np.vectorize(math.erf, [float]), "Sigmoid": lambda x: 1 / (1 + np.exp(-x)), "Tanh": np.tanh}
_SUMS = {
    "Add": np.add,
    "CumSum": _cumsum,
    "ReduceSum": lambda x, axes, keepdims: x.sum(tuple(axes), x.dtype, keepdims=bool(keepdims)),
}
_PRODUCTS = {"MatMul": np.matmul, "Mul": np.multiply}
_SCATTERS = {
    "ScatterElements": lambda x, indices, new, axis, reduction: _scatter(x, _along(indices, axis), new, reduction),
    "ScatterND": lambda x, indices, new, reduction: _scatter(x, tuple(indices.T), new, reduction),
}
_PLAIN = _EXACT | _SMOOTH | _SUMS | _PRODUCTS | _SCATTERS | {"Abs": np.abs, "Sub": np.subtract}

# Layers of several steps, on bounded values


def _times(a, b):
    return multiplied(np.multiply, a, b)


def _plus(a, b):
    return summed(np.add, a, b)


def _on_axis(x, axis, rank):
    return monotonic(lambda array: array.reshape(-1, *[1] * (rank - 1 - axis)), x) if x.value.ndim else x


def _averaged(function, x):
    """The mean of nothing is undefined."""
    count = function(np.ones(x.value.shape))
    return _times(summed(function, x), Bounded.of(1 / count, 0 / count))


def _mean(x, axes, keepdims=1):
    return _averaged(lambda array: array.sum(tuple(axes), keepdims=bool(keepdims)), x)


def _average_pool(x, **window):
    return _averaged(lambda array: sum(part for _, part in _taps(array, 0, **window)), x)


def _over_deviation(x, variance, epsilon):
    return _times(x, rounded(monotonic(lambda array: array**-0.5, _plus(variance, Bounded.given(epsilon)))))


def _standardized(x, axes, epsilon):
    centred = _plus(x, -_mean(x, axes))
    return _over_deviation(centred, _mean(_times(centred, centred), axes), epsilon)


def _batch_norm(x, *parameters, epsilon):
    scale, bias, mean, variance = (_on_axis(each, 1, x.value.ndim) for each in parameters)
    return _plus(_times(_over_deviation(_plus(x, -mean), variance, epsilon), scale), bias)


def _instance_norm(x, scale, bias, epsilon):
    rank = x.value.ndim
    return _plus(_times(_standardized(x, range(2, rank), epsilon), _on_axis(scale, 1, rank)), _on_axis(bias, 1, rank))


def _log_softmax(x, axis=-1):
    """Rounding goes by the differences from the largest, not by the inputs themselves."""
    top = x.value.max(axis, keepdims=True, initial=-np.inf)
    shifted = rounded(Bounded.of(x.value - top, x.error))
    total = summed(lambda array: array.sum(axis, keepdims=True), monotonic(np.exp, shifted))
    return _plus(shifted, -monotonic(np.log, total))


def _convolved(function, x, weights, bias, **attributes):
    """The bias is a term of the sum, and may be its first."""
    products = multiplied(functools.partial(function, **attributes), x, weights, may_be_exact=bias.is_whole)
    return _plus(products, _on_axis(bias, 1, x.value.ndim))


def _integers(function, x, dtype, nan):
    """Round and saturate. Whatever an unknown float is, its integer is in range."""
    limits = np.iinfo(dtype)
    y = monotonic(lambda array: np.clip(function(array), limits.min, limits.max), x)
    value = np.where(y.is_unknown, (limits.min + limits.max) / 2, np.where(np.isnan(y.value), nan, y.value))
    return Bounded(value, np.where(y.is_unknown, (limits.max - limits.min) / 2, y.error))


def _quantize(x, scale, zero):
    steps = Bounded(x.value / scale.value, (x.error + ROUNDING * x.magnitude) / scale.value)
    return _integers(lambda array: np.rint(array) + zero, steps, zero.dtype, np.iinfo(zero.dtype).min)


def _dequantize(x, scale, zero=0, axis=1):
    x = x if isinstance(x, Bounded) else Bounded.given(x)
    return _times(Bounded(x.value - zero, x.error), _on_axis(scale, axis, x.value.ndim))


def _cast(x, to):
    dtype = helper.tensor_dtype_to_np_dtype(to)
    if not isinstance(x, Bounded):
        return x.astype(dtype)
    return rounded(x, is_whole=x.is_whole) if dtype.kind == "f" else _integers(np.trunc, x, dtype, 0)


_COMPOSED = {
    "Abs": lambda x: Bounded(np.abs(x.value), x.error),
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "Conv": functools.partial(_convolved, _conv),
    "ConvTranspose": functools.partial(_convolved, _conv_transpose),
    "DequantizeLinear": _dequantize,
    "Div": lambda a, b: _times(a, monotonic(np.reciprocal, b)),
    "GlobalAveragePool": lambda x: _mean(x, range(2, x.value.ndim)),
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": lambda x, scale, epsilon: _times(_standardized(x, [-1], epsilon), scale),
    "LogSoftmax": _log_softmax,
    "QuantizeLinear": _quantize,
    "ReduceMean": _mean,
    "Resize": lambda x, _, scales, **__: monotonic(lambda array: _nearest(array, scales.value), x),
    "Shape": lambda x: np.array((x.value if isinstance(x, Bounded) else x).shape),
    "Softmax": lambda x, axis=-1: rounded(monotonic(np.exp, _log_softmax(x, axis))),
    "Sub": lambda a, b: _plus(a, -b),
}


def _evaluate(op, operands, attributes):
    """Integers that are only plain arrays wrap, and have no error."""
    bounded = [each for each in operands if isinstance(each, Bounded)]

    def plain(*arrays):
        rest = iter(arrays)
        return _PLAIN[op](*(next(rest) if isinstance(each, Bounded) else each for each in operands), **attributes)

    if op in _PLAIN and not bounded:
        return np.asarray(plain())
    if op in _COMPOSED:
        return _COMPOSED[op](*operands, **attributes)
    if op in _PRODUCTS:
        return multiplied(plain, *bounded)
    if op in _SUMS or attributes.get("reduction") == "add":
        return summed(plain, *bounded)
    return rounded(monotonic(plain, *bounded)) if op in _SMOOTH else monotonic(plain, *bounded)


def bounded_outputs(model, feeds):
    """Each output by name: a `Bounded`, or an array of integers that no float had a part in."""
    graph = onnx.load_from_string(model).graph
    arrays = {each.name: numpy_helper.to_array(each) for each in graph.initializer} | feeds | {"": None}
    producers = {node.output[0]: node for node in graph.node}

    @functools.cache
    def tensor(name):
        if name in arrays:
            return Bounded.given(arrays[name]) if name and arrays[name].dtype.kind == "f" else arrays[name]
        node = producers[name]
        attributes = {each.name: each.s.decode() or helper.get_attribute_value(each) for each in node.attribute}
        return _evaluate(node.op_type, [*map(tensor, node.input)], attributes)

    with np.errstate(all="ignore"):
        return {port.name: tensor(port.name) for port in graph.output}


def assert_within_bounds(results, model, feeds):
    for name, expected in bounded_outputs(model, feeds).items():
        found = results[name]
        if not isinstance(expected, Bounded):
            np.testing.assert_array_equal(found, expected, err_msg=name, strict=True)
            continue
        assert found.shape == expected.value.shape, name
        wrong = ~expected.holds(found)
        assert not wrong.any(), (
            f"{name}: {wrong.sum()} of {wrong.size} are out of bounds, such as {found[wrong][0]:.9g} "
            f"for {expected.value[wrong][0]:.9g} ± {expected.error[wrong][0]:.3g}"
        )
