"""Runs a model on CpuAcc, and says which kernels it used."""

import ulna
from tests.support.gpu_templates import load_on
from tests.support.onnx import assert_close
from ulna.backends.cpu_acc import CpuAcc
from ulna.runtime.model import time_steps


def kernels_that_agree(isa, content, *runs):
    """The kernels' names, once one thread and three have both given CpuRef's answers."""
    reference = ulna.load(content, backends=["CpuRef"])
    for threads in (1, 3):
        model = load_on(content, CpuAcc(threads, isa))
        for feeds in runs:
            for found, expected in zip(model.run(feeds).values(), reference.run(feeds).values(), strict=True):
                assert_close(found, expected)
    return " | ".join(str(each.step.kernel) for each in time_steps(model, runs[0]))
