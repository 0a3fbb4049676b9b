"""Each step has its own start, on the host's clock."""

from time import perf_counter

from tests.support.gpu_calls import KINDS, counting, rotations
from tests.support.gpu_templates import gpu_with, load_on
from tests.support.onnx_cases import cases
from ulna.backend import Span
from ulna.backends.gpu_acc import batches
from ulna.backends.gpu_acc.execution import pacing
from ulna.backends.gpu_acc.execution.timing import fitted
from ulna.runtime.model import time_steps


@cases(
    {
        "mapped": ("mapped", 3000, []),
        "staged": ("staged", 3000, []),
        "nothing launched": ("staged", 0, []),
        "split": ("staged", 3000, [(batches, "_LEAST_BYTES")]),
        "in pieces": ("mapped", 3000, [(pacing, name) for name in ("_GPU_EFFORT", "_CPU_EFFORT", "_LEAST_GROUPS")]),
    }
)
def test_steps_follow_each_other_within_the_call(gpu, row, monkeypatch):
    kind, rows, lowered = row
    for module, name in lowered:
        monkeypatch.setattr(module, name, 1)
    model = load_on(rotations(4), gpu_with(compute_units=1, **KINDS[kind]))
    for _ in range(3):
        start, times, stop = perf_counter(), time_steps(model, counting(rows, 8)), perf_counter()
        moments = [start, *(moment for each in times for moment in (each.start, each.start + each.seconds)), stop]
        assert moments == sorted(moments)
        assert len({each.start for each in times if each.seconds}) == (4 if rows else 0)


@cases(
    {
        "clocks that agree": ({0: (11, 1), 1: (14, 2)}, [(11, 1), (14, 2)]),
        "a device that is behind": ({0: (5, 1), 1: (8, 2)}, [(10, 1), (13, 2)]),
        "a device that is ahead": ({0: (21, 1), 1: (24, 2)}, [(15, 1), (18, 2)]),
        "a device that is fast": ({0: (10, 4), 1: (18, 12)}, [(10, 2), (14, 6)]),
        "stamps that overlap": ({0: (11, 3), 1: (13, 2)}, [(11, 3), (14, 2)]),
        "steps that were left out": ({1: (12, 1)}, [(12, 0), (12, 1), (13, 0)]),
    }
)
def test_spans_are_fitted_into_the_call(row):
    found, expected = row
    assert fitted({step: Span(*each) for step, each in found.items()}, len(expected), 10, 20) == expected
