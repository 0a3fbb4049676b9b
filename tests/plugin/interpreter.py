"""A backend that computes every layer as `docs/plugins.md` says to, and uses nothing of Ulna's."""

import math

import numpy as np

COMBINE = {"sum": np.add, "product": np.multiply, "min": np.minimum, "max": np.maximum}
RENAMED = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert, "select": np.where}


class Interpreter:
    api_version = (1, 0)

    def validate(self, layer):
        return None

    def compile(self, partition):
        def workload(*inputs):
            arrays = dict(zip(partition.inputs, inputs, strict=True))
            for layer in partition.layers:
                operands = [arrays[each] if each.array is None else each.array for each in layer.inputs]
                with np.errstate(all="ignore"):
                    result = np.asarray(compute(layer.op, layer.output, *operands, **layer.attributes))
                assert result.shape == layer.output.shape, layer
                arrays[layer.output] = result.astype(layer.output.dtype)
            return [arrays[each] for each in partition.outputs]

        return workload


def compute(op, output, x, *rest, **given):
    match op:
        case "convolution":
            return convolution(x.astype(output.dtype) - given.pop("zero_point"), rest[0].astype(output.dtype), **given)
        case "matmul":
            return (x.astype(output.dtype) - given["zero_point"]) @ rest[0].astype(output.dtype)
        case "pool":
            kind = given.pop("kind")
            return COMBINE[kind].reduce([each for _, each in taps(x, neutral(kind, x.dtype), **given)], dtype=x.dtype)
        case "reduce":
            start = neutral(given["kind"], x.dtype)
            return COMBINE[given["kind"]].reduce(x, given["axes"], x.dtype, keepdims=True, initial=start)
        case "reshape":
            return x.reshape(output.shape)
        case "broadcast":
            return np.broadcast_to(x, output.shape)
        case "transpose":
            return x.transpose(given["order"])
        case "slice":
            axes = zip(given["starts"], given["steps"], output.shape, strict=True)
            return x[np.ix_(*(start + step * np.arange(count) for start, step, count in axes))]
        case "pad":
            return np.pad(x, given["padding"], constant_values=rest[0])
        case "concat":
            return np.concatenate([x, *rest], given["axis"])
        case "gather":
            return np.take(x, rest[0], given["axis"])
        case "quantize":
            return np.fmin(np.fmax(np.rint(x) + given["zero_point"], given["low"]), given["high"])
        case "cast" if x.dtype.kind == "f" and output.dtype.kind in "iu":
            return np.clip(np.nan_to_num(x.astype(np.float64)), np.iinfo(output.dtype).min, np.iinfo(output.dtype).max)
        case "cast":
            return x
        case "divide" if x.dtype.kind in "iu":
            return (x - np.fmod(x, rest[0])) // rest[0]
        case "erf":
            return np.vectorize(math.erf, otypes=[x.dtype])(x)
    return (RENAMED.get(op) or getattr(np, op))(x, *rest)


def neutral(kind, dtype):
    if kind in ("sum", "product"):
        return int(kind == "product")
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (0, 1) if dtype.kind == "b" else limits(dtype)
    return low if kind == "max" else high


def limits(dtype):
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def taps(x, fill, size, strides, dilations, padding):
    """Each tap's place, and what lies under it in every window. The number of windows follows from the padding."""
    x = np.pad(x, [(0, 0), *np.maximum(padding, 0), (0, 0)], constant_values=fill)
    x = x[:, *(slice(max(-before, 0), min(after, 0) or None) for before, after in padding)]
    for tap in np.ndindex(*size):
        axes = zip(tap, size, strides, dilations, x.shape[1:-1], strict=True)
        yield tap, x[:, *(slice(at * d, length - (n - 1 - at) * d, s) for at, n, s, d, length in axes)]


def convolution(x, weights, groups, **window):
    total = 0
    for tap, under in taps(x, 0, weights.shape[:-2], **window):
        pairs = zip(np.split(under, groups, -1), np.split(weights[tap], groups, -1), strict=True)
        total = total + np.concatenate([a @ b for a, b in pairs], -1)
    return total
