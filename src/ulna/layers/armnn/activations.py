"""Arm NN's layers that apply one function to each element."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ulna.errors import ModelError
from ulna.ir.graph import Node
from ulna.ir.scalar import Expr, call, functions
from ulna.layers.tensor.elementwise import apply_to_reals

ACTIVATIONS: dict[str, Callable[[Expr, float, float], Expr]] = {
    "abs": lambda x, a, b: abs(x),
    "bounded_relu": lambda x, a, b: functions.clamp(x, b, a),
    "elu": lambda x, a, b: functions.elu(x, a),
    "gelu": lambda x, a, b: functions.gelu(x),
    "hard_swish": lambda x, a, b: functions.hard_swish(x),
    "leaky_relu": lambda x, a, b: functions.prelu(x, a),
    "linear": lambda x, a, b: a * x + b,
    "relu": lambda x, a, b: functions.maximum(x, 0),
    "sigmoid": lambda x, a, b: functions.sigmoid(x),
    "soft_relu": lambda x, a, b: functions.softplus(x),
    "sqrt": lambda x, a, b: call("sqrt", x),
    "square": lambda x, a, b: x * x,
    "tanh": lambda x, a, b: a * call("tanh", b * x),
}


def activation(x: Node, function: str, a: float = 0, b: float = 0) -> Node:
    """Apply one of Arm NN's activations.

    `a` and `b` mean what they do in Arm NN, defaults included. So for a bounded ReLU, `a` is the upper bound.
    """
    if function not in ACTIVATIONS:
        raise ModelError(f"an activation must be one of {', '.join(ACTIVATIONS)}, not {function!r}")
    if function == "bounded_relu" and not b <= a:
        raise ModelError(f"the upper bound a ({a}) must not lie below the lower bound b ({b})")
    return apply_to_reals(lambda element: ACTIVATIONS[function](element, a, b), x)


def prelu(x: Node, slope: Node) -> Node:
    """Multiply the negative elements by `slope`. The two broadcast together."""
    return apply_to_reals(functions.prelu, x, slope)


def fake_quantization(x: Node, low: float, high: float) -> Node:
    """The number of the nearest of 256 levels from `low` to `high`, as a float.

    This is Arm NN's layer: unlike TensorFlow's it does not scale back, and unlike `quantize` it takes ties away from
    zero and truncates its zero point.
    """
    with np.errstate(all="ignore"):
        span = np.float32(high) - np.float32(low)
        scale, offset = float(span / 255), float(np.trunc(-np.float32(low) * 255 / span))
    if not (0 < scale < math.inf and math.isfinite(offset)):
        raise ModelError(f"a range must be finite and run upwards, not from {low} to {high}")

    def level(element: Expr) -> Expr:
        units = functions.clamp(element / scale, -offset, 255 - offset)
        whole = call("trunc", units)
        return whole + call("trunc", (units - whole) * 2) + offset

    return apply_to_reals(level, x)
