import dataclasses

import pytest

from tests.support.guards import guard_every_buffer
from ulna.backends.cpu_acc.target.isa import ISAS, runnable_isas

WIDE = dataclasses.replace(ISAS[runnable_isas()[-1]], name="wide", lanes=16, registers=32)
"""AVX-512's tiles and edges, in instructions that any CPU has."""


@pytest.fixture(params=[*map(ISAS.get, runnable_isas()), WIDE], ids=lambda isa: isa.name)
def isa(request, monkeypatch):
    guard_every_buffer(monkeypatch.setattr)
    return request.param
