"""What `m_Debug` prints: a line of JSON for each tensor of each run."""

from __future__ import annotations

import json
from collections.abc import Hashable

import numpy as np

import ulna
from ulna.compat._debug_layer import tensor_record
from ulna.ir.scalar.dtypes import Array


class TensorPrinter:
    """Prints each layer's tensor, for the debug option.

    Layers and inputs are numbered in the order in which they are first printed.
    """

    def __init__(self) -> None:
        self._guids: dict[Hashable, int] = {}

    def print_input(self, name: str, array: Array) -> None:
        self._print(name, name, 0, array)

    def print_output(self, layer: ulna.Placement, name: str, array: Array) -> None:
        self._print(layer, layer.name, layer.outputs.index(name), array)

    def _print(self, owner: Hashable, name: str, slot: int, array: Array) -> None:
        values = np.atleast_1d(array).astype(np.int64 if array.dtype.kind in "biu" else np.float64)
        record = tensor_record(self._guids.setdefault(owner, len(self._guids)), name, slot, values)
        print(json.dumps(record, default=np.ndarray.tolist))
