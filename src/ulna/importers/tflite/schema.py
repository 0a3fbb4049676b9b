"""The tables that make up a TFLite file, with the names and slots of the format's `schema.fbs`.

Fields that Ulna has no use for are left out. Operators' options are in `options`.
"""

from __future__ import annotations

from functools import cached_property

from ulna.importers.flatbuffer import Boolean, Child, Children, Enum, Integer, Integers, Numbers, String, Table
from ulna.importers.tflite.operator_names import BUILTIN_NAMES
from ulna.ir.scalar.dtypes import Array

VERSION = 3

SECOND_UNION = 256
"""The union `BuiltinOptions` is full. Ulna numbers the tables of `BuiltinOptions2` on from here."""

TENSOR_TYPES = (
    *("float32", "float16", "int32", "uint8", "int64", "string", "bool", "int16", "complex64", "int8", "float64"),
    *("complex128", "uint64", "resource", "variant", "uint32", "uint16", "int4", "bfloat16", "int2", "uint4"),
    *("float8_e4m3fn", "float8_e5m2"),
)


class BlockwiseQuantization(Table):
    """Scales that vary by block.

    `scales` and `zero_points` are tensors of the same subgraph. The latter is -1 if they are all zero.
    """

    scales = Integer(0)
    zero_points = Integer(1)
    block_size = Integer(2)
    block_shape = Integers(3)


class QuantizationParameters(Table):
    scale = Numbers(2, "f")
    zero_point = Numbers(3, "q")
    details_type = Enum(4, ("none", "custom", "blockwise", "multi-axis"))
    blockwise = Child(5, BlockwiseQuantization)
    """Meaningful only if `details_type` says so."""
    quantized_dimension = Integer(6)


class Int32Vector(Table):
    values = Numbers(0, "i")


class Uint16Vector(Table):
    values = Numbers(0, "H")


class Uint8Vector(Table):
    values = Numbers(0, "B")


_INDEX_VECTORS: dict[str, type[Int32Vector | Uint16Vector | Uint8Vector]] = {
    "none": Int32Vector,
    "int32": Int32Vector,
    "uint16": Uint16Vector,
    "uint8": Uint8Vector,
}


class DimensionMetadata(Table):
    format = Enum(0, ("DENSE", "SPARSE_CSR"))
    dense_size = Integer(1)
    array_segments_type = Enum(2, tuple(_INDEX_VECTORS))
    array_indices_type = Enum(4, tuple(_INDEX_VECTORS))

    @property
    def segments(self) -> Array:
        return self._index_vector(3, self.array_segments_type)

    @property
    def indices(self) -> Array:
        return self._index_vector(5, self.array_indices_type)

    def _index_vector(self, slot: int, kind: str) -> Array:
        vector: Int32Vector | Uint16Vector | Uint8Vector = self.child(slot, _INDEX_VECTORS[kind])
        return vector.values


class SparsityParameters(Table):
    traversal_order = Integers(0)
    block_map = Integers(1)
    dim_metadata = Children(2, DimensionMetadata)


class Tensor(Table):
    shape = Integers(0)
    type = Enum(1, TENSOR_TYPES)
    buffer = Integer(2, "I")
    name = String(3)
    quantization = Child(4, QuantizationParameters)
    is_variable = Boolean(5)
    sparsity = Child(6, SparsityParameters)
    shape_signature = Integers(7)
    has_rank = Boolean(8)
    external_buffer = Integer(10, "I")


class Buffer(Table):
    """A tensor's data. A file of over 2 GB keeps its data after the FlatBuffer, and gives an `offset` above 1."""

    data = Numbers(0, "B")
    offset = Integer(1, "Q")
    size = Integer(2, "Q")


class OperatorCode(Table):
    deprecated_builtin_code = Integer(0, "b")
    custom_code = String(1)
    builtin_code = Integer(3)

    @property
    def name(self) -> str:
        """The operator's name, such as `CONV_2D` or `CUSTOM:TFLite_Detection_PostProcess`."""
        # Old files have only the one-byte code, and new ones saturate it.
        code = max(self.builtin_code, self.deprecated_builtin_code)
        name = BUILTIN_NAMES.get(code, f"BUILTIN:{code}")
        return f"{name}:{self.custom_code}" if name == "CUSTOM" else name


class Operator(Table):
    """One use of an operator in a subgraph. An input of -1 is an optional one that was left out."""

    opcode_index = Integer(0, "I")
    inputs = Integers(1)
    outputs = Integers(2)
    builtin_options_type = Integer(3, "B")
    BUILTIN_OPTIONS_SLOT = 4
    custom_options = Numbers(5, "B")
    intermediates = Integers(8)
    large_custom_options_offset = Integer(9, "Q")
    large_custom_options_size = Integer(10, "Q")
    builtin_options_2_type = Integer(11, "B")
    BUILTIN_OPTIONS_2_SLOT = 12


class SubGraph(Table):
    tensors = Children(0, Tensor)
    inputs = Integers(1)
    outputs = Integers(2)
    operators = Children(3, Operator)

    @cached_property
    def computed(self) -> frozenset[int]:
        """The tensors that are fed, or that an operator gives."""
        return frozenset([*self.inputs, *(index for each in self.operators for index in each.outputs)])


class TensorMap(Table):
    name = String(0)
    tensor_index = Integer(1, "I")


class SignatureDef(Table):
    inputs = Children(0, TensorMap)
    outputs = Children(1, TensorMap)
    signature_key = String(2)
    subgraph_index = Integer(4, "I")


class MetadataEntry(Table):
    name = String(0)
    buffer = Integer(1, "I")


class Model(Table):
    version = Integer(0, "I")
    operator_codes = Children(1, OperatorCode)
    subgraphs = Children(2, SubGraph)
    buffers = Children(4, Buffer)
    metadata = Children(6, MetadataEntry)
    signature_defs = Children(7, SignatureDef)
