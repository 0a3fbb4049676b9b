"""Gather, GatherNd, StridedSlice and Floor, on seeded cases. NumPy judges all of them, and LiteRT those it can run."""

import ml_dtypes
import numpy as np
import pytest

import ulna
from tests.support.sampling import seeds
from tests.support.tflite import (
    Model,
    assert_agrees,
    assert_gives,
    assert_same_bits,
    constant,
    feed,
    op,
    packed,
    quantization_for,
    random,
    random_feed,
)
from ulna import Quantization

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
ALL_TYPES = [*INTEGERS, *FLOATS, np.bool_, np.complex64, np.complex128]
MASKS = ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_shape(rng, rank, may_be_empty=False):
    shape = rng.integers(1, 6 if rank < 5 else 4, rank).tolist()
    if rank and may_be_empty and rng.random() < 0.1:
        shape[rng.integers(rank)] = 0
    return shape


def random_bits(rng, shape, dtype):
    """Any bit pattern, so that floats include NaNs with payloads and subnormals."""
    if dtype == np.bool_:
        return random(rng, shape, dtype)
    return np.frombuffer(rng.bytes(int(np.prod(shape)) * np.dtype(dtype).itemsize), dtype).reshape(shape)


def random_indices(rng, sizes, shape, is_plain):
    """Plain cases keep to what LiteRT takes: no negative index, and only the common types."""
    dtype = np.dtype(pick(rng, [np.int32, np.int64] if is_plain else INTEGERS))
    return np.asarray(rng.integers(0 if is_plain or dtype.kind == "u" else np.negative(sizes), sizes, shape), dtype)


def fed_or_constant(rng, array):
    return pick(rng, [feed, constant])(array)


# Each generator takes a function that makes the data from a shape, and gives an operator and NumPy's result.


def gather_case(rng, make_data, is_plain=False):
    shape = random_shape(rng, rng.integers(1, 6 if is_plain else 9))
    axis = int(rng.integers(len(shape)))
    batch_rank = int(rng.integers(axis + 1))
    picks = random_shape(rng, rng.integers(min(3, 10 - len(shape))), may_be_empty=not is_plain)
    x, indices = make_data(shape), random_indices(rng, shape[axis], shape[:batch_rank] + picks, is_plain)
    expected = np.empty(shape[:axis] + picks + shape[axis + 1 :], x.dtype)
    for batch in np.ndindex(*shape[:batch_rank]):
        expected[(*batch, ...)] = np.take(x.array[batch], indices[batch].astype(np.int64), axis - batch_rank)
    axis -= pick(rng, [0, len(shape)])
    batch_rank -= pick(rng, [0, indices.ndim]) if picks else 0
    return op("GATHER", x, fed_or_constant(rng, indices), axis=axis, batch_dims=batch_rank), expected


def gather_nd_case(rng, make_data, is_plain=False):
    shape = random_shape(rng, rng.integers(1, 6 if is_plain else 9))
    count = int(rng.integers(1, len(shape) + 1))
    picks = random_shape(rng, rng.integers(min(4, 9 - len(shape) + count)), may_be_empty=not is_plain)
    x, indices = make_data(shape), random_indices(rng, shape[:count], [*picks, count], is_plain)
    expected = x.array[(*np.moveaxis(indices.astype(np.int64), -1, 0), ...)]
    return op("GATHER_ND", x, fed_or_constant(rng, indices)), expected


def random_entry(rng, size):
    if size and rng.random() < 0.25:
        return int(rng.integers(-size, size))
    step = pick(rng, [1, 1, 1, 2, 3, -1, -1, -2, 7])
    # Most ranges hold something: one empty axis would hide what the others do.
    while True:
        start, stop = (pick(rng, [None, *rng.integers(-size - 2, size + 3, 2).tolist()]) for _ in range(2))
        if range(size)[start:stop:step] or rng.random() < 0.05:
            return slice(start, stop, step)


def random_subscript(rng, shape, is_plain):
    entries = [random_entry(rng, size) for size in shape]
    first, last = sorted(rng.integers(len(shape) + 1, size=2))
    # LiteRT takes up to five axes, and reads out of bounds if an ellipsis stands for none.
    elided = entries if is_plain and first == last else [*entries[:first], ..., *entries[last:]]
    entries = pick(rng, [entries, entries[:last], elided])
    for _ in range(min(rng.integers(3), (5 if is_plain else 8) - len(shape))):
        entries.insert(rng.integers(len(entries) + 1), None)
    return tuple(entries)


def encoded(entries):
    """A subscript as begin, end, strides and masks. Numbers that a mask overrides are arbitrary."""
    rows, masks = [], dict.fromkeys(MASKS, 0)
    for i, entry in enumerate(entries):
        if isinstance(entry, slice):
            rows.append([1 if each is None else each for each in (entry.start, entry.stop, entry.step)])
            masks["begin_mask"] |= (entry.start is None) << i
            masks["end_mask"] |= (entry.stop is None) << i
        else:
            rows.append([entry if isinstance(entry, int) else 2, 0, 1])
            masks[{None: "new_axis_mask", ...: "ellipsis_mask"}.get(entry, "shrink_axis_mask")] |= 1 << i
    return np.array(rows, np.int64).reshape(-1, 3).T, masks


def sliced(x, entries):
    bounds, masks = encoded(entries if isinstance(entries, tuple) else (entries,))
    return op("STRIDED_SLICE", x, *bounds.astype(np.int32), **masks), x.array[entries]


def strided_slice_case(rng, make_data, is_plain=False):
    shape = random_shape(rng, rng.integers(1, 6) if is_plain else rng.integers(9), may_be_empty=not is_plain)
    x, entries = make_data(shape), random_subscript(rng, shape, is_plain)
    bounds, masks = encoded(entries)
    bounds = bounds.astype(np.int32 if is_plain else pick(rng, [np.int32, np.int64]))
    result = op("STRIDED_SLICE", x, *map(pick(rng, [constant, constant, feed]), bounds), **masks)
    return result, x.array[entries if ... in entries else (*entries, ...)]


GENERATORS = [gather_case, gather_nd_case, strided_slice_case]


@pytest.mark.parametrize("seed", seeds(15, 45))
@pytest.mark.parametrize("generator", GENERATORS)
def test_every_type_moves_bit_for_bit(target, generator, seed):
    rng, dtype = np.random.default_rng(seed), ALL_TYPES[seed % len(ALL_TYPES)]

    def make_data(shape):
        return feed(random_bits(rng, shape, dtype), dynamic_axes=np.flatnonzero(rng.random(len(shape)) < 0.2))

    assert_gives(target, [generator(rng, make_data) for _ in range(4)])


@pytest.mark.parametrize("seed", seeds(6, 18))
@pytest.mark.parametrize("generator", GENERATORS)
def test_litert_agrees(target, generator, seed):
    rng, dtype = np.random.default_rng(seed), [np.float32, np.int8, np.uint8][seed % 3]
    cases = [generator(rng, lambda shape: random_feed(rng, shape, dtype), is_plain=True) for _ in range(4)]
    assert_agrees(target, *(result for result, _ in cases), steps=0, plain=True)


def requantized(integers, old, dtype, new):
    steps = (integers.astype(np.float32) - old.zero_point) * (np.float32(old.scale) / np.float32(new.scale))
    return np.clip(np.rint(steps) + new.zero_point, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


@pytest.mark.parametrize("seed", seeds(3, 9))
@pytest.mark.parametrize("generator", GENERATORS)
def test_different_quantization_requantizes(target, generator, seed):
    rng, dtypes = np.random.default_rng(seed), [np.int8, np.uint8, np.int16]
    cases = []
    for dtype in dtypes:
        result, picked = generator(rng, lambda shape: random_feed(rng, shape, dtypes[seed % 3]))
        old, new = result.quantization, quantization_for(dtype, rng.uniform(2, 8), 21)
        result.dtype, result.quantization = np.dtype(dtype), new
        cases.append((result, requantized(picked, old, dtype, new)))
    assert_gives(target, cases)


def test_gather_from_a_table_with_a_scale_for_each_row(target):
    table = constant(np.int8([[1, 2], [3, 4], [5, 6]]), Quantization((1, 0.5, 4), 0, 0))
    rows = op("GATHER", table, feed(np.int32([2, 1])), dtype=np.float32)
    assert_gives(target, [(rows, np.float32([[20, 24], [1.5, 2]]))])


def counting(*shape):
    return feed(np.arange(np.prod(shape), dtype=np.float32).reshape(shape))


def test_gather_is_numpys_take(target):
    x, grid = counting(2, 3, 4, 3, 2), np.int32([[[2, 0], [1, 1]], [[0, -1], [-3, 2]]])
    cases = [(2, np.int32(3)), (0, np.int32(-1)), (1, grid[0]), (2, grid)]
    assert_gives(target, [(op("GATHER", x, feed(at), axis=axis), np.take(x.array, at, axis)) for axis, at in cases])


def test_gather_nd_with_no_coordinates_repeats_the_data(target):
    x = counting(2, 3)
    assert_gives(target, [(op("GATHER_ND", x, feed(np.zeros((4, 0), np.int32))), np.stack([x.array] * 4))])


@pytest.mark.parametrize(
    "subscripts",
    [
        pytest.param([np.s_[1], np.s_[:, -1], np.s_[2, 3, -5]], id="shrinking"),
        pytest.param([np.s_[..., :1, 2:], np.s_[1:2], np.s_[None, ..., None, 1]], id="ellipsis and batch axis"),
        pytest.param([np.s_[::-1], np.s_[:, 2::-1, ::-2]], id="reversing reaches element 0"),
        pytest.param([np.s_[-10:-20:-1], np.s_[2:1], np.s_[:, 9:]], id="empty"),
        pytest.param([np.s_[-(2**31) : 2**31 - 1], np.s_[:: 2**31 - 1, :: -(2**31)]], id="extreme bounds"),
    ],
)
def test_strided_slice_is_numpys_subscript(target, subscripts):
    assert_gives(target, [sliced(counting(3, 4, 5), entries) for entries in subscripts])


def test_offset_counts_the_end_from_the_first_position(target):
    x, begin = counting(6, 7), feed(np.int32([1, 2]))
    results = [
        op("STRIDED_SLICE", x, begin, [2, 3], [1, 2], offset=True),
        op("STRIDED_SLICE", x, [-3, 5], [3, -4], [1, -1], offset=True),
        op("STRIDED_SLICE", x, [4, 3], [2, 1], [1, 1], offset=True, begin_mask=1),
    ]
    assert_agrees(target, *results, plain=True, other_feeds=[{begin: [-2, -3]}, {begin: [4, -20]}])


def test_an_offset_is_clamped_and_masked_but_never_wraps(target):
    # LiteRT sizes its result by the offset alone here, and reads or leaves stray elements.
    x = counting(8)
    cases = [(6, 5, 1, 0, np.s_[6:]), (3, -4, -1, 0, np.s_[3::-1]), (2, -4, 1, 0, np.s_[:0]), (2, 1, 1, 1, np.s_[2:])]
    assert_gives(
        target,
        [
            (op("STRIDED_SLICE", x, [begin], [end], [stride], offset=True, end_mask=mask), x.array[entry])
            for begin, end, stride, mask, entry in cases
        ],
    )


@pytest.mark.parametrize("seed", seeds(2, 6))
def test_one_model_takes_any_bounds_and_sizes(target, seed):
    rng = np.random.default_rng(seed)
    x, bounds = feed(np.zeros((1, 1, 4), np.int16), dynamic_axes=[0, 1]), [feed(np.int32([0] * 3)) for _ in range(3)]
    model = Model(op("STRIDED_SLICE", x, *bounds))
    loaded = target.load(model.content)
    for _ in range(60):
        data = random(rng, (*rng.integers(0, 9, 2), 4), np.int16)
        begin, end, strides = rng.integers(-9, 9, 3), rng.integers(-9, 9, 3), rng.choice([-3, -1, 1, 2], 3)
        (result,) = loaded.run(dict(zip(model.feeds, [data, begin, end, strides], strict=True))).values()
        assert_same_bits(result, data[tuple(map(slice, begin, end, strides))])


def assert_recovers(target, result, culprit, bad_values, message):
    """Each bad feed is an InputError that names the layer, and the model then gives what it gave before."""
    model = Model(result)
    loaded = target.load(model.content)
    (before,) = loaded.run(model.feeds).values()
    for value in bad_values:
        with pytest.raises(ulna.InputError, match=f"{model.name(result)}.*{message}"):
            loaded.run(model.feeds | {model.name(culprit): np.array(value, culprit.dtype)})
        assert_same_bits(*loaded.run(model.feeds).values(), before)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_a_bad_gather_index_is_an_input_error(target, dtype):
    indices, limits = feed(np.array([0, 2], dtype)), np.iinfo(dtype)
    bad = [[0, index] for index in (3, -4, limits.max, limits.min or 3, 2**32) if limits.min <= index <= limits.max]
    assert_recovers(target, op("GATHER", counting(2, 3, 5), indices, axis=1), indices, bad, "out of range")


def test_each_coordinate_is_checked_against_its_own_axis(target):
    indices = feed(np.int32([[1, 2]]))
    bad = [[[0, 3]], [[4, 0]], [[2, -4]], [[-5, 2]]]
    assert_recovers(target, op("GATHER_ND", counting(4, 3, 2), indices), indices, bad, "out of range")


def test_a_bad_shrinking_index_is_an_input_error(target):
    begin = feed(np.int32([-3]))
    result = op("STRIDED_SLICE", counting(3, 2), begin, [0], [1], shrink_axis_mask=1)
    assert_recovers(target, result, begin, [[3], [-4]], "out of range")


def test_a_stride_of_zero_is_an_input_error(target):
    strides = feed(np.int32([2]))
    assert_recovers(target, op("STRIDED_SLICE", counting(5), [0], [5], strides), strides, [[0]], "cannot be 0")


def test_no_index_suits_an_empty_axis(target):
    x = feed(np.ones((2, 3), np.float32), dynamic_axes=[0])
    assert_recovers(target, op("GATHER", x, [0]), x, [np.ones((0, 3))], "out of range")


def test_a_bad_constant_index_is_reported_by_the_run(target):
    model = Model(op("GATHER", counting(3), [1, 3]))
    with pytest.raises(ulna.InputError, match="index 3 is out of range"):
        target.load(model.content).run(model.feeds)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: op("GATHER", x, [[0], [1]], axis=1, batch_dims=1), "batch size is 3 in the data, but 2"),
        (lambda x: op("GATHER", x, [0], axis=2), "axis 2 is out of range"),
        (lambda x: op("GATHER", x, np.float32([0])), "must be integers"),
        (lambda x: op("GATHER_ND", x, [0, 0, 0]), "too many"),
        (lambda x: op("STRIDED_SLICE", x, [0], [1], [0]), "cannot be 0"),
        (lambda x: op("STRIDED_SLICE", x, [0, 0], [1, 1], [1, 1], ellipsis_mask=3), "one ellipsis"),
        (lambda x: op("STRIDED_SLICE", x, [0, 0, 0], [1, 1, 1], [1, 1, 1]), "rank 2"),
    ],
)
def test_nonsense_is_a_model_error(build, message):
    with pytest.raises(ulna.ModelError, match=message):
        ulna.load(Model(build(counting(3, 3))).content, backends=["CpuRef"])


@pytest.mark.parametrize("seed", seeds(8, 24))
def test_floor_of_any_float(target, seed):
    rng, dtype = np.random.default_rng(seed), FLOATS[seed % 4]
    tiny = float(ml_dtypes.finfo(dtype).tiny)
    special = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -tiny, -tiny / 2, tiny, -0.5, -1, 127.5], dtype)
    ordinary = random(rng, random_shape(rng, rng.integers(9), may_be_empty=True), np.float64) * 20
    arrays = [special, np.asarray(ordinary, dtype), random_bits(rng, [67], dtype)]
    model = Model(*(op("FLOOR", feed(array)) for array in arrays))
    for result, array in zip(target.load(model.content).run(model.feeds).values(), arrays, strict=True):
        with np.errstate(invalid="ignore"):
            is_nan = np.isnan(array)
            assert_same_bits(np.asarray(np.isnan(result)), is_nan)
        assert_same_bits(result[~is_nan], np.floor(array[~is_nan]))


def test_floor_of_integers(target):
    rng = np.random.default_rng(0)
    cases = [(op("FLOOR", feed(array)), array) for array in (random(rng, 9, dtype) for dtype in INTEGERS)]
    for dtype in (np.int8, np.uint8, np.int16):
        x, new = random_feed(rng, 300, dtype), quantization_for(dtype, 5.3, 3)
        floors = np.floor((x.array.astype(np.float32) - x.quantization.zero_point) * x.quantization.scale)
        cases.append((op("FLOOR", x, quantization=new), requantized(floors, Quantization(1.0), dtype, new)))
    assert_gives(target, cases)


def test_reversal(target):
    rng = np.random.default_rng(0)
    inputs = [random_feed(rng, (2, 3, 19), dtype) for dtype in [np.float32, np.int8, np.uint8, np.int16]]
    assert_agrees(
        target, *(op("REVERSE_V2", x, axes) for x in inputs for axes in ([0], [-1], [1, 2])), steps=0, plain=True
    )


def test_embedding_lookup(target):
    rng = np.random.default_rng(0)
    rows, table = feed(np.int32([2, 0, 2, 1])), rng.integers(-8, 8, (3, 2, 10), np.int8)
    records = [Quantization(0.25), Quantization((0.5, 0.1, 3.0), 0, 0)]
    tables = [random(rng, (3, 19)), *(store(table, record) for store in (constant, packed) for record in records)]
    assert_agrees(
        target,
        *(op("EMBEDDING_LOOKUP", rows, each, dtype=np.float32) for each in tables),
        op("EMBEDDING_LOOKUP", rows, tables[1], dtype=np.int8, quantization=records[0]),
        steps=0,
        plain=True,
    )


def test_each_sequence_is_reversed_as_far_as_its_length(target):
    rng = np.random.default_rng(0)
    assert_agrees(
        target,
        op("REVERSE_SEQUENCE", feed(random(rng, (3, 5, 2))), feed(np.int32([5, 0, 3])), seq_dim=1, batch_dim=0),
        op("REVERSE_SEQUENCE", feed(random(rng, (4, 3, 2), np.uint8)), feed(np.int64([2, 4])), seq_dim=0, batch_dim=2),
        plain=True,
    )


def test_a_length_beyond_the_sequence_is_refused(target):
    model = Model(op("REVERSE_SEQUENCE", feed(np.float32([[1, 2]])), feed(np.int32([3])), seq_dim=1, batch_dim=0))
    with pytest.raises(ulna.InputError, match="out of range"):
        target.load(model.content).run(model.feeds)
