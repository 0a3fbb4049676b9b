"""The tables that the list of operators is generated from."""

import numpy as np
import pytest

import ulna
from tests.importers.tflite.lowerings.test_detection import detector, suppressed
from tests.importers.tflite.lowerings.test_ordering import top_k
from tests.support.tflite import Model, feed, op
from ulna.importers.tflite.limits import LIMITS, NEEDS_CPU, NEEDS_CPU_REF
from ulna.importers.tflite.lowerings import LOWERINGS
from ulna.importers.tflite.operator_names import BUILTIN_NAMES

BOXES, SCORES = feed(np.ones((2, 4), np.float32)), feed(np.ones(2, np.float32))

HOSTED = {
    **{
        name: op(name, feed(np.ones(2, np.complex128)), dtype=np.float64)
        for name in ["CAST", "COMPLEX_ABS", "IMAG", "REAL"]
    },
    **{name: op(name, [2], dtype=np.float32) for name in ["RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"]},
    "CUSTOM:TFLite_Detection_PostProcess": detector().outputs[0],
    "MULTINOMIAL": op("MULTINOMIAL", BOXES, 1, dtype=np.int64),
    "NON_MAX_SUPPRESSION_V4": suppressed(BOXES, SCORES, 1, 0.5, 0.0)[0],
    "NON_MAX_SUPPRESSION_V5": suppressed(BOXES, SCORES, 1, 0.5, 0.0, 0.1)[0],
    "RFFT2D": op("RFFT2D", BOXES, feed(np.int32([2, 4])), dtype=np.complex64),
    "TOPK_V2": top_k(SCORES, 2)[0],
    "UNIQUE": op("UNIQUE", feed(np.int32([1, 1])), count=2)[0],
}


def test_the_tables_name_only_operators_that_exist():
    assert LIMITS.keys() | NEEDS_CPU_REF.keys() | NEEDS_CPU.keys() <= LOWERINGS.keys()
    assert {name for name in LOWERINGS if not name.startswith("CUSTOM:")} <= set(BUILTIN_NAMES.values())


@pytest.mark.parametrize("name", NEEDS_CPU_REF)
def test_an_operator_said_to_need_cpu_ref_is_refused_without_it(name):
    with pytest.raises(ulna.UnsupportedError, match=rf"CpuRef can\): {name} "):
        ulna.load(Model(HOSTED[name]).content, backends=["CpuAcc"])


@pytest.mark.parametrize("name", NEEDS_CPU)
def test_an_operator_said_to_need_the_cpu_runs_on_cpu_acc_and_not_on_the_gpu(name, gpu):
    content = Model(HOSTED[name]).content
    assert {"CpuAcc"} == {each for layer in ulna.load(content).placement for each in layer.backends}
    with pytest.raises(ulna.UnsupportedError, match=rf"CpuRef can\): {name} "):
        gpu.load(content)
