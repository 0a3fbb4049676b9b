"""The StableHLO operators, and REDUCE_WINDOW."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import ulna
from tests.support.tflite import Model, assert_agrees, feed, op, random


class OneLayer(Model):
    """An operator with options from the second union. `body` names the one operator of subgraph 1, or is "second"."""

    def __init__(self, result, options, body=None):
        super().__init__(result)
        self._options, self._body = options, body

    def tables(self):
        tables = super().tables()
        (operator,) = tables.subgraphs[0].operators
        operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, type(self._options).__name__.removesuffix("T"))
        operator.builtinOptions2 = self._options
        if self._body:
            old, new = (feed(np.zeros((), self.outputs[0].dtype)) for _ in range(2))
            inner = Model(op("ADD" if self._body == "second" else self._body, old, new)).tables()
            (subgraph,) = inner.subgraphs
            subgraph.operators[0].opcodeIndex = 1
            if self._body == "second":
                subgraph.operators, subgraph.outputs = [], subgraph.inputs[1:]
            tables.subgraphs.append(subgraph)
            tables.operatorCodes += inner.operatorCodes
        return tables

    def assert_agrees(self, target):
        (found,) = target.load(self.content).run(self.feeds).values()
        (expected,) = self.on_litert(plain=True)
        np.testing.assert_allclose(found, expected, 1e-5, 1e-6, strict=True)


def floats(*shape):
    return feed(random(np.random.default_rng(len(shape)), shape))


def test_elementwise_operators(target):
    rng = np.random.default_rng(0)
    integers, counts = (feed(rng.integers(low, 30, (3, 7), np.int32)) for low in (-30, 0))
    flags = [feed(random(rng, (3, 7), bool)) for _ in range(2)]
    pairs = [(floats(3, 7), feed(random(rng, (3, 7)))), (integers, counts)]
    assert_agrees(
        target,
        *(op(f"STABLEHLO_{name}", *pair) for name in ["ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"] for pair in pairs),
        *(op("STABLEHLO_AND", *pair) for pair in [flags, (integers, counts)]),
        op("STABLEHLO_SHIFT_LEFT", integers, counts),
        plain=True,
    )


@pytest.mark.parametrize(
    "sides", [([1, 0], [2, 3], [0, 0]), ([-1, 2], [1, -3], [2, 1])], ids=["edges", "gaps-and-crops"]
)
def test_padding(target, sides):
    OneLayer(op("STABLEHLO_PAD", floats(3, 4), np.float32(9)), schema.StablehloPadOptionsT(*sides)).assert_agrees(
        target
    )


GATHERS = {
    # The starts, and the options: offset axes, collapsed axes, indexed axes, the starts' axis, and the slice's sizes
    "rows": ([[2], [0], [2]], ([1, 2], [0], [0], 1, [1, 4, 2])),
    "clamped blocks": ([[[0, 0], [1, 0], [2, 1]], [[0, 1], [1, 1], [9, 9]]], ([2, 3], [0], [1, 0], 2, [1, 2, 2])),
    "offsets round the batch": ([[1, 0, 2], [1, 0, 1]], ([0, 2], [2], [1, 2], 0, [2, 2, 1])),
}


@pytest.mark.parametrize("case", GATHERS)
def test_gathers(target, case):
    starts, options = GATHERS[case]
    result = op("STABLEHLO_GATHER", floats(3, 4, 2), feed(np.int64(starts)))
    result.stored_as["shape"] = [1] * (np.ndim(starts) - 1 + len(options[0]))  # LiteRT needs the rank
    OneLayer(result, schema.StablehloGatherOptionsT(*options)).assert_agrees(target)


SCATTERS = {
    # The starts, the updates' shape, and the options: window axes, inserted axes, indexed axes, and the starts' axis
    "rows": ([[2], [0], [2]], (3, 4, 2), ([1, 2], [0], [0], 1)),
    "blocks that stick out": ([[[0, 2], [1, 0]], [[3, 1], [0, 9]]], (2, 2, 2, 2), ([2, 3], [0], [1, 0], 2)),
    "a window before the batch": ([[1, 0, 2], [1, 0, 1]], (2, 3), ([0], [1, 2], [1, 2], 0)),
}


def scatter(case, body):
    starts, shape, options = SCATTERS[case]
    result = op("STABLEHLO_SCATTER", floats(3, 4, 2), feed(np.int32(starts)), floats(*shape))
    return OneLayer(result, schema.StablehloScatterOptionsT(False, *options, False, 1), body)


@pytest.mark.parametrize(
    ("case", "body"),
    [
        ("rows", "second"),
        ("rows", "STABLEHLO_MULTIPLY"),
        ("blocks that stick out", "STABLEHLO_ADD"),
        ("a window before the batch", "STABLEHLO_MAXIMUM"),
    ],
)
def test_scatters(target, case, body):
    scatter(case, body).assert_agrees(target)


@pytest.mark.parametrize(
    ("body", "start", "options"),
    [
        # The window's size and strides, the dilations of the input and of the window, and the padding
        ("STABLEHLO_MAXIMUM", -np.inf, ([1, 3, 2], [1, 2, 1], [1, 1, 1], [1, 1, 2], [0, 0, 1, 1, 0, 2])),
        ("STABLEHLO_ADD", 0.5, ([2, 2, 1], [1, 1, 2], [1, 2, 1], [1, 3, 1], [1, 0, -1, 2, 0, 0])),
    ],
)
def test_windows_over_every_axis(target, body, start, options):
    result = op("STABLEHLO_REDUCE_WINDOW", floats(2, 6, 5), np.float32(start))
    OneLayer(result, schema.StablehloReduceWindowOptionsT(*options, 1), body).assert_agrees(target)


@pytest.mark.parametrize(("function", "dtype"), [("MUL", np.float32), ("MINIMUM", np.int8), ("ALL", bool)])
def test_the_builtin_window_reduction(target, function, dtype):
    x, start = feed(random(np.random.default_rng(0), (5, 7), dtype)), np.array(2).astype(dtype)
    options = schema.ReduceWindowOptionsT(getattr(schema.ReduceWindowFunction, function))
    OneLayer(op("REDUCE_WINDOW", x, start, *np.int64([[1, 2], [2, 1], [1, 3]])), options).assert_agrees(target)


def test_a_subgraph_that_is_no_plain_reduction_is_refused():
    with pytest.raises(ulna.UnsupportedError, match="sum, product, minimum or maximum"):
        ulna.load(scatter("rows", "SUB").content)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (([1, 2], [0], [0], 1, [1, 5, 2]), "size 5 does not fit"),
        (([1, 2], [0], [3], 1, [1, 4, 2]), "do not suit"),
        (([2, 1], [0], [0], 1, [1, 4, 2]), "not ascending"),
        (([1], [0], [0], 1, [1, 4, 2]), "keeps 2 axes"),
    ],
)
def test_axes_that_do_not_suit_are_refused(options, message):
    model = OneLayer(op("STABLEHLO_GATHER", floats(3, 4, 2), [[0]]), schema.StablehloGatherOptionsT(*options))
    with pytest.raises(ulna.ModelError, match=message):
        ulna.load(model.content)
