"""Working memory goes once the load has stopped needing it, and only then."""

import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.onnx import Net, body
from tests.support.onnx_cases import cases
from tests.support.targets import Target
from ulna.backends.cpu_acc.execution.workload import CpuWorkload
from ulna.backends.gpu_acc.execution.workload import GpuWorkload
from ulna.runtime import idle

SMALL, MEDIUM, LARGE = (np.ones((rows, 8), np.float32) for rows in (1, 3000, 4000))


def widen_and_narrow(net, x):
    """Each row needs 2 kB of working memory, and comes out as it went in if it is all ones."""
    wide = net.Relu(net.MatMul(x, np.full((8, 512), 1 / 8, np.float32)))
    return net.MatMul(wide, np.full((512, 8), 1 / 512, np.float32))


def plain():
    net = Net()
    return net.build(y=widen_and_narrow(net, net.input("x", ["rows", 8])))


def with_a_branch_for_many_rows():
    net = Net()
    is_many = net.Greater(net.Size(net.input("x", ["rows", 8])), 8)
    many, few = body("many", {}, lambda net: [widen_and_narrow(net, "x")]), body("few", {}, lambda net: ["x"])
    return net.build(y=net.If(is_many, then_branch=many, else_branch=few))


@pytest.fixture(params=["CpuAcc", "GpuAcc"])
def backend(request):
    """CpuRef keeps nothing between runs."""
    return request.getfixturevalue("gpu") if request.param == "GpuAcc" else Target("CpuAcc")


@pytest.fixture
def memories(monkeypatch):
    """A weak reference to each working memory that is made. The clock stands still."""
    made = []
    for kind in (CpuWorkload, GpuWorkload):

        def new_memory(workload, make=kind.new_memory):
            memory = make(workload)
            made.append(weakref.ref(memory))
            return memory

        monkeypatch.setattr(kind, "new_memory", new_memory)
    monkeypatch.setattr(idle, "monotonic", lambda: 0)
    return made


def run_each(model, feeds):
    for x in feeds:
        assert (model.run(x)["y"] == 1).all()


@cases({"plain": plain, "in a branch that is not taken again": with_a_branch_for_many_rows})
def test_the_memory_of_one_large_run_goes(backend, memories, row):
    model = backend.load(row())
    run_each(model, [LARGE])
    large = memories[-1]
    run_each(model, [SMALL] * 130)
    assert large() is None
    run_each(model, [LARGE])


@cases(
    {
        "alternating": (([LARGE] + [SMALL] * 60) * 4, 1),
        "a little smaller": ([LARGE] + [MEDIUM] * 130, 1),
        "seldom large": (([LARGE] + [SMALL] * 150) * 4, 2),
    }
)
def test_a_load_that_repeats_keeps_its_memory(backend, memories, row):
    feeds, count = row
    run_each(backend.load(plain()), feeds)
    assert len(memories) == count


def test_memory_that_was_needed_again_still_goes_in_the_end(backend, memories, monkeypatch):
    model = backend.load(plain())
    run_each(model, ([LARGE] + [SMALL] * 130) * 2)
    large = memories[-1]
    assert large() is not None
    monkeypatch.setattr(idle, "monotonic", lambda: 2)
    run_each(model, [SMALL] * 130)
    assert large() is None


def test_the_memories_of_a_burst_go(backend, memories, monkeypatch):
    model, together, give_back = backend.load(plain()), threading.Barrier(4, timeout=60), idle.IdleRuns.give_back
    with monkeypatch.context() as patch, ThreadPoolExecutor(4) as threads:
        patch.setattr(idle.IdleRuns, "give_back", lambda *arguments: (together.wait(), give_back(*arguments)))
        list(threads.map(model.run, [MEDIUM] * 4))
    run_each(model, [MEDIUM, *[SMALL] * 49] * 3)
    assert (len(memories), sum(each() is not None for each in memories)) == (4, 1)
