"""Each of ONNX's node tests either passes or is refused, and the full suite counts those that pass."""

import functools
import random

import pytest

import ulna
from tests.support.onnx_node_cases import FILES, cases_of, judge
from tests.support.sampling import IS_FULL
from tests.support.targets import TARGETS, Target
from ulna.backends.cpu_acc.isa import chosen_isa

# Files are drawn rather than cases, since most of the time goes into computing a file's cases.
SHUFFLED = random.Random(0).sample(FILES, len(FILES))
BATCHES = 8

COUNTED = [Target("CpuRef"), Target("CpuAcc", chosen_isa().name)] if IS_FULL else []
"""These take every case, and so need no sample."""

counts_every_case = pytest.mark.skipif(not IS_FULL, reason="`make test-full` counts every node test")


def refused_among(cases, load):
    """None may be answered wrongly."""
    assert cases
    verdicts = [(case, *judge(case, load)) for case in cases]
    assert {case.name: reason for case, verdict, reason in verdicts if verdict == "wrong"} == {}
    return [case for case, verdict, _ in verdicts if verdict == "refused"]


def every_case():
    return [case for file in FILES for case in cases_of(file)]


def on(*backends):
    return functools.partial(ulna.load, backends=backends)


@pytest.mark.parametrize("batch", range(BATCHES))
@pytest.mark.parametrize("target", [each for each in TARGETS if each not in COUNTED], ids=str, indirect=True)
def test_no_case_of_a_sample_is_answered_wrongly(target, batch):
    file_count, case_count = (len(FILES), 1) if IS_FULL else (64, 8) if target.backend == "CpuRef" else (8, 1)
    sample = []
    for file in SHUFFLED[batch:file_count:BATCHES]:
        sample += random.Random(file).sample(cases_of(file), len(cases_of(file)))[:case_count]
    refused_among(sample, target.load)


@counts_every_case
def test_enough_cases_pass_on_cpu_ref():
    cases = every_case()
    assert len(cases) - len(refused_among(cases, on("CpuRef"))) >= 1800


@counts_every_case
def test_enough_cases_pass_on_cpu_acc_alone_and_before_cpu_ref():
    """A model that CpuAcc takes whole runs the same whatever backend follows, so only the others are tried again."""
    cases = every_case()
    refused = refused_among(cases, on("CpuAcc"))
    assert len(cases) - len(refused) >= 1300
    assert len(cases) - len(refused_among(refused, on("CpuAcc", "CpuRef"))) >= 1800
