"""What GpuAcc asks of the driver, and small models to ask it with."""

import functools

import numpy as np
import pyopencl as cl

from tests.support.onnx import Net
from ulna.backends.gpu_acc.execution.calls import Calls
from ulna.backends.gpu_acc.opencl import buffers

KINDS = {"mapped": {"shares_host_memory": True}, "staged": {"shares_host_memory": False, "in_place_alignment": 0}}
LAUNCH, FINISH = "clEnqueueNDRangeKernel", "clFinish"


def watch_driver(monkeypatch):
    """Return a list that gains each recorded call, each other copy or map, each recording and each allocation."""
    log, make_range = [], Calls._make_range

    def noted(name, function):
        return lambda *arguments, **options: log.append(name) or function(*arguments, **options)

    def make_noted_range(self, start, stop):
        log.extend(name for name in self._names[start:stop] if name != "clFlush")
        make_range(self, start, stop)

    def copy(queue, target, source, *, enqueue=cl.enqueue_copy, **options):
        is_on_host = isinstance(target, np.ndarray) or isinstance(source, np.ndarray)
        log.append("transfer" if is_on_host else "copy on the device")
        return enqueue(queue, target, source, **options)

    monkeypatch.setattr(Calls, "_make_range", make_noted_range)
    monkeypatch.setattr(Calls, "__init__", noted("record", Calls.__init__))
    monkeypatch.setattr(buffers, "allocated", noted("allocate", buffers.allocated))
    monkeypatch.setattr(cl, "enqueue_map_buffer", noted("map", cl.enqueue_map_buffer))
    monkeypatch.setattr(cl, "enqueue_copy", copy)
    return log


@functools.cache
def difference():
    """y = a - b, for vectors of one length."""
    net = Net()
    return net.build(y=net.Sub(net.input("a", ["n"]), net.input("b", ["n"])))


ROTATION = np.roll(np.eye(8, dtype=np.float32), 1, axis=1)


@functools.cache
def rotations(count=1, rows="rows"):
    """Each product moves the columns of x on by one, exactly, and a Relu keeps it apart from the next."""
    net = Net()
    y = net.input("x", [rows, 8])
    for _ in range(count):
        y = net.Relu(net.MatMul(y, ROTATION))
    return net.build(y=y)


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
