"""Builds small TFLite models in memory, and runs them on LiteRT.

A model is an expression: `Model(op("ADD", feed(x), constant(y)))`. Each input carries its feed, and a model may have
any number of unrelated outputs, so one load can check many cases.
"""

import math
import re
from dataclasses import dataclass, field
from functools import cached_property

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from ulna import Quantization

_OPTIONS = {
    "AVERAGE_POOL_2D": "Pool2D",
    "MAX_POOL_2D": "Pool2D",
    "L2_POOL_2D": "Pool2D",
    "L2_NORMALIZATION": "L2Norm",
    "CONV_3D_TRANSPOSE": "Conv3D",
    "BATCH_MATMUL": "BatchMatMul",
    **dict.fromkeys(["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL"], "Reducer"),
}
"""The options tables that are not named after their operator."""

_ENUMS = {
    "padding": schema.Padding,
    "fused_activation_function": schema.ActivationFunctionType,
    "mode": schema.MirrorPadMode,
}


@dataclass(eq=False)
class Operator:
    name: str
    inputs: list
    options: dict
    outputs: list = field(default_factory=list)


@dataclass(eq=False)
class Tensor:
    """An input if it has an `array` and `is_fed`, a constant if it has only an `array`, or else a result."""

    dtype: np.dtype
    quantization: Quantization | None = None
    name: str | None = None
    array: np.ndarray | None = None
    is_fed: bool = False
    dynamic_axes: tuple = ()
    producer: Operator | None = None
    stored_as: dict = field(default_factory=dict)
    """Fields of the tensor's table that replace the usual ones. Its `buffer` is given as bytes."""


def feed(array, quantization=None, *, name=None, dynamic_axes=()):
    array = np.asarray(array)
    return Tensor(array.dtype, quantization, name, array, is_fed=True, dynamic_axes=tuple(dynamic_axes))


def constant(array, quantization=None):
    """Python's integers become int32."""
    array = np.asarray(array, None if isinstance(array, np.ndarray | np.generic) else np.int32)
    return Tensor(array.dtype, quantization, array=array)


def packed(array, quantization=None, *, bits=4):
    """A constant of bytes, stored with only `bits` of each."""
    low_bits = np.unpackbits(array.reshape(-1, 1).view(np.uint8), axis=1, count=bits, bitorder="little")
    kind = getattr(schema.TensorType, array.dtype.name.upper().replace("8", str(bits)))
    stored_as = {"type": kind, "buffer": np.packbits(low_bits, bitorder="little").tobytes()}
    return Tensor(array.dtype, quantization, array=array, stored_as=stored_as)


def op(operator, *inputs, dtype=None, quantization=None, count=None, name=None, **options):
    """An operator's result, or a list of `count` results. Inputs are tensors, values for constants, or None.

    Results have the first input's type and quantization, unless a `dtype` or a `quantization` is given. A custom
    operator's options are the bytes `custom`.
    """
    inputs = [each if each is None or isinstance(each, Tensor) else constant(each) for each in inputs]
    if dtype is None:
        dtype, quantization = inputs[0].dtype, quantization or inputs[0].quantization
    producer = Operator(operator, inputs, options)
    producer.outputs = [Tensor(np.dtype(dtype), quantization, name, producer=producer) for _ in range(count or 1)]
    return producer.outputs if count else producer.outputs[0]


def random(rng, shape, dtype=np.float32):
    """Floats of about unit size, or integers from all of their type's range."""
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))
    values = rng.standard_normal(shape)
    if dtype.kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return np.asarray(values > 0 if dtype.kind == "b" else values).astype(dtype)


def quantization_for(dtype, reach=4.0, shift=0):
    """A record for reals up to about `reach` either way, with zero `shift` steps off centre. Floats get None."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "iu":
        return None
    zero_point = {"int8": shift, "uint8": 128 + shift, "int16": 0}[dtype.name]
    return Quantization(float(np.float32(reach / 2 ** (8 * dtype.itemsize - 1))), zero_point)


def random_feed(rng, shape, dtype=np.float32, *, reach=4.0, shift=-7, dynamic_axes=()):
    """An input that is quantized if it is an integer."""
    return feed(random(rng, shape, dtype), quantization_for(dtype, reach, shift), dynamic_axes=dynamic_axes)


class Model:
    def __init__(self, *outputs):
        self.outputs = outputs
        self._indices = {}
        self._operators = []
        for tensor in outputs:
            self._visit(tensor)
        self.feeds = {self.name(tensor): tensor.array for tensor in self._indices if tensor.is_fed}

    def _visit(self, tensor):
        if tensor is None or tensor in self._indices:
            return
        if tensor.producer:
            for each in tensor.producer.inputs:
                self._visit(each)
            self._operators.append(tensor.producer)
        for each in tensor.producer.outputs if tensor.producer else [tensor]:
            self._indices[each] = len(self._indices)

    def name(self, tensor):
        return tensor.name or f"{tensor.producer.name.lower() if tensor.producer else 'x'}{self._indices[tensor]}"

    @cached_property
    def content(self):
        return pack(self.tables())

    def tables(self):
        """The model as the schema's objects, for a test to alter before it calls `pack`."""
        codes = list(dict.fromkeys(operator.name for operator in self._operators))
        buffers = [schema.BufferT()]
        subgraph = schema.SubGraphT(
            tensors=[self._tensor_table(tensor, buffers) for tensor in self._indices],
            inputs=[index for tensor, index in self._indices.items() if tensor.is_fed],
            outputs=[self._indices[tensor] for tensor in self.outputs],
            operators=[self._operator_table(operator, codes) for operator in self._operators],
        )
        return schema.ModelT(3, [_code_table(name) for name in codes], [subgraph], buffers=buffers)

    def _tensor_table(self, tensor, buffers):
        table = schema.TensorT(shape=[], type=type_code(tensor.dtype), name=self.name(tensor))
        if tensor.array is not None:
            table.shape = list(tensor.array.shape)
        if tensor.dynamic_axes:
            table.shapeSignature = [-1 if i in tensor.dynamic_axes else size for i, size in enumerate(table.shape)]
        vars(table).update(tensor.stored_as)
        if tensor.array is not None and not tensor.is_fed:
            table.buffer = len(buffers)
            buffers.append(
                schema.BufferT(np.frombuffer(tensor.stored_as.get("buffer", tensor.array.tobytes()), np.uint8))
            )
        if record := tensor.quantization:
            scales = np.ravel(record.scale).astype(np.float32)
            zero_points = np.broadcast_to(record.zero_point, scales.shape).astype(np.int64)
            table.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=zero_points, quantizedDimension=record.axis or 0
            )
        return table

    def _operator_table(self, operator, codes):
        table = schema.OperatorT(
            codes.index(operator.name),
            [-1 if tensor is None else self._indices[tensor] for tensor in operator.inputs],
            [self._indices[tensor] for tensor in operator.outputs],
        )
        if "custom" in operator.options:
            table.customOptions = np.frombuffer(operator.options["custom"], np.uint8)
        elif operator.options:
            kind = _OPTIONS.get(operator.name, operator.name.title().replace("_", "")) + "Options"
            fields = {
                re.sub("_(.)", lambda match: match[1].upper(), name): (
                    getattr(_ENUMS[name], value) if isinstance(value, str) else value
                )
                for name, value in operator.options.items()
            }
            table.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
            table.builtinOptions = getattr(schema, kind + "T")(**fields)
        return table

    def on_litert(self, feeds=None, *, plain=False):
        """LiteRT's outputs, from its default kernels or its `plain` reference ones."""
        feeds, tables = feeds or self.feeds, self.tables()
        reference = _invoked(self.content, feeds, OpResolverType.BUILTIN_REF)
        if plain:
            return _outputs(reference)
        # The default kernels take only operators whose results the file gives the right shapes.
        for details in reference.get_tensor_details():
            if details["index"] < len(self._indices):
                tables.subgraphs[0].tensors[details["index"]].shape = details["shape"].tolist()
        return _outputs(_invoked(pack(tables), feeds, OpResolverType.AUTO))


def type_code(dtype):
    return getattr(schema.TensorType, np.dtype(dtype).name.upper())


def _code_table(name):
    """A name that is no builtin's is a custom operator's."""
    code = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
    version = 2 if name == "BROADCAST_TO" else 1  # LiteRT has withdrawn that operator's first version
    return schema.OperatorCodeT(min(code, 127), name if code == schema.BuiltinOperator.CUSTOM else None, version, code)


def pack(tables):
    builder = flatbuffers.Builder()
    builder.Finish(tables.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _invoked(content, feeds, kernels):
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels, num_threads=1)
    indices = {details["name"]: details["index"] for details in interpreter.get_input_details()}
    for name, array in feeds.items():
        interpreter.resize_tensor_input(indices[name], np.array(array.shape, np.int32))
    interpreter.allocate_tensors()
    for name, array in feeds.items():
        if array.size:
            interpreter.set_tensor(indices[name], array)
    interpreter.invoke()
    return interpreter


def _outputs(interpreter):
    return [
        np.empty(each["shape"], each["dtype"]) if 0 in each["shape"] else interpreter.get_tensor(each["index"])
        for each in interpreter.get_output_details()
    ]


def assert_same_bits(actual, expected, label=""):
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
    assert actual.tobytes() == expected.tobytes(), f"{label}: {actual} is not {expected}"


def assert_gives(target, cases):
    """Each tensor of `cases` is, bit for bit, the array beside it, on two runs of one model."""
    model = Model(*(tensor for tensor, _ in cases))
    loaded = target.load(model.content)
    for _ in range(2):
        for (name, actual), (_, expected) in zip(loaded.run(model.feeds).items(), cases, strict=True):
            assert_same_bits(actual, expected, name)


def assert_floats_close(actual, expected, tolerance=1e-5, label=""):
    """Each may be off by `tolerance` of itself, and by as much of the largest one or of 1, whichever is less."""
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    np.testing.assert_allclose(actual, expected, tolerance, tolerance * min(largest, 1), err_msg=label, strict=True)


def assert_within_steps(actual, expected, steps=1, share=0.1, label=""):
    """At most `share` of the integers differ, and by at most `steps`.

    LiteRT breaks ties in other ways, and rounds its multipliers, which moves a few results. A bias or a wrong rounding
    moves half of them or more.
    """
    np.testing.assert_allclose(actual.astype(int), expected.astype(int), 0, steps, err_msg=label)
    count = np.count_nonzero(actual != expected)
    assert count <= math.ceil(share * expected.size), f"{label}: {count} of {expected.size} differ"


def assert_agrees(target, *outputs, steps=1, share=0.1, plain=False, other_feeds=()):
    """Ulna agrees with LiteRT: floats closely, quantized results but for a `share` within `steps`, all else exactly.

    One loaded model runs the tensors' own feeds, each of `other_feeds` laid over them, and then their own again.
    """
    model = Model(*outputs)
    loaded = target.load(model.content)
    for changes in ({}, *other_feeds, {}):
        feeds = model.feeds | {model.name(tensor): np.asarray(value, tensor.dtype) for tensor, value in changes.items()}
        results = zip(outputs, loaded.run(feeds).items(), model.on_litert(feeds, plain=plain), strict=True)
        for tensor, (name, actual), expected in results:
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
            if tensor.quantization:
                assert_within_steps(actual, expected, steps, share, name)
            elif actual.dtype.kind == "f":
                assert_floats_close(actual, expected, label=name)
            else:
                np.testing.assert_array_equal(actual, expected, err_msg=name)
