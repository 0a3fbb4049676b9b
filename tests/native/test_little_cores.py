import ctypes
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

from ulna.native.pool import shared_pool
from ulna.native.scheduler import LINE_WORDS, JobField

KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
TASKS = 8


def walk_one_step(perform):
    """Calls `perform(task, is_caller)` from the native walker, on two threads."""
    caller, pool = threading.get_ident(), shared_pool()
    kernel = KERNEL(lambda table, places, task, scratch: perform(task, threading.get_ident() == caller))
    step, table = np.int64([ctypes.cast(kernel, ctypes.c_void_p).value, 0, 0, 0]), np.int64([TASKS])
    claims, job = np.zeros(2 * LINE_WORDS, np.int64), pool.new_job()
    job[[JobField.STEPS, JobField.TABLE, JobField.CLAIMS]] = [each.ctypes.data for each in (step, table, claims)]
    job[[JobField.STEP_COUNT, JobField.THREADS, JobField.CLAIM_WORDS]] = 1, 2, LINE_WORDS
    pool.grow(2)
    pool.runner(job)()


@pytest.mark.parametrize("is_caller_slow", [False, True], ids=["slow worker", "slow caller"])
def test_a_slow_thread_holds_up_only_the_task_in_its_hands(is_caller_slow):
    """The slow thread stays in its first task until the other has done all the rest."""
    slow, fast, has_begun, rest_is_done = [], [], threading.Event(), threading.Event()

    def perform(task, is_caller):
        if is_caller == is_caller_slow:
            slow.append(task)
            has_begun.set()
            rest_is_done.wait(60)
            return
        has_begun.wait(60)
        fast.append(task)
        if len(fast) == TASKS - 1:
            rest_is_done.set()

    walk_one_step(perform)
    assert len(slow) == 1
    assert sorted(slow + fast) == list(range(TASKS))


AFFINITIES = """
import os
from ulna.native import topology
from ulna.native.pool import shared_pool

first = min(os.sched_getaffinity(0))
topology.fast_cores = lambda allowed, system: [{first}, {first}]
pool = shared_pool()
for threads in (2, 3):
    before = set(os.listdir("/proc/self/task"))
    pool.grow(threads)
    (worker,) = set(os.listdir("/proc/self/task")) - before
    print(sorted(os.sched_getaffinity(int(worker))))
print(sorted(os.sched_getaffinity(0)))
"""


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs, and Linux")
def test_the_workers_that_fit_are_confined_and_the_caller_is_not():
    """Two fast cores are made to share one CPU, so that a machine with two CPUs has a slow one too."""
    found = subprocess.run([sys.executable, "-c", AFFINITIES], capture_output=True, text=True, check=True).stdout
    allowed = sorted(os.sched_getaffinity(0))
    assert found.splitlines() == [str(allowed[:1]), str(allowed), str(allowed)]
