from dataclasses import replace

import numpy as np
import pytest

from tests.support.onnx import Net, floats, integers
from ulna.backends.cpu_acc import CpuAcc
from ulna.backends.cpu_acc.target.isa import ISAS
from ulna.backends.cpu_acc.templates.choices import routines_of
from ulna.compiler.assignment import Assignment
from ulna.compiler.pipeline import optimize
from ulna.importers.model_file import ModelFile

SQUARE, FILTERS = floats(32, 32), floats(32, 32, 3, 3)
BYTES = integers(np.int8, 32, 32)


def dense(net, name, weights):
    return net.Add(net.MatMul(net.input(name, [4, 32]), weights), floats(32))


def conv(net, name, weights):
    return net.Conv(net.input(name, [1, 32, 24, 24]), weights, group=32 // weights.shape[1])


def requantized(net, name, scales):
    sums = net.MatMulInteger(net.input(name, [4, 32], np.int8), BYTES)
    return net.QuantizeLinear(net.Mul(net.Cast(sums, to=1), scales), 1.0, np.int8(0))


def gather(net, name, table):
    return net.Gather(table, net.input(name, [5], np.int64))


def product_or_square(net, name, is_square):
    x = net.input(name, [4, 32])
    return net.Mul(x, x if is_square else net.input(f"{name}2", [4, 32]))


CASES = {
    "other weights": (dense, SQUARE, SQUARE * 3, True),
    "other filters": (conv, FILTERS, FILTERS * 3, True),
    "other depthwise filters": (conv, FILTERS[:, :1], FILTERS[:, 1:2], True),
    "another table": (gather, SQUARE, SQUARE * 3, True),
    "other scales": (requantized, SQUARE[0], SQUARE[1], True),
    "weights whose sums are exact": (dense, SQUARE, np.ones_like(SQUARE), False),
    "filters that do not suit Winograd": (conv, FILTERS, np.ones_like(FILTERS), False),
    "a scale that is not finite": (requantized, SQUARE[0], np.where(SQUARE[0] > 0, SQUARE[0], np.inf), False),
    "one operand twice": (product_or_square, False, True, False),
}


@pytest.mark.parametrize(("layer", "first", "second", "is_shared"), CASES.values(), ids=CASES)
def test_kernels_share_code_only_where_each_would_have_written_it(layer, first, second, is_shared):
    net, isa = Net(), ISAS["neon-dot"]
    program = program_of(net.build(y=layer(net, "a", first), z=layer(net, "b", second)))
    together = [routine.code for routine in routines_of(program, isa)]
    for kernel, code in zip(program.kernels, together, strict=True):
        (alone,) = (each.code for each in routines_of(replace(program, kernels=(kernel,)), isa))
        assert code.text() == alone.text()
        assert list(map(content_of, code.arguments)) == list(map(content_of, alone.arguments))
    assert (2 * len({id(code.parameters) for code in together}) == len(together)) == is_shared


def test_layers_that_differ_in_scales_and_zero_points_have_one_text():
    net = Net()

    def layer(name, scale, zero_in, zero_out):
        x = net.DequantizeLinear(net.input(name, [4, 32], np.int8), scale, np.int8(zero_in))
        return net.QuantizeLinear(net.MatMul(x, net.DequantizeLinear(BYTES, 0.1)), 0.7, np.int8(zero_out))

    first, second = routines_of(program_of(net.build(y=layer("a", 0.1, 3, 5), z=layer("b", 0.3, -7, 9))), ISAS["avx2"])
    assert first.code.text() == second.code.text()


def program_of(model):
    backend = CpuAcc(1, ISAS["avx2"])
    ((_, part),) = Assignment(optimize(ModelFile(model).read()), [backend]).partitions()
    return backend.program(part)


def content_of(argument):
    array = getattr(argument, "array", None)
    return argument if array is None else array.tobytes()
