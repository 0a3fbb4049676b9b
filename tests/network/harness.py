"""Builds and runs small networks."""

import pickle
from typing import Any, NamedTuple

import numpy as np
import pytest

from tests.support.onnx import assert_close
from tests.support.targets import Target
from ulna import Network, Tensor

REFERENCE = Target("CpuRef")


def load(network, target=REFERENCE):
    return target.load(network)


class Case(NamedTuple):
    """`build` takes a network and a tensor for each array. An answer in float64 stands for float32."""

    build: Any
    arrays: list
    answer: Any


def cases(table):
    return pytest.mark.parametrize("case", table.values(), ids=table)


def with_outputs(network, results):
    tensors = [results] if isinstance(results, Tensor) else results
    for number, tensor in enumerate(tensors):
        network.output(f"y{number}", tensor)
    return tensors


def assert_computes(case, target=REFERENCE, *, dynamic=False):
    """The results, and their inferred types, are the answers'. The network goes through a pickle on the way."""
    network = Network()
    inputs = [
        network.input(f"x{i}", [None] * x.ndim if dynamic else x.shape, x.dtype) for i, x in enumerate(case.arrays)
    ]
    tensors = with_outputs(network, case.build(network, *inputs))
    results = load(pickle.loads(pickle.dumps(network)), target).run({f"x{i}": x for i, x in enumerate(case.arrays)})
    answers = case.answer if isinstance(case.answer, list | tuple) else [case.answer]
    for tensor, found, answer in zip(tensors, results.values(), map(np.asarray, answers), strict=True):
        assert_close(found, answer.astype(np.float32) if answer.dtype == np.float64 else answer)
        assert tensor.dtype == found.dtype
        assert all(size in (known, None) for size, known in zip(tensor.shape, found.shape, strict=True))
