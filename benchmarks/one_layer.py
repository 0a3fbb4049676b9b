"""Writes ONNX and TFLite models of one layer, with their feeds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import flatbuffers
import numpy as np
import onnx
from onnx import helper, numpy_helper


@dataclass(frozen=True)
class Fed:
    """Marks an operand as an input of the model. Any other is a constant, or None if it is left out."""

    array: np.ndarray


@dataclass(frozen=True)
class OneLayer:
    suffix: str
    content: bytes
    feeds: dict[str, np.ndarray]


def onnx_layer(op: str, *operands: object, outputs: int = 1, **attributes: object) -> OneLayer:
    names = ["" if each is None else f"x{i}" for i, each in enumerate(operands)]
    feeds = _feeds(operands)
    constants = [
        numpy_helper.from_array(np.asarray(each), name)
        for name, each in zip(names, operands, strict=True)
        if name and name not in feeds
    ]
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feeds.items()
    ]
    node = helper.make_node(op, names, [f"y{i}" for i in range(outputs)], **attributes)
    graph = helper.make_graph([node], op, inputs, [onnx.ValueInfoProto(name=name) for name in node.output], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    return OneLayer(".onnx", model.SerializeToString(), feeds)


def tflite_layer(
    op: str, *operands: object, results: Sequence[type] = (np.float32,), table: str = "", **options: object
) -> OneLayer:
    """Write a layer whose `options` are fields of the schema's `table`. Lists of integers become int32."""
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    def tensor(name: str, dtype: object, shape: Sequence[int] = ()) -> object:
        return schema.TensorT(list(shape), getattr(schema.TensorType, np.dtype(dtype).name.upper()), name=name)

    feeds, tensors, buffers = _feeds(operands), [], [schema.BufferT()]
    for i, each in enumerate(operands):
        array = each.array if isinstance(each, Fed) else np.asarray(each, getattr(each, "dtype", np.int32))
        tensors.append(tensor(f"x{i}", array.dtype, array.shape))
        if not isinstance(each, Fed):
            tensors[-1].buffer = len(buffers)
            buffers.append(schema.BufferT(np.frombuffer(array.tobytes(), np.uint8)))
    tensors += [tensor(f"y{i}", dtype) for i, dtype in enumerate(results)]
    operator = schema.OperatorT(0, list(range(len(operands))), list(range(len(operands), len(tensors))))
    if table:
        fields = {re.sub("_(.)", lambda match: match[1].upper(), name): value for name, value in options.items()}
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
        operator.builtinOptions = getattr(schema, f"{table}OptionsT")(**fields)
    inputs = [i for i, each in enumerate(operands) if isinstance(each, Fed)]
    code = getattr(schema.BuiltinOperator, op)
    subgraph = schema.SubGraphT(tensors, inputs, operator.outputs, [operator])
    model = schema.ModelT(3, [schema.OperatorCodeT(min(code, 127), None, 1, code)], [subgraph], buffers=buffers)

    def packed() -> bytes:
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    # LiteRT's fast kernels take only a layer whose results have their shapes in the file.
    probe = Interpreter(model_content=packed(), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    probe.allocate_tensors()
    for details in probe.get_output_details():
        tensors[details["index"]].shape = details["shape"].tolist()
    return OneLayer(".tflite", packed(), feeds)


def _feeds(operands: Sequence[object]) -> dict[str, np.ndarray]:
    return {f"x{i}": each.array for i, each in enumerate(operands) if isinstance(each, Fed)}
