"""The tables that the reference of operators is made from stay true to the importer."""

import functools

import pytest

import ulna
from tests.support.onnx_node_cases import FILES, assert_passes, cases_of
from ulna.importers.onnx.functions import operators_run_as_functions
from ulna.importers.onnx.limits import LIMITS, NEEDS_CPU_REF
from ulna.importers.onnx.operators import DOMAINS

LOWERED = {f"{name}.{op}".lstrip(".") for name, domain in DOMAINS.items() for op in domain.lowerings}
AS_FUNCTIONS = set(operators_run_as_functions())


def test_the_tables_name_only_operators_that_run():
    assert {*LIMITS, *NEEDS_CPU_REF} <= LOWERED | AS_FUNCTIONS
    assert LOWERED.isdisjoint(AS_FUNCTIONS)


# The node tests of SequenceMap feed it sequences, so `test_sequences` has it.
@pytest.mark.parametrize("op", sorted(AS_FUNCTIONS - {"SequenceMap"}))
def test_a_listed_function_body_works(op):
    (file,) = (each for each in FILES if each.replace("_", "") == op.lower())
    case = next(each for each in cases_of(file) if each.model.graph.node[0].op_type == op)
    assert_passes(case, functools.partial(ulna.load, backends=["CpuRef"]))
