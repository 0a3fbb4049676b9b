import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import ulna
from tests.support.onnx import Constant, Net, assert_agrees, assert_same_bits, floats, one_node
from tests.support.onnx_cases import case, cases
from tests.support.sampling import seeds

X = floats(3, 37) * 3
INTEGERS = np.array([-3, -7, -10, 0, 7, 100], np.int32)
FLAGS = floats(3, 37, seed=1) > 0


def each_of(net, ops, *operands):
    """One model with an output for each operator, which is much quicker to load than a model for each."""
    return net.build(**{op: net.node(op, *operands) for op in ops.split()})


@pytest.mark.parametrize(
    ("ops", "x"),
    [
        ("Abs Ceil Floor Neg Relu Round Identity", X),
        ("Cos Erf Sigmoid Sin Tanh HardSigmoid HardSwish LeakyRelu", X),
        ("Exp Log Reciprocal Sqrt", np.abs(X) / 4 + 0.1),
        ("Abs Neg Relu Sigmoid Tanh", X.astype(np.float16)),
        ("Abs Neg Sqrt Exp", np.abs(X).astype(np.float64)),
        ("Abs Neg Relu", INTEGERS),
        ("Not", FLAGS),
    ],
    ids=lambda value: str(getattr(value, "dtype", value)),
)
def test_functions_of_one_operand(target, ops, x):
    net = Net()
    assert_agrees(target, each_of(net, ops, net.input("x", x.shape, x.dtype)), {"x": x})


@pytest.mark.parametrize(
    ("ops", "a", "b"),
    [
        ("Add Sub Mul Div Min Max Sum", X, floats(37)),
        ("Equal Less LessOrEqual Greater GreaterOrEqual", np.rint(X), np.rint(floats(3, 1))),
        ("Add Sub Mul Div Min Max Equal Less", INTEGERS, np.array([[3], [-7]], np.int32)),
        ("Add Sub Mul Div Min Max", INTEGERS.astype(np.int64) << 40, np.array(3)),
        ("And Or Xor Equal", FLAGS, floats(37) > 0),
    ],
    ids=lambda value: str(getattr(value, "dtype", value)),
)
def test_functions_of_two_operands(target, ops, a, b):
    net = Net()
    model = each_of(net, ops, net.input("a", a.shape, a.dtype), net.input("b", b.shape, b.dtype))
    assert_agrees(target, model, {"a": a, "b": b}, {"a": a, "b": b})


@cases(
    {
        "first stretched": case("Mul", floats(1, 10, 1), floats(1, 10, 3)),
        "second stretched": case("Mul", floats(1, 10, 3), floats(1, 10, 1)),
        "both stretched": case("Mul", floats(1, 10, 1), floats(3)),
        "both stretched, swapped": case("Mul", floats(3), floats(1, 10, 1)),
        "shapes align from the right": case("Add", floats(20, 128, 128), floats(1, 1, 128, 128)),
        "a constant raises the rank": case("Add", floats(3), Constant([[[2.0]]])),
        "scalars": case("Sub", floats(), Constant(2.0)),
        "empty": case("Add", floats(0, 3), floats(3)),
        "integer division truncates": case("Div", INTEGERS, Constant(np.int32(3))),
        "max of one": case("Max", X),
        "min of three": case("Min", X, floats(37), floats(3, 1)),
        "square": case("Pow", X, Constant(2.0)),
        "real power": case("Pow", np.abs(X), floats(37)),
        "integer exponent": case("Pow", X, Constant([[4], [0], [3]])),
        "integer power": case("Pow", INTEGERS, np.array([3, 2, 1, 0, 5, 4], np.int32)),
        "where": case("Where", FLAGS, X, floats(3, 1)),
        "where with a constant condition": case("Where", Constant([True]), floats(3, 1), X),
        "leaky": case("LeakyRelu", X, alpha=0.3),
        "hard sigmoid": case("HardSigmoid", X, alpha=0.4, beta=0.1),
        "clip by attributes": case("Clip", X, min=-1.0, max=2.0, opset=10),
        "clip above only": case("Clip", X, None, Constant(1.0)),
        "clip at run time": case("Clip", X, np.array(-1, np.float32), np.array(2, np.float32)),
        "clip with crossed bounds": case("Clip", X, Constant(2.0), Constant(1.0)),
        "clip of integers": case("Clip", INTEGERS, Constant(np.int32(-5))),
        "cast truncates": case("Cast", X, to=TensorProto.INT64),
        "cast to half": case("Cast", X, to=TensorProto.FLOAT16, saturate=1),
        "cast to bool": case("Cast", INTEGERS, to=TensorProto.BOOL),
        "cast like": case("CastLike", FLAGS, floats(1)),
    }
)
def test_agrees_with_onnxruntime(target, row):
    row.assert_agrees(target)


@pytest.mark.parametrize(
    ("op", "x", "expected"),
    [("Floor", [0.3, 1.7, -0.4, -1.6], [0, 1, -1, -2]), ("Round", [0.5, -0.5, 1.5, 2.5], [0.0, -0.0, 2, 2])],
)
def test_known_roundings(target, op, x, expected):
    model = target.load(one_node(op, np.float32(x)))
    for _ in range(2):
        assert_same_bits(model.run(x)["y0"], np.float32(expected))


@pytest.mark.parametrize("seed", seeds(8, 24))
def test_floor_is_numpys(target, seed):
    rng = np.random.default_rng(seed)
    dtype = np.dtype([np.float32, np.float16, np.float64, ml_dtypes.bfloat16][seed % 4])
    rank = [1, 8, 0, 3, 2][seed % 5]
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, -1e-40, 1e-40, -6e-8, 8388607.5, -8388607.5, 3e9, -1e19, 1 - 2**-24]
    with np.errstate(over="ignore"):
        pool = np.concatenate([edges, rng.standard_normal(20) * 10.0 ** rng.integers(-1, 5, 20)]).astype(dtype)
    model = target.load(one_node("Floor", np.zeros([1] * rank, dtype), dynamic=True))
    shapes = [rng.integers(1, 4, rank), rng.integers(0, 3, rank), [1] * (rank - 1) + [pool.size * 2] * bool(rank)]
    for shape in shapes:
        x = np.resize(rng.permutation(pool), tuple(shape))
        found, is_number = model.run(x)["y0"], ~np.isnan(x)
        assert found.shape == x.shape
        assert np.isnan(found[~is_number]).all()
        assert_same_bits(found[is_number], np.floor(x[is_number].astype(np.float64)).astype(dtype))


def test_the_rarer_functions_of_floats(target):
    net = Net()
    x, edges = net.input("x", X.shape), net.input("edges", [6])
    inside = net.Mul(net.Tanh(x), 0.9)
    model = net.build(
        **{op: net.node(op, inside) for op in ["Acos", "Asin", "Atanh", "Tan"]},
        **{op: net.node(op, x) for op in ["Asinh", "Atan", "Cosh", "Sinh", "Sign"]},
        **{op: net.node(op, edges) for op in ["IsInf", "IsNaN"]},
        Acosh=net.Acosh(net.Add(net.Abs(x), 1.0)),
        Mean=net.Mean(x, inside, floats(3, 37, seed=1)),
        Mod=net.Mod(x, floats(37), fmod=1),
        above=net.IsInf(edges, detect_negative=0),
        below=net.IsInf(edges, detect_positive=0),
    )
    assert_agrees(target, model, {"x": X, "edges": np.float32([np.inf, -np.inf, np.nan, 0, -1, 3e38])})


def test_the_rarer_functions_of_integers(target):
    net, divisors = Net(), np.int32([[3], [-7]])
    n, u = net.input("n", [None], np.int32), net.input("u", [3], np.uint8)
    model = net.build(
        **{op: net.node(op, n, divisors) for op in ["BitwiseAnd", "BitwiseOr", "BitwiseXor", "Mod"]},
        **{side: net.BitShift(u, np.uint8([[1], [7]]), direction=side) for side in ["LEFT", "RIGHT"]},
        inverted=net.BitwiseNot(n),
        truncated=net.Mod(n, divisors, fmod=1),
        sign=net.Sign(n),
        unsigned_sign=net.Sign(u),
        padding=net.Mod(net.Neg(net.Shape(n)), 4),
    )
    assert_agrees(target, model, *({"n": INTEGERS[:count], "u": np.uint8([0, 5, 255])} for count in (6, 4)))


def test_what_recent_opsets_say_of_bits(target):
    x, divisors = np.float32([0.0, -0.0, -3, 3, 5.5, -6]), np.float32([[2], [-3], [np.inf], [-np.inf]])
    n, counts = np.int8([-128, -3, 0, 77]), np.int8([[-1], [0], [1], [7], [8], [100]])
    net = Net(28)
    reals, integers = net.input("x", x.shape), net.input("n", n.shape, n.dtype)
    model = net.build(
        modulo=net.Mod(reals, divisors),
        bits=net.BitCast(reals, to=TensorProto.INT32),
        left=net.BitShift(integers, counts, direction="LEFT"),
        right=net.BitShift(integers, counts, direction="RIGHT"),
    )
    found = target.load(model).run({"x": x, "n": n})
    for name, expected in {
        "modulo": x % divisors,
        "bits": x.view(np.int32),
        "left": n << counts,
        "right": n >> counts,
    }.items():
        assert_same_bits(found[name], expected)


def test_a_size_that_comes_from_data_may_stretch(target):
    net = Net()
    shaped = net.Reshape(net.input("x", [None]), net.input("shape", [2], np.int64))
    model = net.build(y=net.Add(shaped, floats(3, 5)))
    shapes = [(3, 5), (1, 5), (3, 1), (1, 1)]
    assert_agrees(
        target, model, *({"x": floats(rows * columns), "shape": np.array([rows, columns])} for rows, columns in shapes)
    )


def test_a_size_that_comes_from_data_must_broadcast():
    net = Net()
    model = net.build(y=net.Add(net.ConstantOfShape(net.input("shape", [1], np.int64)), floats(5)))
    with pytest.raises(ulna.InputError, match="sizes 2 and 5 do not broadcast"):
        ulna.load(model).run([2])


@cases(
    {
        "a constant whole exponent": (np.int64([3, 101, -1001]), Constant(4.0), [81, 101**4, 1001**4]),
        "whole exponents": (np.int64([3, -7, 5, 9]), np.float32([39, 21, 0, -1]), [3**39, (-7) ** 21, 1, 0]),
        "roots": (np.int64([10**15 + 1, 2**40 + 2**21, 49]), np.float32([0.5] * 3), [31622776, 2**20, 7]),
        "int32": (np.int32([7, 1290]), np.float32([11, 3]), [7**11, 1290**3]),
        "a large odd exponent": (np.float32([-1, -1, 1]), np.int64([2**24 + 1, 2**40, 2**40 + 1]), [-1, 1, 1]),
    }
)
def test_a_power_of_mixed_types_is_exact(target, row):
    *operands, expected = row
    power = case("Pow", *operands)
    assert target.load(power.model).run(power.feeds)["y0"].tolist() == expected
