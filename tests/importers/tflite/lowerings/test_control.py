import numpy as np
import pytest
from flatbuffers import flexbuffers

import ulna
from tests.support.targets import Target
from tests.support.tflite import constant, feed, op, pack, quantization_for
from tests.support.tflite_programs import Program, assert_streams_agree, body, if_, operator, state, while_

REFERENCE = Target("CpuRef")
X = np.float32([[1, -2, 3], [0.5, 4, -1]])


def less(a, b):
    return op("LESS", a, b, dtype=bool)


def count_to(limit, step, *carried):
    """A loop with a counter, whose `step` gives the other tensors."""
    return while_(
        lambda i, limit, *_: [less(i, limit)],
        lambda i, limit, *rest: [op("ADD", i, 1), limit, *step(*rest)],
        constant(0),
        limit,
        *carried,
    )[2:]


def test_a_branch_is_chosen_by_each_run(target):
    flag, x = feed([True], name="flag"), feed(X, name="x")
    results = if_(flag, lambda x: [op("MUL", x, x), op("ABS", x)], lambda x: [op("NEG", x), constant(X * 2)], x)
    runs = [{"flag": np.array([each]), "x": X} for each in (True, False, True)]
    assert_streams_agree(target, Program([flag, x], results), runs)


def test_branches_may_give_different_sizes():
    flag, x = feed([True], name="flag"), feed(X, name="x")
    results = if_(flag, lambda x: [op("CONCATENATION", x, x, axis=0)], lambda x: [op("NEG", x)], x)
    runs = [{"flag": np.array([each]), "x": X} for each in (True, False)]
    assert_streams_agree(REFERENCE, Program([flag, x], results), runs)


def test_quantized_tensors_pass_through_a_branch():
    flag, x = feed([True], name="flag"), feed(np.int8([-90, 3, 41]), quantization_for(np.int8, shift=5), name="x")
    results = if_(flag, lambda x: [op("ADD", x, x, fused_activation_function="NONE")], lambda x: [op("RELU", x)], x)
    runs = [{"flag": np.array([each]), "x": x.array} for each in (True, False)]
    assert_streams_agree(REFERENCE, Program([flag, x], results), runs)


def rounds(*counts):
    return [{"limit": np.int32(count), "x": X} for count in counts]


def test_a_loop_runs_until_its_condition_fails(target):
    limit, x, weights = feed(np.int32(0), name="limit"), feed(X, name="x"), constant(X.T @ X / 20)
    results = count_to(limit, lambda x, w: [op("TANH", op("FULLY_CONNECTED", x, w, None)), w], x, weights)
    assert_streams_agree(target, Program([limit, x], results[:1]), rounds(3, 0, 1))


def test_what_a_loop_passes_straight_on_stays_constant():
    limit, x = feed(np.int32(0), name="limit"), feed(X, name="x")
    # Axes must be constant, so this loads only if they are not carried.
    results = count_to(limit, lambda x, axes: [op("REVERSE_V2", x, axes), axes], x, constant([1]))
    assert_streams_agree(REFERENCE, Program([limit, x], results[:1]), rounds(3, 2))


LOOPS = {
    "grows a tensor": lambda limit, x: count_to(limit, lambda x: [op("CONCATENATION", x, x, axis=1)], x),
    "swaps tensors": lambda limit, x: count_to(limit, lambda a, b: [op("ADD", a, b), op("NEG", a)], x, constant(X * 3)),
    "holds a loop": lambda limit, x: count_to(
        limit, lambda x, n: [*count_to(n, lambda y: [op("ADD", y, y)], x), n], x, limit
    )[:1],
    "holds a branch": lambda limit, x: count_to(
        limit,
        lambda x, n: [*if_(less(n, 3), lambda y: [op("ADD", y, y)], lambda y: [op("NEG", y)], x), op("ADD", n, 1)],
        x,
        limit,
    ),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_that(name):
    limit, x = feed(np.int32(0), name="limit"), feed(X, name="x")
    assert_streams_agree(REFERENCE, Program([limit, x], LOOPS[name](limit, x)), rounds(2, 0, 3))


def test_a_recurrent_layer_in_a_loop_keeps_its_state_across_rounds_and_runs():
    def step(x):
        weights = [constant(X.T @ X / 20), constant(X.T @ X / -30), constant(X[0]), state(X.shape)]
        return operator("RNN", "RNN", [x, *weights], [x], fusedActivationFunction=4).outputs

    limit, x = feed(np.int32(0), name="limit"), feed(X, name="x")
    looped = REFERENCE.load(Program([limit, x], count_to(limit, step, x)).content).stream()
    single = REFERENCE.load(Program([x], step(x)).content).stream()
    for feeds in rounds(2, 1, 3):
        expected = X
        for _ in range(feeds["limit"]):
            (expected,) = single.run(expected).values()
        np.testing.assert_allclose(*looped.run(feeds).values(), expected, 1e-6)


NO_ATTRIBUTES = list(flexbuffers.Dumps({}))


def composite(decomposition, *arguments):
    options = {"name": "test.norm", "decompositionSubgraphIndex": decomposition, "compositeAttributes": NO_ATTRIBUTES}
    return operator("STABLEHLO_COMPOSITE", "StableHLOComposite", arguments, decomposition.outputs, **options).outputs


def test_a_composite_is_its_decomposition(target):
    x = feed(X, name="x")
    shared = body(lambda a, b: [op("MUL", op("TANH", a), b)], x, x)
    (once,) = composite(shared, x, constant(X[0]))
    assert_streams_agree(target, Program([x], composite(shared, once, x)), [{"x": X}])


def test_a_layer_of_a_body_is_placed_once():
    limit, x = feed(np.int32(0)), feed(X)
    model = REFERENCE.load(Program([limit, x], LOOPS["grows a tensor"](limit, x)).content)
    assert [layer.op for layer in model.placement] == ["WHILE", "LESS", "ADD", "CONCATENATION"]


def test_a_refused_layer_in_a_body_is_named():
    limit, x = feed(np.int32(0)), feed(X)
    with pytest.raises(ulna.UnsupportedError, match=r"CUSTOM:Mystery \('odd'\)"):
        REFERENCE.load(Program([limit, x], count_to(limit, lambda x: [op("Mystery", x, name="odd")], x)).content)


def nested(depth):
    x = feed(X)
    inner = body(lambda y: [op("NEG", y)], x)
    for _ in range(depth - 1):
        inner = body(lambda y, inner=inner: composite(inner, y), x)
    return Program([x], composite(inner, x))


@pytest.mark.parametrize(
    ("callee", "message"), [(0, "0 calls itself: 0 -> 1 -> 0"), (1, "1 calls itself"), (9, "subgraph 9, but has 3")]
)
def test_a_call_must_lead_to_another_subgraph(callee, message):
    tables = nested(2).tables()
    tables.subgraphs[1].operators[0].builtinOptions2.decompositionSubgraphIndex = callee
    with pytest.raises(ulna.ModelError, match=message):
        REFERENCE.load(pack(tables))


def test_nesting_is_bounded():
    np.testing.assert_array_equal(*REFERENCE.load(nested(32).content).run(X).values(), -X)
    with pytest.raises(ulna.UnsupportedError, match="nested 33 deep, and the limit is 32"):
        REFERENCE.load(nested(33).content)


def test_subgraphs_that_double_at_each_level_are_refused_before_they_are_expanded():
    x = feed(X)
    inner = body(lambda y: [op("NEG", y)], x)
    for _ in range(12):
        inner = body(lambda y, inner=inner: composite(inner, *composite(inner, y)), x)
    with pytest.raises(ulna.UnsupportedError, match=r"expands to 1,534 layers, and the limit is 1,000"):
        REFERENCE.load(Program([x], composite(inner, x)).content, limits=ulna.Limits(nodes=1000))


def test_arguments_must_suit_the_subgraph():
    x = feed(X)
    with pytest.raises(ulna.ModelError, match="takes 1 inputs, but is given 2"):
        REFERENCE.load(Program([x], composite(body(lambda y: [op("NEG", y)], x), x, x)).content)
