"""What Arm NN's debug layer says of a tensor."""

from __future__ import annotations

from typing import Any

from ulna.ir.scalar.dtypes import Array


def tensor_record(guid: int, layer_name: str, slot: int, values: Array) -> dict[str, Any]:
    return {
        "layerGuid": guid,
        "layerName": layer_name,
        "outputSlot": slot,
        "shape": values.shape,
        "min": values.min().item() if values.size else None,
        "max": values.max().item() if values.size else None,
        "data": values,
    }
