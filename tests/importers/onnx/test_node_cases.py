"""Each of ONNX's node tests either passes or is refused."""

import random

import pytest

from tests.support.onnx_node_cases import FILES, cases_of, judge
from tests.support.sampling import IS_FULL

# Files are drawn rather than cases, since most of the time goes into computing a file's cases.
SHUFFLED = random.Random(0).sample(FILES, len(FILES))
BATCHES = 8


def sample_for(target):
    """How many files to draw, and how many cases from each."""
    if target.backend == "CpuRef":
        return (len(FILES), None) if IS_FULL else (64, 8)
    return (len(FILES), 1) if IS_FULL else (8, 1)


@pytest.mark.parametrize("batch", range(BATCHES))
def test_no_case_is_answered_wrongly(target, batch):
    file_count, case_count = sample_for(target)
    verdicts = {}
    for file in SHUFFLED[batch:file_count:BATCHES]:
        cases = cases_of(file)
        for case in random.Random(file).sample(cases, len(cases))[:case_count]:
            verdicts[case.name] = judge(case, target.load)
    assert verdicts
    assert {name: reason for name, (verdict, reason) in verdicts.items() if verdict == "wrong"} == {}
