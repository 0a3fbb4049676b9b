"""Many cases in one ONNX model, since loading a model costs far more than another layer in it."""

import numpy as np

from tests.support.onnx import OPSET, Net, assert_close, run_onnxruntime


def packed(table, feeds, *, dynamic=False, opset=OPSET):
    """A row is `(op, operands..., attributes)`, and names an output. A string operand is one of the feeds.

    With `dynamic`, the feeds of rank 2 or more declare only their rank.
    """
    net = Net(opset)
    for name, array in feeds.items():
        net.input(name, [None] * array.ndim if dynamic and array.ndim > 1 else array.shape, array.dtype)
    return net.build(**{name: net.node(op, *operands, **options) for name, (op, *operands, options) in table.items()})


def assert_table_agrees(target, table, *runs, dynamic=False, opset=OPSET):
    """Compares each row with ONNX Runtime, on every set of feeds and then on the first again."""
    model = packed(table, runs[0], dynamic=dynamic, opset=opset)
    loaded = target.load(model)
    for feeds in (*runs, runs[0]):
        found = loaded.run(feeds)
        for name, expected in run_onnxruntime(model, feeds).items():
            try:
                assert_close(found[name], expected)
            except AssertionError as error:
                error.add_note(f"in row {name!r}")
                raise


def integers(*values):
    return np.array(values, np.int64)


def reals(*values):
    return np.array(values, np.float32)
