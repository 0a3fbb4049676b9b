"""Gather, GatherND and Slice, against NumPy for every type and against ONNX Runtime for the types that it takes."""

import ml_dtypes
import numpy as np
import pytest

import ulna
from tests.support.onnx import Constant, Net, assert_same_bits, feeds_for, floats, one_node, run_onnxruntime
from tests.support.onnx_cases import case, cases
from tests.support.sampling import seeds

INDEX_TYPES = [np.dtype(code) for code in ["i8", "i4", "i1", "u1", "i2", "u2", "u4", "u8"]]
TYPES = [np.dtype(code) for code in ["f4", "?", "f2", "c8", "f8", "c16", ml_dtypes.bfloat16, *INDEX_TYPES]]
INT64 = np.iinfo(np.int64)


def random_bits(rng, shape, dtype):
    """Among them are NaNs of every payload, and integers that no float holds."""
    if dtype == np.bool_:
        return np.asarray(rng.integers(0, 2, shape), bool)
    content = rng.integers(0, 256, (int(np.prod(shape)), dtype.itemsize), np.uint8)
    content[::3, -2:] |= np.uint8([0xF0, 0x7F])[-dtype.itemsize :]
    return content.view(dtype).reshape(shape)


def random_shape(rng, rank, empty_chance=0.0):
    shape = rng.integers(1, 4 if rank > 4 else 6, rank)
    if rank and rng.random() < 0.3:
        shape[-1] = rng.integers(15, 40)
    if rank and rng.random() < empty_chance:
        shape[rng.integers(rank)] = 0
    return tuple(shape.tolist())


def random_indices(rng, shape, sizes, dtype):
    return np.asarray(rng.integers(-np.asarray(sizes) * (dtype.kind == "i"), sizes, shape), dtype)


def assert_gives(target, op, operands, expected, *, has_peer, **options):
    model, feeds = one_node(op, *operands, **options), feeds_for(*operands)
    loaded = target.load(model)
    for _ in range(2):
        assert_same_bits(loaded.run(feeds)["y0"], np.asarray(expected))
    if has_peer and expected.dtype.kind in "biuf":
        assert_same_bits(run_onnxruntime(model, feeds)["y0"], np.asarray(expected))


def gather_nd(data, indices, batch_rank):
    picks = indices.shape[:-1]
    result = np.empty(picks + data.shape[batch_rank + indices.shape[-1] :], data.dtype)
    for place in np.ndindex(picks):
        result[(*place, ...)] = data[(*place[:batch_rank], *indices[place].tolist(), ...)]
    return result


def slice_(x, starts, ends, axes, steps):
    """NumPy's subscript, except that a start before the first element means that element in either direction."""
    ranges = [slice(None)] * x.ndim
    for start, end, axis, step in zip(*(each.tolist() for each in (starts, ends, axes, steps)), strict=True):
        ranges[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[(*ranges, ...)]


@pytest.mark.parametrize("seed", seeds(30, 90))
def test_gather_is_take(target, seed):
    rng, rank = np.random.default_rng(seed), 1 + seed % 8
    data = random_bits(rng, random_shape(rng, rank), TYPES[seed % len(TYPES)])
    axis, index_type = int(rng.integers(-rank, rank)), INDEX_TYPES[rng.integers(rng.choice([2, 8]))]
    shape = random_shape(rng, rng.integers(min(3, 9 - rank) + 1), empty_chance=0.15)
    indices = random_indices(rng, shape, data.shape[axis], index_type)
    operands = [(data, indices), (data, Constant(indices)), (Constant(data), indices)][rng.integers(3)]
    expected = np.take(data, indices.astype(np.int64), axis)
    has_peer, dynamic = index_type in INDEX_TYPES[:2], rng.random() < 0.4
    assert_gives(target, "Gather", operands, expected, has_peer=has_peer, axis=axis, dynamic=dynamic)


@pytest.mark.parametrize("seed", seeds(30, 90))
def test_gather_nd_picks_each_tuple(target, seed):
    rng, rank = np.random.default_rng(seed), 1 + seed % 8
    data = random_bits(rng, random_shape(rng, rank), TYPES[seed % len(TYPES)])
    batch_rank, index_type = int(rng.integers(min(rank, 3))), INDEX_TYPES[rng.integers(rng.choice([1, 8]))]
    sizes = data.shape[batch_rank : rng.integers(batch_rank, rank) + 1]
    shape = (*data.shape[:batch_rank], *random_shape(rng, rng.integers(3), empty_chance=0.15), len(sizes))
    indices = random_indices(rng, shape, sizes, index_type)
    choice = rng.integers(3)
    operands = [(data, indices), (data, Constant(indices)), (Constant(data), indices)][choice]
    options = {"has_peer": index_type == np.int64, "batch_dims": batch_rank, "dynamic": choice == 1}
    assert_gives(target, "GatherND", operands, gather_nd(data, indices, batch_rank), **options)


def random_bounds(rng, shape, count, dtype):
    """Mostly ranges that hold something, in each of the spellings that files use."""
    axes = rng.permutation(len(shape))[:count]
    sizes, steps = np.array(shape, int)[axes], rng.choice([1, 1, -1, -1, 2, -2, 3, -7], count)
    low, high = np.sort(rng.integers(-1, sizes + 2, (2, count)), axis=0)
    high += low == high
    low, high = (
        np.where(each < 0, -sizes - 2, each - sizes * (each < sizes) * rng.integers(2)) for each in (low, high)
    )
    low = np.where(rng.random(count) < 0.3, np.iinfo(dtype).min, low)
    high = np.where(rng.random(count) < 0.3, np.iinfo(dtype).max, high)
    starts, ends = np.where(steps > 0, [low, high], [high, low])
    return [each.astype(dtype) for each in (starts, ends, axes - len(shape) * rng.integers(0, 2, count), steps)]


@pytest.mark.parametrize("seed", seeds(30, 90))
def test_slice_is_a_subscript(target, seed):
    rng, rank = np.random.default_rng(seed), 1 + seed % 8
    x = random_bits(rng, random_shape(rng, rank, empty_chance=0.1), TYPES[seed % len(TYPES)])
    bounds = random_bounds(rng, x.shape, rng.integers(1, min(rank, 3) + 1), INDEX_TYPES[rng.integers(2)])
    operands = [x, *(each if rng.random() < 0.25 else Constant(each) for each in bounds)]
    assert_gives(target, "Slice", operands, slice_(x, *bounds), has_peer=True)


@pytest.mark.parametrize("seed", seeds(4, 12))
def test_one_model_slices_any_shape_by_any_bounds(target, seed):
    rng, rank, count = np.random.default_rng(seed), 2 + seed % 3, 1 + seed % 2
    net = Net()
    bounds = [net.input(name, [count], np.int64) for name in ("starts", "ends", "axes", "steps")]
    model = target.load(net.build(y=net.Slice(net.input("x", [None] * rank), *bounds)))
    for _ in range(25):
        x = floats(*random_shape(rng, rank, empty_chance=0.1))
        values = random_bounds(rng, x.shape, count, np.int64)
        assert_same_bits(model.run({"x": x, **dict(zip(bounds, values, strict=True))})["y"], slice_(x, *values))


@pytest.mark.parametrize("seed", seeds(6, 18))
def test_constant_bounds_slice_any_shape(target, seed):
    rng = np.random.default_rng(seed)
    bounds = random_bounds(rng, (4, 4), 2, np.int64)
    model = target.load(one_node("Slice", floats(4, 4), *map(Constant, bounds), dynamic=True))
    for shape in np.ndindex(7, 7):
        assert_same_bits(model.run(floats(*shape))["y0"], slice_(floats(*shape), *bounds))


@pytest.mark.parametrize("seed", seeds(9, 27))
def test_picking_requantizes(target, seed):
    rng, net = np.random.default_rng(seed), Net()
    source, result = (np.dtype(rng.choice(["i1", "u1", "i2"])) for _ in range(2))
    scales, zeros = rng.uniform(0.05, 0.2, 2).astype(np.float32), rng.integers(0, 100, 2)
    x = random_bits(rng, (5, 37), source)
    op, operands, picked = [
        ("Gather", [[4, -5, 2]], x[[4, 0, 2]]),
        ("GatherND", [[[1, -1], [3, 0]]], x[[1, 3], [-1, 0]]),
        ("Slice", [[-2], [INT64.min], [1], [-3]], x[:, -2::-3]),
    ][seed % 3]
    real = net.DequantizeLinear(net.input("x", x.shape, source), scales[0], source.type(zeros[0]))
    model = net.build(y=net.QuantizeLinear(net.node(op, real, *operands), scales[1], result.type(zeros[1])))
    found = target.load(model).run(x)["y"]
    rescaled = np.rint((picked.astype(np.float32) - int(zeros[0])) * (scales[0] / scales[1])) + zeros[1]
    assert_same_bits(found, rescaled.clip(np.iinfo(result).min, np.iinfo(result).max).astype(result))
    # ONNX Runtime multiplies and then divides, which may fall on the other side of a tie.
    assert np.abs(found.astype(int) - run_onnxruntime(model, {"x": x})["y"]).max() <= 1


X = floats(3, 4, 5)


@cases(
    {
        "a scalar index drops the axis": case("Gather", floats(2, 3, 2, 4, 2), np.array(2), axis=3),
        "a matrix of indices on axis 1": case("Gather", X, np.array([[0, 3], [2, 2]]), axis=1),
        "a cube of indices on axis 2": case("Gather", X, np.arange(8).reshape(2, 2, 2) % 5, axis=2),
        "-1 on an axis of two": case("Gather", floats(2), np.array(-1)),
        "empty data": case("Gather", floats(3, 0), np.array([1, 2])),
        "no indices into an empty axis": case("Gather", floats(0, 3), np.zeros(0, np.int64)),
        "one element by coordinates": case("GatherND", X, np.array([2, -1, 0]), opset=11),
        "slice by attributes": case("Slice", X, starts=[1, -3], ends=[1000, -1], axes=[0, 2], opset=9),
        "slice of the first axes": case("Slice", X, starts=[1, 0], ends=[2, 3], opset=9),
        "slice without axes or steps": case("Slice", X, np.array([1, 2]), np.array([3, 9])),
        "slice of the last axes": case("Slice", X, *map(Constant, ([0, 2], [1, INT64.max], [-2, -1]))),
        "slice reverses all": case("Slice", X, Constant([-1]), Constant([INT64.min]), None, Constant([-1])),
        "slice backwards from before the start": case("Slice", floats(4), *map(Constant, ([-10], [-20], [0], [-1]))),
        "slice with crossed bounds": case("Slice", X, Constant([2]), Constant([1])),
    }
)
def test_agrees_with_onnxruntime(target, row):
    row.assert_agrees(target)


@pytest.mark.parametrize("step", [INT64.max, INT64.min])
def test_the_longest_step_picks_one_element(target, step):
    operands = [X, Constant([1]), Constant([step]), Constant([0]), np.array([step])]
    assert_gives(target, "Slice", operands, X[1:2], has_peer=False)


def test_negative_coordinates_count_within_their_batch(target):
    data, indices = np.arange(30).reshape(2, 5, 3), np.array([[[-1], [0]], [[-1], [1]]])
    expected = np.array([[12, 0], [27, 18]])[..., None] + np.arange(3)
    assert_gives(target, "GatherND", [data, indices], expected, has_peer=True, batch_dims=1)


def test_batch_sizes_must_match(target):
    operands = floats(3, 3), np.array([[1], [2]])
    with pytest.raises(ulna.ModelError, match="batch size is 3 in the data, but 2"):
        target.load(one_node("GatherND", *operands, batch_dims=1))
    model = target.load(one_node("GatherND", operands[0], Constant(operands[1]), batch_dims=1, dynamic=True))
    with pytest.raises(ulna.InputError, match="batch size is 3 in the data, but 2"):
        model.run(operands[0])


@cases(
    {
        "gather": ("Gather", np.int64, [0, -3], [[0, 3], [-4, 0], [2**32, 0], [INT64.min, 0], [INT64.max, 0]]),
        "narrow indices": ("Gather", np.int8, [2, -1], [[127, 0], [0, -128]]),
        "unsigned indices": ("Gather", np.uint64, [2, 0], [[3, 0], [2**64 - 1, 0]]),
        "each coordinate has its own limit": ("GatherND", np.int64, [2, -4], [[0, 4], [3, 0], [1, -5], [-4, 3]]),
    }
)
def test_a_bad_index_is_an_input_error_and_spoils_nothing(target, row):
    op, dtype, good, bad = row
    model = target.load(one_node(op, X, np.array(good, dtype)))
    for indices in bad:
        with pytest.raises(ulna.InputError, match=rf"{op} .*out of range"):
            model.run({"x0": X, "x1": np.array(indices, dtype)})
        found = model.run({"x0": X, "x1": np.array(good, dtype)})["y0"]
        assert_same_bits(found, X[good] if op == "Gather" else X[tuple(good)])


def test_a_constant_index_is_checked_against_a_dynamic_size(target):
    model = target.load(one_node("Gather", X, Constant([3]), dynamic=True))
    for x in (X, X[:0]):
        with pytest.raises(ulna.InputError, match="out of range"):
            model.run(x)
    assert_same_bits(model.run(floats(4, 1, 2))["y0"], floats(4, 1, 2)[3:])


@pytest.mark.parametrize(("axes", "steps"), [([0, 1], [1, 0]), ([0, 3], [1, 1]), ([-4, 0], [1, 1]), ([2, -1], [1, 1])])
def test_bad_bounds_at_run_time_are_an_input_error(axes, steps):
    operands = X, Constant([0, 0]), Constant([1, 1]), np.array(axes), np.array(steps)
    with pytest.raises(ulna.InputError, match="Slice"):
        ulna.load(one_node("Slice", *operands), backends=["CpuRef"]).run(feeds_for(*operands))


def test_the_longest_step_does_not_overflow_an_address(target):
    x, step = np.zeros((2, 2**24), np.int8), np.array([2**63 - 1])
    x[0, 5] = 7
    net = Net()
    y = net.Slice(net.input("x", [None, None], x.dtype), [0], [2], [0], net.input("step", [1], step.dtype))
    np.testing.assert_array_equal(target.load(net.build(y=y)).run({"x": x, "step": step})["y"], x[:1])
