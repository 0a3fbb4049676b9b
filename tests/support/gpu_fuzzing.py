"""Runs random graphs on GpuAcc, with random claims of the device's limits, in either precision, and by any schedule.

`python -m tests.support.gpu_fuzzing FIRST STOP` checks a range of seeds, and lists those that fail.
"""

import dataclasses
import random
import sys
import traceback
from unittest import mock

import numpy as np

from tests.support.extreme_graphs import KINDS, ExtremeValues
from tests.support.gpu_templates import gpu_with, load_on
from tests.support.onnx import assert_close, assert_same_bits, run_onnxruntime
from tests.support.oracle import assert_within_bounds, bounded_outputs
from tests.support.random_graphs import RandomGraph, Tensor, has_channels, require, shape_of
from ulna.backends.cpu_ref import CpuRef
from ulna.backends.gpu_acc import open_device
from ulna.backends.gpu_acc.templates import choices

_HALF_ERROR = 1e-2
"""Twenty roundings of a half, relative to the largest result, or to the order of 1 that all values have."""


class Products(ExtremeValues):
    """The layers that have templates of their own, on ordinary values."""

    length = 4
    sizes = (1, 3, 4, 8, 12, 16, 17, 32, 40, 64)
    layers = "conv 3x3_conv separable matmul attention norm softmax residual unary transpose"

    def values(self, *shape, scale=1.0, **_):
        return RandomGraph.values(self, *shape, scale=scale)

    def add_attention(self, x):
        """Scores stay of the order of 1, since a softmax magnifies their error. Quantized products get integers."""
        require(x.rank >= 2 and x.shape[-2].max() <= 100)
        x = self.rounded(Tensor(self.net.Mul(self.net.Tanh(x.name), 0.5), x.shape))
        keys = self.net.Transpose(x.name, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
        scores = self.net.Add(self.net.MatMul(x.name, keys), self.operand(x.shape[-2:-1]).name)
        weights = self.rounded(Tensor(self.net.Softmax(scores, axis=-1), x.with_axis(x.rank - 1, x.shape[-2])))
        return Tensor(self.net.MatMul(weights.name, x.name), x.shape)

    def add_separable(self, x):
        require(x.rank == 4 and has_channels(x))
        channels, outputs, size = int(x.shape[1, 0]), self.pick(self.sizes), self.pick([3, 3, 5])
        taps = self.weights(channels, 1, size, size, terms=size * size, axis=0)
        window = {"kernel_shape": [size] * 2, "strides": [1, 1], "dilations": [1, 1], "pads": [size // 2] * 4}
        x = Tensor(self.net.Conv(*self.biased(x, taps, channels), group=channels, **window), x.shape)
        weights = self.weights(outputs, channels, 1, 1, terms=channels, axis=0)
        window |= {"kernel_shape": [1, 1], "pads": [0] * 4}
        name = self.net.Conv(*self.biased(x, weights, outputs), group=1, **window)
        return Tensor(name, shape_of(x.shape[0], outputs, *x.shape[2:]))


def _within_bounds(found, graph, feeds):
    assert_within_bounds(found, graph.model, feeds)


def _as_onnxruntime(found, graph, feeds):
    for name, expected in run_onnxruntime(graph.model, feeds).items():
        assert_close(found[name], expected, 1e-4)


def _same_integers(found, graph, feeds):
    for name, expected in load_on(graph.model, CpuRef()).run(feeds).items():
        assert_same_bits(found[name], expected)


def _within_half_error(found, graph, feeds):
    if isinstance(graph, ExtremeValues):
        outputs = {name: (each.value, each.is_unknown) for name, each in bounded_outputs(graph.model, feeds).items()}
    else:  # the oracle has no interpolation
        outputs = {name: (each, False) for name, each in run_onnxruntime(graph.model, feeds).items()}
    for name, (expected, is_unknown) in outputs.items():
        assert (found[name].shape, found[name].dtype) == (expected.shape, np.float32)
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        known = np.where(is_unknown, expected, found[name])
        np.testing.assert_allclose(known, expected, rtol=0, atol=_HALF_ERROR * largest, err_msg=name)


def _quantized(kind):
    return lambda seed: kind(seed, is_quantized=True)


FORMS = [
    (Products, "float32", _within_bounds),
    (Products, "float16", _within_half_error),
    (_quantized(Products), "float32", _same_integers),
    (RandomGraph, "float32", _as_onnxruntime),
    (RandomGraph, "float16", _within_half_error),
    (_quantized(RandomGraph), "float32", _same_integers),
    (Products, "float16", _within_half_error),
    *((kind, "float32", _within_bounds) for kind in KINDS),
]
"""There is an odd number of them, so each meets both the odd seeds, whose sizes are dynamic, and the even."""


def claimed_limits(choose):
    """Draw limits that the test device can honour: no more than it has of anything that a kernel uses."""
    real = open_device(None).limits
    group_size = min(choose([1, 16, 48, 64, 128, 256, 256, 384, 1024]), real.group_size)
    axes = choose([(1024, 1024, 64), (1024, 1024, 64), (256, 256, 256), (64, 4, 1), (8, 64, 1)])
    return {
        "compute_units": choose([1, 2, 6, 36, 132]),
        "group_size": group_size,
        "axis_sizes": tuple(min(each, most, group_size) for each, most in zip(axes, real.axis_sizes, strict=False)),
        "local_bytes": min(1024 * choose([1, 16, 32, 48, 64]), real.local_bytes),
        "has_local_memory": choose([True, True, False]),
        "extensions": real.extensions - choose([set(), set(), {"cl_khr_fp16"}, {"cl_khr_fp64"}]),
        "shares_host_memory": choose([True, False]),
        "in_place_alignment": 0,
        "has_fma": choose([True, False]),
        "register_budget": choose([None, 128]),
    }


def check(seed):
    choose, offer = random.Random(seed).choice, choices.choices_for
    kind, precision, judge = FORMS[seed % len(FORMS)]
    graph, limits = kind(seed), claimed_limits(choose)

    def any_schedule(choice):
        parts = [any_schedule(each) for each in choice.parts]
        return dataclasses.replace(choice, schedules=[choose(choice.schedules)], parts=parts)

    tuned = choose([offer, lambda *arguments: map(any_schedule, offer(*arguments))])
    with mock.patch.object(choices, "choices_for", tuned):
        model = load_on(graph.model, gpu_with(precision, threads=1, **limits), is_stored=choose([True, False]))
        for feeds in graph.runs:
            judge(model.run(feeds), graph, feeds)


def main(first, stop):
    failed = []
    for seed in range(first, stop):
        print(seed, end="\r", file=sys.stderr, flush=True)  # a crash leaves its seed on the screen
        try:
            check(seed)
        except Exception:
            failed.append(seed)
            print(f"seed {seed}: {traceback.format_exc(limit=-3)}", flush=True)
    print(f"{stop - first} seeds on {open_device(None).identity}; failed: {failed}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
