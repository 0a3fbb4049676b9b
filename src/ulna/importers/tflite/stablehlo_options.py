"""The options of the StableHLO operators, which are in the second union, and hold 64-bit numbers."""

from __future__ import annotations

from ulna.importers.flatbuffer import Boolean, Enum, Field, Integer, Numbers
from ulna.importers.tflite.options import Options
from ulna.importers.tflite.schema import SECOND_UNION


class _Longs(Field[tuple[int, ...]]):
    """A short vector of int64."""

    def __init__(self, slot: int) -> None:
        super().__init__(slot, ())

    def decode(self, content: bytes, position: int) -> tuple[int, ...]:
        return tuple(Numbers(self.slot, "q").decode(content, position).tolist())


class StablehloScatterOptions(Options):
    TAG = SECOND_UNION + 7
    indices_are_sorted = Boolean(0)
    update_window_dims = _Longs(1)
    inserted_window_dims = _Longs(2)
    scatter_dims_to_operand_dims = _Longs(3)
    index_vector_dim = Integer(4, "q")
    unique_indices = Boolean(5)
    update_computation_subgraph_index = Integer(6)


class StablehloPadOptions(Options):
    TAG = SECOND_UNION + 10
    edge_padding_low = _Longs(0)
    edge_padding_high = _Longs(1)
    interior_padding = _Longs(2)


class StablehloReduceWindowOptions(Options):
    TAG = SECOND_UNION + 13
    window_dimensions = _Longs(0)
    window_strides = _Longs(1)
    base_dilations = _Longs(2)
    window_dilations = _Longs(3)
    padding = _Longs(4)
    body_subgraph_index = Integer(5)


class StablehloGatherOptions(Options):
    TAG = SECOND_UNION + 16
    offset_dims = _Longs(0)
    collapsed_slice_dims = _Longs(1)
    start_index_map = _Longs(2)
    index_vector_dim = Integer(3, "q")
    slice_sizes = _Longs(4)
    indices_are_sorted = Boolean(5)


class ReduceWindowOptions(Options):
    TAG = SECOND_UNION + 20
    reduce_function = Enum(0, ("UNSUPPORTED", "ADD", "MUL", "MINIMUM", "MAXIMUM", "ALL", "ANY"))
