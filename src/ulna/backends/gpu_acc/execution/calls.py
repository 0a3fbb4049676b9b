"""Calls to the driver, recorded once and then made from native code, without the GIL.

A call is a record of 64-bit words: the function, the places in a table of its result and of its status, and its
operands. An operand is the word at some place plus a constant, so it can depend on a run's arrays or on an earlier
result. Every function is given ten words; 64-bit calling conventions let it ignore those that it does not take.

Words wrap round. Android tags the top byte of a pointer, which pyopencl then gives as negative, and NumPy as positive.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyopencl as cl

from ulna.backends.gpu_acc.opencl.driver import ClKernel, DriverError, address_of
from ulna.errors import DeviceError
from ulna.ir.scalar.dtypes import INT64, UINT64, Array
from ulna.native.cpu import Baseline
from ulna.native.internals import never_free
from ulna.native.ir_builder import Function, Value
from ulna.native.jit import Library, object_code

_OPERANDS = 10
_RECORD_WORDS = 3 + 2 * _OPERANDS
_ZERO, _TABLE = range(2)
"""The first places hold 0, and the table's own address."""


@dataclass(frozen=True)
class Word:
    """What the table holds at `place` when a call is made, plus `offset`."""

    place: int
    offset: int = 0

    def __add__(self, offset: int) -> Word:
        return Word(self.place, self.offset + offset)

    @property
    def address(self) -> Word:
        return Word(_TABLE, 8 * self.place)


Operand: TypeAlias = Word | int
Meanwhile: TypeAlias = Callable[[], None] | None
"""What the host does once the device has all its work, before it waits."""


class Recorder:
    """Records calls on one queue. It keeps no object of the driver's alive but that."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self.queue = queue
        self.table = [0, 0]
        self.records: list[int] = []
        self.names: list[str] = []
        self.arrays: list[tuple[int, int]] = []
        """A place, and the number of the run's array whose address goes there."""
        self.callbacks: list[tuple[int, Callable[[], None]]] = []
        """Each with the number of calls that come before it."""

    def array(self, number: int) -> Word:
        """Return the address of one of the run's arrays."""
        word = self.new_words(0)
        self.arrays.append((word.place, number))
        return word

    def call_back(self, function: Callable[[], None]) -> None:
        """Record a return to Python, which also lets it act on signals."""
        self.callbacks.append((len(self.names), function))

    def launch(
        self, kernel: ClKernel, grid: Sequence[int], group: Sequence[int], first: int = 0, event: Word | None = None
    ) -> None:
        """Record a launch, whose items are numbered from `first`."""
        offset = self.new_words(first, 0).address if first else 0
        sizes = offset, self.new_words(*grid).address, self.new_words(*group).address
        self._enqueue("clEnqueueNDRangeKernel", kernel.int_ptr, len(grid), *sizes, 0, 0, event.address if event else 0)

    def write(self, handle: cl.Buffer, start: int, size: int, source: Operand) -> None:
        self._enqueue("clEnqueueWriteBuffer", handle.int_ptr, False, start, size, source)

    def read(self, handle: cl.Buffer, start: int, size: int, target: Operand) -> None:
        self._enqueue("clEnqueueReadBuffer", handle.int_ptr, False, start, size, target)

    def map(self, handle: cl.Buffer, size: int, flags: int, *, waits: bool) -> Word:
        """Record a map, and return its address, which may differ from run to run."""
        address, status, name = self.new_words(0), self.new_words(0), "clEnqueueMapBuffer"
        operands = self.queue.int_ptr, handle.int_ptr, waits, flags, 0, size, 0, 0, 0, status.address
        self._record(name, address_of(name), address, status, operands)
        return address

    def unmap(self, handle: cl.Buffer, address: Word) -> None:
        self._enqueue("clEnqueueUnmapMemObject", handle.int_ptr, address)

    def flush(self) -> None:
        self._enqueue("clFlush")

    def finish(self) -> None:
        self._enqueue("clFinish")

    def copy(self, target: Operand, source: Operand, size: int) -> None:
        """Record a copy on the host, which waits for nothing in the queue."""
        function = ctypes.cast(ctypes.memmove, ctypes.c_void_p).value or 0
        self._record("memmove", function, self.new_words(0), Word(_ZERO), (target, source, size))

    def new_words(self, *values: int) -> Word:
        """Add words to the table, and return the first."""
        self.table += values
        return Word(len(self.table) - len(values))

    def _enqueue(self, name: str, *operands: Operand) -> None:
        status = self.new_words(0)
        self._record(name, address_of(name), status, status, (self.queue.int_ptr, *operands))

    def _record(self, name: str, function: int, result: Word, status: Word, operands: Sequence[Operand]) -> None:
        self.names.append(name)
        self.records += function, result.place, status.place
        for each in operands:
            self.records += (each.place, each.offset) if isinstance(each, Word) else (_ZERO, each)
        self.records += (_ZERO, 0) * (_OPERANDS - len(operands))


class Calls:
    """What a recorder has recorded. One thread at a time may make them."""

    def __init__(self, recorder: Recorder) -> None:
        self._queue, self._names = recorder.queue, recorder.names
        self._arrays, self._callbacks = recorder.arrays, recorder.callbacks
        self._table = _words(recorder.table)
        self._records = _words(recorder.records).reshape(-1, _RECORD_WORDS)
        self._table[_TABLE] = self._table.ctypes.data
        self._make = functools.partial(native_loop(), self._table.ctypes.data, self._records.ctypes.data)

    def make(self, arrays: Sequence[Any], meanwhile: Meanwhile = None) -> None:
        """Make the calls, and raise at the first that fails.

        With a `meanwhile`, no callback may come before the first wait.
        """
        for place, number in self._arrays:
            self._table[place] = arrays[number].ctypes.data
        start = 0
        if meanwhile is not None:
            start = self._names.index("clFinish")
            self._make_range(0, start)
            self._queue.flush()
            meanwhile()
        for stop, function in self._callbacks:
            self._make_range(start, stop)
            function()
            start = stop
        self._make_range(start, len(self._names))

    def _make_range(self, start: int, stop: int) -> None:
        reached = self._make(start, stop)
        if reached < stop:
            raise DriverError(self._names[reached], ctypes.c_int32(self._table[self._records[reached, 2]]).value)

    def take(self, word: Word) -> int:
        """Return what a call has left in a word, or 0, and clear it. It is signed, as pyopencl takes a pointer."""
        value, self._table[word.place] = int(self._table.view(INT64)[word.place]), 0
        return value


def _words(values: Sequence[int]) -> Array:
    return np.array([int(each) % 2**64 for each in values], UINT64)


def _loop_function() -> Function:
    """Write `make(table, records, start, stop)`, which returns the number of the call that failed, or `stop`."""
    code = Function(["ptr", "ptr", "i64", "i64"])
    table, records, start, stop = code.parameters
    with code.forever() as (round_, leave):
        code.result = number = start + round_
        leave.when(code.compare("eq", number, stop))
        record = code.offset(records, "i64", number * _RECORD_WORDS)

        def word(field: int) -> Value:
            return code.offset(table, "i64", code.load(record, "i64", field))

        operands = [code.load(word(at), "i64") + code.load(record, "i64", at + 1) for at in range(3, _RECORD_WORDS, 2)]
        function = code.load(record, "ptr")
        code.store(code.emit("i64", 1, f"call i64 {function.text}({', '.join(map(str, operands))})"), word(1))
        leave.when(code.compare("ne", code.load(word(2), "i32"), code.constant(0, "i32")))
    return code


@functools.cache
def native_loop() -> Callable[[int, int, int, int], int]:
    """Compile and link the loop that makes the calls."""
    if sys.maxsize < 2**32 or sys.byteorder != "little":
        raise DeviceError("GpuAcc needs a 64-bit, little-endian Python")
    library = Library(object_code([_loop_function()], Baseline()))
    never_free(library)  # a daemon thread may still be in the loop while the interpreter exits
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    return signature(library.addresses[0])
