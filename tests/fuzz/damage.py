"""Changes to bytes, numbers, lists and arrays. `rng` is a `random.Random`."""

import math

import numpy as np

_SMALL = [0, 0, 0, 1, 1, -1, -1, 2, 2, -2, 3, -3, 4, 5, 7, 8, 16, 33, 65]
_LARGE = [127, 128, -129, 255, 256, 1000, 2**15, 2**16, 10**6, 2**24, 2**30, 2**31 - 1, -(2**31), -(2**31) + 1]
_HUGE = [2**31, 2**32, 2**32 + 1, 2**40, -(2**40), 2**61, 2**62, 2**63 - 1, -(2**63), -(2**63) + 1]
_REALS = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, 1e-45, 1e-30, 1e-9, 1e9, 1e30, 3e38, -3e38, math.inf, -math.inf, math.nan]

DTYPES = [np.dtype(each) for each in "f4 f4 f2 f8 i1 i1 i2 i4 i4 i8 u1 u2 u4 u8 ? c8".split()]  # noqa: SIM905
_MOST_ELEMENTS = 2**14
"""Of an array that is made for a case."""


def integer(rng, old, bits=64):
    pool = rng.choice([_SMALL, _SMALL, [old + 1, old - 1, -old, 2 * old], _LARGE, _HUGE if bits == 64 else _LARGE])
    return max(-(2 ** (bits - 1)), min(rng.choice(pool), 2 ** (bits - 1) - 1))


def real(rng):
    return rng.choice(_REALS)


def items(rng, old, change):
    """A list of another length or order, or with other items. `change` makes an item from an old one."""
    new, kind = list(old), rng.randrange(10)
    if not new or kind == 0:
        return [*new, change(new[-1] if new else 0)]
    position = rng.randrange(len(new))
    if kind == 1:
        del new[position]
    elif kind == 2:
        return rng.choice([[], new[:1], new + new, [new[position], *new]])
    elif kind == 3:
        rng.shuffle(new)
    elif kind == 4:
        return [change(new[position])] * len(new)
    else:
        new[position] = change(new[position])
    return new


def shape(rng, old, bits=64):
    """Most are small enough to be given data."""
    if rng.random() < 0.03:
        return [1] * rng.choice([6, 14, 30, 60, 62]) + list(old)
    if len(old) > 1 and rng.random() < 0.1:
        return hollow(rng, old, bits)
    return items(rng, old, lambda size: rng.choice([0, 0, 1, 1, 2, 3, size + 1, integer(rng, size, bits)]))


def hollow(rng, old, bits=64):
    """A shape with a long axis but no elements, which no limit on memory stops."""
    new, (empty, long) = list(old), rng.sample(range(len(old)), 2)
    new[empty], new[long] = 0, rng.choice([2**31 - 1, 2**30, 2**36] if bits == 64 else [2**31 - 1, 2**30])
    return new


def is_small(sizes):
    is_possible = len(sizes) <= 64 and min(sizes, default=0) >= 0 and math.prod(filter(None, sizes)) < 2**56
    return is_possible and math.prod(sizes) <= _MOST_ELEMENTS


def resized(array, sizes):
    return np.resize(array if array.size else np.ones(1, array.dtype), math.prod(sizes)).reshape(sizes)


def converted(array, dtype):
    with np.errstate(all="ignore"):
        return (array.real if array.dtype.kind == "c" else array).astype(dtype)


def elements(rng, old):
    """An array of the same shape and type, with one element changed, or all."""
    new = old.flatten()
    for _ in range(rng.randint(1, 2) if new.size else 0):
        position = rng.randrange(new.size)
        value = integer(rng, int(new[position]), min(8 * new.itemsize, 64)) if new.dtype.kind in "iub" else real(rng)
        new[slice(None) if rng.random() < 0.2 else position] = converted(np.array(value), new.dtype)
    return new.reshape(old.shape)


def content(rng, old, other):
    """A file with bytes changed, cut out, or spliced in from `other`."""
    new = bytearray(old)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        start, length = rng.randrange(len(new) + 1), rng.choice([1, 2, 4, 8, 32])
        word, source = start // 4 * 4, rng.choice([old, other])
        piece = source[rng.randrange(len(source)) :][:length]
        match rng.randrange(12):
            case 0:
                del new[start : rng.choice([start + length, None])]
            case 1:
                new[start : start + rng.choice([0, len(piece)])] = piece
            case 2 | 3 | 4:
                new[word : word + 4] = integer(rng, 0, 32).to_bytes(4, "little", signed=True)
            case 5 | 6 | 7:
                new[start : start + 1] = [byte ^ 1 << rng.randrange(8) for byte in new[start : start + 1]]
            case _:
                new[start : start + 1] = [rng.choice([0, 1, 2, 3, 127, 128, 255, rng.randrange(256)])]
    return bytes(new)
