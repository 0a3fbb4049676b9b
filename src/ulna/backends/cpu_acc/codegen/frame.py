"""What all kernels share: how they are called, how their work is cut into tasks, and how they cover a row."""

from __future__ import annotations

import contextlib
import copy
import functools
import math
import struct
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ulna.backends.addressing import Addressing
from ulna.backends.cpu_acc.target.isa import Isa
from ulna.compiler.fusion.kernels import Buffer, constant_buffer
from ulna.ir import dims
from ulna.ir.checks import IndexCheck
from ulna.ir.dims import Dim, Formula, Symbol
from ulna.ir.labels import Label
from ulna.ir.scalar.dtypes import Array
from ulna.native.ir_builder import Function, Index, Value
from ulna.native.topology import MOST_THREADS

CACHE_LINE = 64
_FAR_BYTES = 192 * 1024
_REMOTE_BYTES = 4 << 20

_LEAST_TASK_CYCLES = 4000
"""Handing over less work costs more than it saves."""


class Number(NamedTuple):
    """A constant that a kernel reads from the table, by its bits."""

    bits: int
    element: str


Argument: TypeAlias = Buffer | IndexCheck | Formula | Number
"""A buffer's address, the address at which to note a bad index, a size, or a constant."""

_TASKS_PER_THREAD = 4
"""More than one, so that a thread which is slowed or on a little core can hand work over."""


THREADS = Symbol("threads", 1, MOST_THREADS)
"""How many threads share the work. It is a size like any other, so the code serves every count."""


class Frame(Function, Addressing[Value]):
    """A kernel that is being written.

    `void kernel(i64* table, i32* places, i64 task, i8* scratch)`, whose argument `i` is `table[places[i]]`.

    The code therefore holds no address and no dynamic size. `scratch` belongs to the calling thread.
    """

    threads = THREADS.dim

    def __init__(self, isa: Isa, packed: dict[Hashable, Buffer], *, has_variants: bool = False) -> None:
        super().__init__(["ptr", "ptr", "i64", "ptr"])
        self.isa, self.has_variants = isa, has_variants
        self._packed = packed
        self._locals: dict[Buffer | IndexCheck, Value] = {}
        self.task = self.parameters[2]
        self.arguments: dict[Argument, int] = {}
        """Each with its number."""
        self._loaded: dict[Argument, Value] = {}
        self.scratch_bytes: Dim = 0
        self._divides_narrowly = False

    def _argument(self, argument: Argument, element: str) -> Value:
        value = self._loaded.get(argument)
        if value is None:
            number = self.arguments.setdefault(argument, len(self.arguments))
            with self.at_entry():
                place = self.convert("zext", self.load(self.parameters[1], "i32", number), "i64")
                value = self._loaded[argument] = self.load(self.offset(self.parameters[0], "i64", place), element)
        return value

    @contextlib.contextmanager
    def subroutine(self, *values: Index) -> Iterator[list[Index]]:
        """Write a body as a function of its own, which loads its own arguments, and is given the buffers in scratch."""
        saved, self._loaded = (self._loaded, self._locals), {}
        with super().subroutine(*values, *self._locals.values()) as inner:
            self._locals = dict(zip(self._locals, map(self.value, inner[len(values) :]), strict=True))
            yield inner[: len(values)]
        self._loaded, self._locals = saved

    def address(self, of: Buffer | IndexCheck) -> Value:
        return self._locals[of] if of in self._locals else self._argument(of, "ptr")

    def size(self, dim: Dim) -> Index:
        return self._argument(dim, "i64") if isinstance(dim, Formula) else int(dim)

    def number(self, number: float, element: str, lanes: int = 1) -> Value:
        """Read a scale or a zero point from the table, so that layers which differ only in those share their code.

        Zero stays in the code, where LLVM can drop the instructions that it makes idle.
        """
        if number == 0:
            return self.constant(number, element, lanes)
        bits = int.from_bytes(struct.pack("<f", number), "little") if element == "float" else int(number)
        return self.splat(self._argument(Number(bits, element), element), lanes)

    def scratch(self, size: Dim) -> Value:
        """Reserve so many bytes that no other part of the kernel uses."""
        start = self.size(self.scratch_bytes)
        self.scratch_bytes += dims.round_up(size, CACHE_LINE)
        with self.at_entry():
            return self.offset(self.parameters[3], "i8", start)

    def keep_in_scratch(self, buffer: Buffer) -> None:
        self._locals[buffer] = self.scratch(buffer.bytes)

    def keep_at(self, buffer: Buffer, address: Value) -> None:
        """Have the code that follows find a buffer at this address, though only a part of it may be there."""
        self._locals[buffer] = address

    def packed(self, key: Hashable, pack: Callable[[], Array]) -> Buffer:
        """Pack weights in a template's layout, once for each key.

        The steps of an unrolled recurrent layer, say, share one copy.
        """
        if key not in self._packed:
            self._packed[key] = constant_buffer(pack())
        return self._packed[key]

    def keep_as_written(self) -> None:
        """Tell LLVM that this kernel's loops were tuned by hand, where that costs no speed.

        An x86 address takes a scaled index for nothing. On Arm, the pointers that LLVM steps save instructions.
        """
        self.is_hand_tuned = "avx2" in self.isa.features

    def fetch(self, buffer: Buffer, first: Index, count: int) -> None:
        """Prefetches a run of elements, which need not lie inside the buffer."""
        itemsize = buffer.dtype.itemsize
        for line in range(0, count * itemsize, CACHE_LINE):
            self.prefetch(self.offset(self.address(buffer), "i8", first * itemsize + line))

    def store_result(self, x: Value, buffer: Buffer, pointer: Value, at: Index) -> None:
        """Store a vector in a buffer whose lines other cores may hold.

        Stores finish in order, and on a Xeon each would wait some 140 ns for its line. Prefetches overlap those waits.
        """
        if "prfchw" in self.isa.features and buffer not in self._locals:
            start = self.offset(pointer, x.element, at)
            for line in range(0, x.lanes * buffer.dtype.itemsize, CACHE_LINE):
                self.prefetch_to_write(self.offset(start, "i8", line))
        self.store(x, pointer, at)

    # Tasks

    def parts_for(self, cycles: Dim) -> Dim:
        """Count the tasks that some work deserves: one for a lone thread, and otherwise as many for each thread."""
        return _parts_for(cycles // _LEAST_TASK_CYCLES)

    def share(self, part: Index, parts: Dim, total: Dim) -> tuple[Index, Index]:
        """The bounds of one of `parts` nearly equal shares of `range(total)`."""
        if parts == 1:
            return 0, self.size(total)
        if parts == total:
            return part, part + 1
        return self.scaled(part, total, parts), self.scaled(part + 1, total, parts)

    def scaled(self, place: Index, new: Dim, old: Dim) -> Index:
        """Find the place in a range of `new` that matches one in a range of `old`."""
        with self.dividing_up_to(old, new):
            return place * self.size(new) // self.size(old)

    def unravel_task(self, task: Index, counts: Sequence[Dim]) -> list[Index]:
        """Find a task's position along each axis of a grid of tasks."""
        with self.dividing_up_to(*counts):
            return self.unravel(task, counts)

    @contextlib.contextmanager
    def dividing_up_to(self, *factors: Dim) -> Iterator[None]:
        """Divide in 32 bits if the product of the factors surely fits.

        A 64-bit division is slow on some x86 CPUs, so LLVM would write each both ways, behind a branch.
        """
        self._divides_narrowly = math.prod(max(dims.bounds(each)[1], 1) for each in factors) < 2**32
        yield
        self._divides_narrowly = False

    def index_operation(self, op: str, left: Index, right: Index) -> Value:
        if not (self._divides_narrowly and op in ("udiv", "urem") and isinstance(right, Value)):
            return Function.index_operation(self, op, left, right)  # quicker than `super`
        top, bottom = (self.convert("trunc", self.value(each), "i32") for each in (left, right))
        return self.convert("zext", self.binary(op, top, bottom), "i64")

    def all_below(self, coordinates: Sequence[Index], shape: Sequence[Dim]) -> Value:
        """Test whether a point lies inside a shape."""
        tests = (self.compare("ult", at, self.size(size)) for at, size in zip(coordinates, shape, strict=True))
        return functools.reduce(functools.partial(self.binary, "and"), tests)

    def cases(self, count: Dim, few: int) -> Iterable[bool]:
        """Write a body for `count <= few` and one for more, leaving out either if it cannot happen."""
        low, high = dims.bounds(count)
        return self.either(self.compare("sle", self.size(count), few)) if low <= few < high else [high <= few]

    # Rows

    def spans(self, start: Index, stop: Index, count: Dim, width: int) -> Iterator[tuple[Index, int]]:
        """Covers `range(start, stop)` of a row of `count`, giving the body each vector's position and its lanes.

        The row's last vector slides back to end with it, so a few elements are computed twice but none is outside.
        """
        if isinstance(count, int):
            widths = [min(width, count)]
        else:
            widths = sorted({width, min(width, self.isa.lanes), 1}, reverse=True)
            widths = [each for i, each in enumerate(widths) if i == 0 or dims.bounds(count)[0] < widths[i - 1]]
        for lanes, wider in zip(widths, [None, *widths], strict=False):
            with self._when_between(count, lanes, wider), self.loop(start, stop, lanes) as at:
                is_even = dims.exact_quotient(count, lanes) is not None
                yield (at if is_even else self.minimum(at, self.size(count - lanes))), lanes

    @contextlib.contextmanager
    def _when_between(self, count: Dim, low: int, high: int | None) -> Iterator[None]:
        is_enough = None if low == 1 or dims.bounds(count)[0] >= low else self.compare("sge", self.size(count), low)
        with self.when(is_enough), self.when(None if high is None else self.compare("slt", self.size(count), high)):
            yield


@functools.lru_cache(64)
def _parts_for(deserved: Dim) -> Dim:
    threads = THREADS.dim
    most = dims.minimum(threads * _TASKS_PER_THREAD, (threads - 1) * 2 * _TASKS_PER_THREAD + 1)
    parts = dims.clamp(deserved, 1, most)
    return dims.clamp(parts // threads * threads, dims.minimum(parts, threads), parts)


def is_far(buffer: Buffer) -> bool:
    """Whether it may be too large to be in the second-level cache, and so is worth prefetching."""
    return dims.bounds(buffer.bytes)[1] >= _FAR_BYTES


def is_remote(buffer: Buffer) -> bool:
    """Whether it may be too large for any cache. Even a kernel that is busy with arithmetic would then wait for it."""
    return dims.bounds(buffer.bytes)[1] >= _REMOTE_BYTES


def best_width(count: Dim, lanes: int, most_vectors: int) -> int:
    """The multiple of `lanes` with which `Frame.spans` repeats the least work."""
    if not isinstance(count, int):
        whole = (n for n in range(most_vectors, 0, -1) if dims.exact_quotient(count, n * lanes) is not None)
        return lanes * next(whole, most_vectors)
    widths = [n * lanes for n in range(most_vectors, 0, -1) if n * lanes <= count] or [max(count, 1)]
    return min(widths, key=lambda width: -(-count // width) * (width + lanes / 2))


@dataclass(frozen=True)
class Routine:
    """A kernel as code. `name` is for profiles."""

    name: Label
    code: Frame
    tasks: Dim

    def moved(self, addresses: Mapping[Argument, Argument]) -> Routine:
        """Return the same code, with other buffers and checks for its arguments."""
        code = copy.copy(self.code)
        code.arguments = {addresses.get(each, each): number for each, number in code.arguments.items()}
        return Routine(self.name, code, self.tasks)


class Template(NamedTuple):
    """A kernel whose weights are packed, but whose code is not written yet."""

    choices: tuple[Hashable, ...]
    """All that the code depends on: kernels, packed buffers, and whatever was decided by looking at weights."""
    write: Callable[[], Routine]
