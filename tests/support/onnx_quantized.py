"""Tables of quantized operators, each table one model. Any operand may be a constant or come at run time."""

from dataclasses import dataclass

import numpy as np

from tests.support.onnx import Net, assert_close, run_onnxruntime


@dataclass(frozen=True)
class Fed:
    """Marks an operand that is given at run time. If `dynamic`, the model declares only its rank."""

    array: np.ndarray
    dynamic: bool = False


def node(op, *operands, outputs=1, **attributes):
    """A row of a table. Operands are constants unless they are `Fed`."""
    return op, operands, outputs, attributes


def integers(dtype, *shape, seed=0):
    """Drawn from the whole range of the type."""
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def packed(table, domain=""):
    """A model whose outputs are named after the rows, and its feeds."""
    net, feeds, results = Net(), {}, {}

    def operand(each):
        if not isinstance(each, Fed):
            return each
        name, array = f"x{len(feeds)}", np.asarray(each.array)
        feeds[name] = array
        return net.input(name, [None] * array.ndim if each.dynamic else array.shape, array.dtype)

    for name, (op, operands, outputs, attributes) in table.items():
        tensors = net.node(op, *map(operand, operands), outputs=outputs, domain=domain, **attributes)
        results |= {f"{name} {position}": tensor for position, tensor in enumerate(tensors)}
    return net.build(**results), feeds


def assert_rows_agree(target, table, domain="", steps=0):
    """With ONNX Runtime, twice. Quantized results may be `steps` apart in at most a tenth of their elements."""
    model, feeds = packed(table, domain)
    loaded, expected = target.load(model), run_onnxruntime(model, feeds)
    for _ in range(2):
        for name, found in loaded.run(feeds).items():
            try:
                _assert_near(found, expected[name], steps)
            except AssertionError as error:
                error.add_note(f"in the row and output {name!r}")
                raise


def _assert_near(found, expected, steps):
    if not (steps and expected.dtype.itemsize == 1):
        assert_close(found, expected)
        return
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    distances = np.abs(found.astype(int) - expected)
    assert distances.max() <= steps
    assert np.mean(distances > 0) <= 0.1
