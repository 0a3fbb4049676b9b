"""A program that a child process has built serves the device's own context, and a lost child loses nothing."""

import contextlib
import dataclasses
import logging
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.gpu_routines import H100, MALI
from ulna.backends.gpu_acc import open_device
from ulna.backends.gpu_acc.opencl import buffers, build_process, builders, driver, ptx

NUMBERS = [7, 8, 9]
SOURCES = [f"kernel void k(global int* x) {{ *x = {number}; }}" for number in NUMBERS]
BROKEN = "kernel void k(global int* x) { *x = missing; }"


def stored_by(program):
    device, result = open_device(None), np.zeros(4, np.int32)
    kernel, buffer = driver.ClKernel(program, "k"), buffers.uploaded(device, result)
    kernel.set_argument(0, buffer)
    kernel.enqueue(device.queue, [1], [1]).wait()
    return buffers.download(device, buffer, result)[0]


@pytest.fixture
def children(gpu, monkeypatch):
    """Every process that is started. All must have ended by the end of the test."""
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *given, **named: started.append(popen(*given, **named)) or started[-1]
    )
    yield started
    assert None not in [each.returncode for each in started]


def built_together(monkeypatch, release_after):
    """Build all the sources at once, with this process held up until the method of that name has returned."""
    released, built_here, method = threading.Event(), builders.Builders._built_here, getattr(*release_after)

    def releasing(*given):
        result = method(*given)
        released.set()
        return result

    monkeypatch.setattr(*release_after, releasing)
    monkeypatch.setattr(builders.Builders, "_built_here", lambda *given: released.wait(120) and built_here(*given))
    with builders.Builders(open_device(None), 1) as pool, ThreadPoolExecutor(len(SOURCES)) as threads:
        return [*map(stored_by, threads.map(pool.build, SOURCES))]


def killed_first(method):
    return lambda child, *given: child.kill() or method(child, *given)


def test_builds_that_wait_go_to_a_child(children, monkeypatch):
    assert built_together(monkeypatch, (build_process.BuildProcess, "binary_of")) == NUMBERS
    assert len(children) == 1


@pytest.mark.parametrize(
    ("owner", "name", "value", "reason"),
    [
        (sys, "executable", "missing/python", "missing/python"),
        (build_process, "_START", "raise SystemExit", "did not open the same device"),
        (build_process, "_START", "print('another ' * 100)", "did not open the same device"),
        (build_process.BuildProcess, "binary_of", killed_first(build_process.BuildProcess.binary_of), "without one"),
    ],
    ids=["cannot start", "ends at once", "another device", "is killed"],
)
def test_a_lost_child_is_logged_and_its_work_is_done(children, monkeypatch, caplog, owner, name, value, reason):
    monkeypatch.setattr(owner, name, value)
    with caplog.at_level(logging.INFO, "ulna"):
        assert built_together(monkeypatch, (builders.Builders, "_report")) == NUMBERS
    assert reason in caplog.text


def test_a_child_outlives_a_fault_but_not_its_parent(children):
    with contextlib.closing(build_process.BuildProcess(open_device(None))) as child:
        try:
            child.await_device()
            assert child.binary_of(BROKEN) == b""
            assert stored_by(driver.ClProgram(open_device(None).context, child.binary_of(SOURCES[0]), "")) == 7
            children[0].stdin.close()
            children[0].wait(60)
        finally:
            child.kill()


def test_builds_that_do_not_wait_start_no_child(children):
    with builders.Builders(open_device(None), 1) as pool:
        assert [stored_by(pool.build(each)) for each in SOURCES] == NUMBERS
    assert not children


def test_a_fault_is_the_drivers_error_and_frees_its_process(gpu):
    pool = builders.Builders(open_device(None))
    with pytest.raises(driver.DriverError, match="clBuildProgram failed"):
        pool.build(BROKEN)
    assert stored_by(pool.build(SOURCES[0])) == 7


def test_a_kernel_that_would_stay_dormant_does_not_build(gpu):
    with pytest.raises(driver.DriverError, match="lost comments"):
        builders.Builders(open_device(None)).build(f"/* {ptx.placeholder()} */ {SOURCES[0]}")


@pytest.mark.parametrize(
    ("limits", "threads", "executable", "is_frozen", "expected"),
    [
        (H100, 16, "bin/python3", False, 3),
        (H100, 2, "bin/Python.exe", False, 1),
        (H100, 1, "bin/python3", False, 0),
        (H100, 16, "bin/uwsgi", False, 0),
        (H100, 16, None, False, 0),
        (H100, 16, "bin/python-tutor", True, 0),
        (MALI, 16, "bin/python3", False, 0),
    ],
)
def test_children_need_nvidia_threads_and_python(gpu, monkeypatch, limits, threads, executable, is_frozen, expected):
    device = dataclasses.replace(open_device(None), limits=limits)
    monkeypatch.setattr(sys, "executable", executable)
    monkeypatch.setattr(sys, "frozen", is_frozen, raising=False)
    assert builders.useful_processes(device, threads) == expected
