"""Many cases in one ONNX model, since loading a model costs far more than another layer in it.

table = {"doubled": node("Mul", "x", 2.0), "sum": node("Add", "x", Fed(other))}
assert_rows_agree(target, table, {"x": first}, {"x": second})
"""

from dataclasses import dataclass

import numpy as np

from tests.support.onnx import OPSET, Net, assert_close, run_onnxruntime


@dataclass(frozen=True)
class Fed:
    """An operand that is given at run time, the same in every run. If `dynamic`, the model declares only its rank."""

    array: np.ndarray
    dynamic: bool = False


def node(op, *operands, outputs=1, **attributes):
    """A row of a table. An operand is a constant, unless it is `Fed`, or the name of a feed."""
    return op, operands, outputs, attributes


def int64s(*values):
    return np.array(values, np.int64)


def reals(*values):
    return np.array(values, np.float32)


def packed(table, feeds=None, *, dynamic=False, opset=OPSET, domain=""):
    """A model, in which a row's first output has the row's name; and `feeds`, with those that the rows hold.

    With `dynamic`, the named feeds of rank 2 or more declare only their rank.
    """
    net, arrays, results = Net(opset), {}, {}

    def declared(name, array, is_dynamic):
        arrays[name] = array = np.asarray(array)
        return net.input(name, [None] * array.ndim if is_dynamic else array.shape, array.dtype)

    for name, array in (feeds or {}).items():
        declared(name, array, dynamic and array.ndim > 1)
    for name, (op, operands, outputs, attributes) in table.items():
        inputs = [declared(f"x{len(arrays)}", x.array, x.dynamic) if isinstance(x, Fed) else x for x in operands]
        first, *others = net.node(op, *inputs, outputs=outputs, domain=domain, **attributes)
        results |= {name: first} | {f"{name} output {position}": each for position, each in enumerate(others, 1)}
    return net.build(**results), arrays


def model_of(table, feeds=None, **options):
    return packed(table, feeds, **options)[0]


def assert_rows_agree(target, table, *runs, steps=0, **options):
    """With ONNX Runtime, on every set of feeds and then on the first again. `options` are those of `packed`.

    Quantized results may be `steps` apart in at most a tenth of their elements.
    """
    model, first = packed(table, *runs[:1], **options)
    loaded = target.load(model)
    for feeds in (first, *(first | run for run in runs[1:]), first):
        found = loaded.run(feeds)
        for name, expected in run_onnxruntime(model, feeds).items():
            try:
                _assert_near(found[name], expected, steps)
            except AssertionError as error:
                error.add_note(f"in row {name!r}")
                raise


def _assert_near(found, expected, steps):
    if not (steps and expected.dtype.itemsize == 1):
        assert_close(found, expected)
        return
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    distances = np.abs(found.astype(int) - expected)
    assert distances.max() <= steps
    assert np.mean(distances > 0) <= 0.1
