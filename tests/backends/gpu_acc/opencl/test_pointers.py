"""Pointers may have their top bit set, as Android's do. No such pointer is valid here, so none is followed."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

from ulna.backends.gpu_acc.execution.calls import Calls, Recorder
from ulna.backends.gpu_acc.opencl import driver

TAG = 0xB4 << 56
POINTER = TAG | 0x7F00_1234_5670
SIGNED = POINTER - 2**64


@pytest.fixture
def noted(monkeypatch):
    """Make each of the driver's functions note its first six words, and return `POINTER` if it is a map."""
    seen, signature = [], ctypes.CFUNCTYPE(*[ctypes.c_uint64] * 7)
    plain, mapping = (signature(lambda *words, result=each: seen.append(words) or result) for each in (0, POINTER))
    monkeypatch.setattr(
        "ulna.backends.gpu_acc.execution.calls.address_of",
        lambda name: ctypes.cast(mapping if name == "clEnqueueMapBuffer" else plain, ctypes.c_void_p).value,
    )
    return seen


@pytest.mark.parametrize("pointer", [POINTER, SIGNED], ids=["unsigned", "signed"])
def test_recorded_calls_pass_pointers_unchanged(noted, pointer):
    handle = SimpleNamespace(int_ptr=pointer)
    recorder = Recorder(handle)
    recorder.write(handle, 0, 8, pointer)
    recorder.read(handle, 0, 8, recorder.array(0) + 16)
    mapped = recorder.map(handle, 8, cl.map_flags.READ, waits=True)
    recorder.unmap(handle, mapped)
    calls = Calls(recorder)
    calls.make([SimpleNamespace(ctypes=SimpleNamespace(data=POINTER))])
    write, read, _, unmap = noted
    assert (write, read) == ((POINTER, POINTER, 0, 0, 8, POINTER), (POINTER, POINTER, 0, 0, 8, POINTER + 16))
    assert unmap[:3] == (POINTER,) * 3
    assert calls.take(mapped) == SIGNED


@pytest.fixture
def kernel():
    return object.__new__(driver.ClKernel)  # with no handle to release


def test_a_buffer_is_set_as_an_argument(kernel, monkeypatch):
    contents = []
    monkeypatch.setattr(driver, "_call", lambda *arguments: contents.append(arguments[-1]))
    kernel.set_argument(0, SimpleNamespace(int_ptr=SIGNED))
    assert contents == [np.uint64(POINTER).tobytes()]


def test_an_event_reaches_pyopencl_as_a_signed_number(kernel, monkeypatch):
    def enqueue(*arguments):
        ctypes.cast(arguments[-1], ctypes.POINTER(ctypes.c_uint64))[0] = POINTER

    monkeypatch.setattr(driver, "_call", enqueue)
    monkeypatch.setattr(cl, "Event", SimpleNamespace(from_int_ptr=lambda pointer, retain: pointer))
    assert kernel.enqueue(SimpleNamespace(int_ptr=SIGNED), [1], [1]) == SIGNED
