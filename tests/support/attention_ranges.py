"""The primitive for attention, over any ranges of keys, and its answers in float64."""

import math

import numpy as np

from tests.support.onnx import floats
from ulna.ir.scalar.dtypes import FLOAT32, INT64
from ulna.layers.builder import Builder, input_port, output_port
from ulna.layers.nn.attention import attend
from ulna.layers.tensor.elementwise import call, widened

SIZES = [
    (1, 1),
    (1, 200),
    (3, 64),
    (15, 17),
    (16, 1),
    (17, 97),
    (23, 30),
    (64, 64),
    (131, 200),
    (5, 0),
    (20, 0),
    (0, 5),
]
"""Of the queries and the keys."""


def score(dot, bias):
    return dot * 0.3 + bias


def graph_of(heads, groups, depth, width, *, drops_nan=False, cache=FLOAT32, is_inside=False):
    """Attention with every input, each of them fed. If it `is_inside`, it reads copies, which may become halves."""
    declared = {
        "q": (FLOAT32, [2, heads, "queries", depth]),
        "k": (cache, [2, groups, "keys", depth]),
        "v": (cache, [2, groups, "keys", width]),
        "first": (INT64, [2, 1, "queries", 1]),
        "stop": (INT64, [2, 1, "queries", 1]),
        "sinks": (FLOAT32, [1, heads, 1, 1]),
        "bias": (FLOAT32, [1, heads, "queries", "keys"]),
    }
    with Builder() as builder:
        ports = [input_port(name, *each) for name, each in declared.items()]
        q, k, v, first, stop, sinks, bias = (port.node for port in ports)
        if is_inside:
            q, k, v = (call("abs", each) for each in (q, k, v))
        y = attend(q, widened(k), widened(v), score, [bias], first=first, stop=stop, sinks=sinks, drops_nan=drops_nan)
        return builder.finish(ports, [output_port("y", y)])


def feeds_for(heads, groups, depth, width, queries, keys):
    """One sequence is causal, and the other's queries see any range, which may be empty or reach outside."""
    first, stop = np.random.default_rng([queries, keys]).integers(-3, keys + 3, (2, 2, 1, queries, 1))
    first[0], stop[0, 0, :, 0] = 0, np.arange(queries) + keys - queries + 1
    return {
        "q": floats(2, heads, queries, depth),
        "k": floats(2, groups, keys, depth, seed=1),
        "v": floats(2, groups, keys, width, seed=2),
        "first": first,
        "stop": stop,
        "sinks": np.float32([-math.inf, *floats(heads - 1)]).reshape(1, heads, 1, 1),
        "bias": floats(1, heads, queries, keys),
    }


def in_float64(q, k, v, first, stop, sinks, bias):
    k, v = (np.repeat(each.astype(float), q.shape[1] // each.shape[1], 1) for each in (k, v))
    keys = np.arange(k.shape[2])
    powers = np.exp(q @ k.swapaxes(2, 3) * 0.3 + bias) * ((first <= keys) & (keys < stop))
    totals = powers.sum(-1, keepdims=True) + np.exp(sinks)
    return (powers / np.where(totals, totals, 1) @ v).swapaxes(1, 2).astype(np.float32)
