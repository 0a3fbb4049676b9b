import numpy as np
import pytest

import ulna
from tests.support.targets import Target
from tests.support.tflite import constant, feed, op, quantization_for
from tests.support.tflite_programs import Program, assert_streams_agree, assign, handle, if_, initializer, read, while_

REFERENCE = Target("CpuRef")
X = np.float32([1, -2, 3])
RUNS = [{"x": X * count, "count": np.int32(count)} for count in (2, 0, 3, 1)]


def program(start, build):
    """`build(x, count)` gives effects in their order, of which the tensors are the outputs."""
    x, count = feed(X, name="x"), feed(np.int32(0), name="count")
    made = build(x, count)
    return Program([x, count], [each for each in made if hasattr(each, "dtype")], [initializer(**start), *made])


def added_to(variable, x):
    return assign(variable, op("ADD", read(variable), x))


def running_total(x, _):
    return [read(handle("v")), added_to(handle("v"), x), read(handle("v"))]


def test_a_variable_keeps_its_value_between_the_runs_of_a_stream(target):
    assert_streams_agree(target, program({"v": constant(X + 5)}, running_total), RUNS)


def test_an_initial_value_may_be_computed(target):
    start = op("DEQUANTIZE", constant(np.int8([9, -70, 3]), quantization_for(np.int8)), dtype=np.float32)
    assert_streams_agree(target, program({"v": start}, running_total), RUNS)


def in_a_branch(x, count):
    is_large = op("GREATER", count, 1, dtype=bool)
    results = if_(is_large, lambda y: [added_to(handle("v"), y), op("NEG", y)], lambda y: [read(handle("w"))], x)
    return [*results, read(handle("v"))]


def in_a_loop(x, count):
    def step(i, variable, y):
        return [added_to(variable, y), op("SUB", i, 1), variable, y]

    last, variable, _ = while_(lambda i, *_: [op("GREATER", i, 0, dtype=bool)], step, count, handle("v"), x)
    return [last, read(variable), read(handle("w"))]


def in_a_condition(_, count):
    def test(i):
        return [added_to(handle("v"), constant(X)), op("GREATER", i, 0, dtype=bool)]

    return [*while_(test, lambda i: [op("SUB", i, 1)], count), read(handle("v"))]


def swapped(x, _):
    v, w = read(handle("v")), read(handle("w"))
    return [v, w, assign(handle("v"), w), assign(handle("w"), op("ADD", v, x))]


def appended_to(x, _):
    return [assign(handle("v"), op("CONCATENATION", read(handle("v")), x, axis=0)), read(handle("v"))]


def never_initialized(x, _):
    return [assign(handle("new"), x), read(handle("new"))]


@pytest.mark.parametrize("build", [in_a_branch, in_a_loop, in_a_condition, swapped, appended_to, never_initialized])
def test_a_variable_may_be(build):
    assert_streams_agree(REFERENCE, program({"v": constant(X + 5), "w": constant(-X)}, build), RUNS)


def test_a_variable_that_no_run_changes_is_a_constant():
    def build(x, _):
        return [added_to(handle("v"), x), op("REVERSE_V2", read(handle("v")), read(handle("axes"), constant(0)))]

    model = REFERENCE.load(program({"v": constant(X), "axes": constant([0])}, build).content)
    np.testing.assert_array_equal(*model.run(RUNS[0]).values(), 3 * X[::-1])


def test_a_state_that_must_stretch_is_planned_for_its_exact_shape():
    x = feed(X, dynamic_axes=[0])
    effects = [initializer(v=constant(X)), added_to(handle("v"), x)]
    stream = REFERENCE.load(Program([x], [read(handle("v"))], effects).content).stream()
    totals = [next(iter(stream.run(each).values())) for each in (X, [10.0], X)]
    np.testing.assert_array_equal(totals, [2 * X, 2 * X + 10, 3 * X + 10])


MISTAKES = {
    "'w' is read before it is sure to have a value": (ulna.ModelError, lambda *_: [read(handle("w"))]),
    "must be the handle of a variable": (ulna.ModelError, lambda x, _: [read(x)]),
    "starts as float32, but is assigned int32": (ulna.ModelError, lambda x, count: [assign(handle("v"), count), x]),
    "changes its rank": (ulna.UnsupportedError, lambda x, _: [assign(handle("v"), constant(X[None])), x]),
    "can only be read, assigned or passed": (ulna.UnsupportedError, lambda *_: [op("NEG", handle("v"))]),
    "already has a value": (ulna.UnsupportedError, lambda x, _: [initializer(v=constant(X)), x]),
    "cannot be initialized in a branch": (
        ulna.UnsupportedError,
        lambda x, n: if_(op("LESS", n, 1, dtype=bool), lambda y: [initializer(), y], lambda y: [y], x),
    ),
    "cannot choose among the handles": (
        ulna.UnsupportedError,
        lambda _, n: [read(*if_(op("LESS", n, 1, dtype=bool), lambda: [handle("v")], lambda: [handle("w")]))],
    ),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_misuse_is_refused(message):
    error, build = MISTAKES[message]
    with pytest.raises(error, match=message):
        REFERENCE.load(program({"v": constant(X)}, build).content)
