"""A program written for PyArmNN, which reports all that it sees. It runs unchanged on Arm NN and on Ulna.

    python program.py calls FOLDER BACKEND...         what single calls give or raise, with FOLDER/pair.tflite
    python program.py model NAME.tflite BACKEND...    a model's bindings, and its results on the feeds in NAME.npz

The report goes to the standard output as JSON, on the last line. Before it comes what `m_Debug` prints.
"""

import copy
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarmnn as ann

MODE, PATH, BACKENDS = sys.argv[1], Path(sys.argv[2]), [ann.BackendId(name) for name in sys.argv[3:]]
TYPES = ["Float16", "Float32", "QAsymmU8", "Signed32", "Boolean", "QSymmS16", "QSymmS8", "QAsymmS8"]
TYPE_NAMES = {getattr(ann, f"DataType_{name}"): name for name in TYPES}


def described(value):
    """As JSON, keeping the difference between a tuple and a list."""
    if isinstance(value, ann.TensorInfo):
        return {
            "type": TYPE_NAMES[value.GetDataType()],
            "shape": list(value.GetShape()),
            "counts": [value.GetNumDimensions(), value.GetNumElements(), value.GetNumBytes()],
            "quantization": [value.IsQuantized(), value.GetQuantizationScale(), value.GetQuantizationOffset()],
        }
    if isinstance(value, ann.Tensor | ann.ConstTensor):
        memory = value.get_memory_area()
        return {
            type(value).__name__: described(value.GetInfo()),
            "own": [TYPE_NAMES[value.GetDataType()], value.GetNumDimensions(), value.GetNumElements()],
            "memory": None if memory is None else [memory.dtype.name, memory.shape, memory.flags.writeable],
        }
    if isinstance(value, np.ndarray):
        return {"dtype": value.dtype.name, "shape": value.shape, "values": value.ravel().tolist()}
    if isinstance(value, tuple | list):
        return {type(value).__name__: [described(each) for each in value]}
    if isinstance(value, ann.TensorShape | ann.BackendId):
        return str(value)
    return f"{type(value).__name__} {value}" if isinstance(value, int | float | str | None) else type(value).__name__


def outcome(call):
    try:
        return described(call())
    except Exception as error:
        return "raises " + next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == "builtins")


def having(record, **fields):
    for name, value in fields.items():
        setattr(record, name, value)
    return record


def after(value, change):
    change(value)
    return value


class Session:
    """The steps that Arm's examples take."""

    def __init__(self, path, **options):
        self.parser = parser = ann.ITfLiteParser()
        self.network = parser.CreateNetworkFromBinaryFile(str(path))
        graph = parser.GetSubgraphCount() - 1
        self.names = parser.GetSubgraphInputTensorNames(graph), parser.GetSubgraphOutputTensorNames(graph)
        self.inputs = [parser.GetNetworkInputBindingInfo(graph, name) for name in self.names[0]]
        self.outputs = [parser.GetNetworkOutputBindingInfo(graph, name) for name in self.names[1]]
        self.runtime = ann.IRuntime(ann.CreationOptions())
        self.id, self.message = self.runtime.LoadNetwork(self.optimize(**options)[0])
        self.results = ann.make_output_tensors(self.outputs)

    def optimize(self, backends=BACKENDS, **options):
        spec = self.runtime.GetDeviceSpec()
        return ann.Optimize(self.network, backends, spec, having(ann.OptimizerOptions(), **options))

    def run(self, *arrays):
        self.runtime.EnqueueWorkload(self.id, ann.make_input_tensors(self.inputs, arrays), self.results)
        return ann.workload_tensors_to_ndarray(self.results)


def model_report(path):
    """The arrays of a first run on zeros are reported after the second, which must have overwritten them."""
    session = Session(path)
    with np.load(path.with_suffix(".npz")) as stored:
        feeds = [stored[name] for name in stored.files]
    results = session.run(*map(np.zeros_like, feeds))
    session.run(*feeds)
    interface = [session.names, session.inputs, session.outputs, session.id, session.message, session.results]
    return {"interface": described(interface), "results": [described(each) for each in results]}


def info(*sizes, kind="Float32", quantization=()):
    return ann.TensorInfo(ann.TensorShape(sizes), getattr(ann, f"DataType_{kind}"), *quantization)


def ones(*sizes, dtype=np.float32):
    return np.ones(sizes, dtype)


def shares(first, second):
    return bool(np.shares_memory(first.get_memory_area(), second.get_memory_area()))


def tensor_calls():
    shape, tensor, quantized = ann.TensorShape((2, 3)), ann.Tensor(info(2, 3)), info(2, kind="QAsymmU8")
    constant = ann.ConstTensor(info(2, 3), ones(2, 3))
    return {
        "shape": lambda: (shape, list(shape), shape[1], shape.GetNumDimensions(), shape.GetNumElements()),
        "shape, assigned": lambda: after(ann.TensorShape((2, 3)), lambda s: s.__setitem__(0, 5)),
        "shape of NumPy's integers": lambda: ann.TensorShape((np.int64(2), 0)),
        "shape, past its end": lambda: shape[2],
        "shape, from its end": lambda: shape[-1],
        "shape, sliced": lambda: shape[:1],
        "shape, given a negative size": lambda: shape.__setitem__(0, -1),
        "shape from a list": lambda: ann.TensorShape([2, 3]),
        "shape of rank 0": lambda: ann.TensorShape(()),
        "shape of rank 6": lambda: ann.TensorShape((1,) * 6),
        "info of each type": lambda: [info(2, 3, kind=kind) for kind in TYPES],
        "info, quantized": lambda: info(2, kind="QAsymmS8", quantization=(0.1, -3)),
        "info, empty": ann.TensorInfo,
        "info, copied": lambda: (after(ann.TensorInfo(quantized), lambda i: i.GetShape().__setitem__(0, 7)), quantized),
        "info, with a new shape": lambda: after(info(2), lambda i: i.SetShape(shape)),
        "info, with a new type": lambda: after(info(2), lambda i: i.SetDataType(ann.DataType_QSymmS16)),
        "info, with a new scale": lambda: after(info(2), lambda i: i.SetQuantizationScale(0.3)),
        "info, with a new offset": lambda: after(info(2), lambda i: i.SetQuantizationOffset(-4)),
        "info, with half an offset": lambda: info(2).SetQuantizationOffset(1.5),
        "info from a tuple": lambda: ann.TensorInfo((2, 3), ann.DataType_Float32),
        "info without a type": lambda: ann.TensorInfo(shape),
        "type spaces": lambda: [
            info(2, kind=first, quantization=(0.5, 1)).IsTypeSpaceMatch(
                info(3, kind=second, quantization=(0.5, offset))
            )
            for first in ("Float32", "QAsymmU8")
            for second in ("Float32", "QAsymmU8")
            for offset in (1, 2)
        ],
        "tensor": lambda: (tensor, str(tensor), tensor.GetShape(), tensor.GetNumBytes()),
        "tensor of each type": lambda: [ann.Tensor(info(2, kind=kind)) for kind in TYPES if kind != "Boolean"],
        "tensor of booleans": lambda: ann.Tensor(info(2, kind="Boolean")),
        "tensor from a number": lambda: ann.Tensor(3),
        "tensors, empty": lambda: (ann.Tensor(), ann.ConstTensor()),
        "tensors, copied": lambda: [
            (each, shares(each, tensor)) for each in (copy.copy(tensor), ann.Tensor(tensor), ann.ConstTensor(tensor))
        ],
        "constant": lambda: (constant, str(constant), copy.copy(constant), shares(copy.copy(constant), constant)),
        "constant of another shape": lambda: ann.workload_tensors_to_ndarray(
            [(0, ann.ConstTensor(info(2, 3), ones(6)))]
        ),
        "constant of another size": lambda: ann.ConstTensor(info(2, 3), ones(5)),
        "constant of another type": lambda: ann.ConstTensor(info(2, 3), ones(2, 3, dtype=np.float64)),
        "constant, transposed": lambda: ann.ConstTensor(info(2, 3), ones(3, 2).T),
        "constant from a list": lambda: ann.ConstTensor(info(2), [1.0, 2.0]),
        "constant of booleans": lambda: ann.ConstTensor(info(2, kind="Boolean"), ones(2, dtype=bool)),
        "constant without data": lambda: ann.ConstTensor(info(2)),
        "more bindings than arrays": lambda: ann.make_input_tensors([(0, info(2))], []),
        "the caller's array is writable": lambda: after(ones(2), lambda x: ann.ConstTensor(info(2), x)).flags.writeable,
    }


def function_calls():
    values = [0, 2.5, -0.5, -2.5, 0.35, 0.49999997, 16777217, 1e9, -3e9, 3e9, float("inf"), np.float32(1.7)]
    types = ["uint8", "int8", "int16", "int32"]
    return {
        "quantize": lambda: [ann.quantize(x, s, o, t) for x in values for s, o in ((1, 1), (0.1, -7)) for t in types],
        "quantize to a float": lambda: ann.quantize(1, 1, 0, "float32"),
        "quantize with half an offset": lambda: ann.quantize(1, 1, 0.5, "uint8"),
        "dequantize": lambda: [ann.dequantize(x, 0.1, 10, t) for x in (0, 3.7, np.uint8(3), 127) for t in types],
        "dequantize out of range": lambda: ann.dequantize(128, 1, 0, "int8"),
        "dequantize from a float": lambda: ann.dequantize(1, 1, 0, "float32"),
        "backend": lambda: [(each, each.Get(), each.IsCpuRef()) for each in map(ann.BackendId, ["CpuRef", "Npu"])],
        "backend from a number": lambda: ann.BackendId(3),
        "backends of one name are equal": lambda: ann.BackendId("CpuRef") == ann.BackendId("CpuRef"),
        "version": lambda: ann.GetVersion() == ann.__version__ == f"{ann.GetMajorVersion()}.{ann.GetMinorVersion()}.0",
        "major version": ann.GetMajorVersion,
        "number of int8": lambda: ann.DataType_QAsymmS8,
        "optimizer options": lambda: [
            (each.m_ReduceFp32ToFp16, each.m_Debug, each.m_ReduceFp32ToBf16, each.m_ImportEnabled)
            for each in (ann.OptimizerOptions(*flags) for flags in ((), (True, True), (False, False, True, True)))
        ],
        "both reductions": lambda: ann.OptimizerOptions(True, False, True, False),
        "network properties": lambda: [
            (each.m_ImportEnabled, each.m_ExportEnabled)
            for each in (ann.INetworkProperties(*flags) for flags in ((), (True,), (False, True)))
        ],
        "parser options": lambda: [(o := ann.TfLiteParserOptions()).m_StandInLayerForUnsupported, o.m_InferAndValidate],
        "creation options": lambda: [(o := ann.CreationOptions()).m_DynamicBackendsPath, o.m_EnableGpuProfiling],
        "Caffe": ann.ICaffeParser,
        "TensorFlow": ann.ITfParser,
    }


def parser_calls(session):
    def parse(name, *options):
        return ann.ITfLiteParser(*options).CreateNetworkFromBinaryFile(str(PATH / name))

    parser = session.parser
    return {
        "parse with options": lambda: parse("pair.tflite", having(ann.TfLiteParserOptions(), m_InferAndValidate=True)),
        "parse a missing file": lambda: parse("absent.tflite"),
        "parse what is no model": lambda: parse("pair.npz"),
        "parse an unknown operator": lambda: parse("unknown.bin"),
        "names before parsing": lambda: ann.ITfLiteParser().GetSubgraphInputTensorNames(0),
        "names in subgraph 1": lambda: parser.GetSubgraphOutputTensorNames(1),
        "names in subgraph -1": lambda: parser.GetSubgraphOutputTensorNames(-1),
        "an output as an input": lambda: parser.GetNetworkInputBindingInfo(0, session.names[1][0]),
        "an input as an output": lambda: parser.GetNetworkOutputBindingInfo(0, session.names[0][0]),
        "a binding after a change": lambda: [
            after(parser.GetNetworkInputBindingInfo(0, "x")[1], lambda i: i.SetQuantizationOffset(3)),
            parser.GetNetworkInputBindingInfo(0, "x"),
        ],
    }


def runtime_calls(session):
    runtime, results, spec = session.runtime, session.results, session.runtime.GetDeviceSpec()
    feeds = ann.make_input_tensors(session.inputs, [ones(1, 4), 3 * ones(1, 4)])

    def enqueue(inputs=feeds, outputs=results):
        return runtime.EnqueueWorkload(session.id, inputs, outputs), ann.workload_tensors_to_ndarray(results)

    def fed_with(tensor_info, array):
        return enqueue([(binding_id, ann.ConstTensor(tensor_info, array)) for binding_id, _ in feeds])

    def load(*properties):
        return runtime.LoadNetwork(session.optimize()[0], *properties)

    def first_word_of_dot(name):
        with tempfile.TemporaryDirectory() as folder:
            return session.optimize()[0].SerializeToDot(f"{folder}/{name}"), Path(folder, name).read_text().split()[0]

    return {
        "CpuRef is supported": lambda: (type(b := spec.GetSupportedBackends()).__name__, "CpuRef" in map(str, b)),
        "optimize": session.optimize,
        "optimize without options": lambda: ann.Optimize(session.network, tuple(BACKENDS), spec),
        "optimize for no backend": lambda: session.optimize([]),
        "optimize for an unknown backend": lambda: session.optimize([ann.BackendId("Npu")]),
        "optimize for a name": lambda: session.optimize(["CpuRef"]),
        "optimize for no device": lambda: ann.Optimize(session.network, BACKENDS, None, ann.OptimizerOptions()),
        "messages for an unknown backend": lambda: len(session.optimize([ann.BackendId("Npu"), *BACKENDS])[1]),
        "optimize for bfloat16": lambda: session.optimize(m_ReduceFp32ToBf16=True)[0],
        "dot": lambda: first_word_of_dot("graph.dot"),
        "dot in a missing folder": lambda: first_word_of_dot("absent/graph.dot"),
        "ids": lambda: [load(), runtime.UnloadNetwork(1), load(ann.INetworkProperties(True, True))],
        "load what is not optimized": lambda: runtime.LoadNetwork(session.network),
        "unload twice": lambda: runtime.UnloadNetwork(1),
        "input info": lambda: [runtime.GetInputTensorInfo(0, binding_id) for binding_id, _ in feeds],
        "output info": lambda: [runtime.GetOutputTensorInfo(0, binding_id) for binding_id, _ in results],
        "input info for an output": lambda: runtime.GetInputTensorInfo(0, results[0][0]),
        "output info for an input": lambda: runtime.GetOutputTensorInfo(0, feeds[0][0]),
        "run": enqueue,
        "run in another order": lambda: enqueue(tuple(feeds[::-1]), results[::-1]),
        "run with flat inputs": lambda: fed_with(info(4), 5 * ones(4)),
        "run with larger inputs": lambda: fed_with(info(2, 4), ones(2, 4)),
        "run with integers": lambda: fed_with(info(1, 4, kind="Signed32"), ones(1, 4, dtype=np.int32)),
        "run with an input missing": lambda: enqueue(feeds[:1]),
        "run with an input twice": lambda: enqueue(feeds + feeds[:1]),
        "run with one input for both": lambda: enqueue(feeds[:1] * 2),
        "run with an output missing": lambda: enqueue(outputs=results[:1]),
        "run with a spare output": lambda: enqueue(outputs=[*results, (99, ann.Tensor(info(1)))]),
        "run with bare arrays": lambda: enqueue([(binding_id, ones(1, 4)) for binding_id, _ in feeds]),
        "run with writable inputs": lambda: enqueue(ann.make_output_tensors(session.inputs)),
        "run into constants": lambda: enqueue(outputs=[(i, ann.ConstTensor(tensor)) for i, tensor in results]),
        "profiler of no network": lambda: runtime.GetProfiler(9),
    }


def profiler_calls(session):
    profiler = session.runtime.GetProfiler(session.id)

    def run_while(*settings):
        for is_enabled in settings:
            profiler.EnableProfiling(is_enabled)
            session.run(ones(1, 4), ones(1, 4))
        return profiler.IsProfilingEnabled()

    def inference():
        return json.loads(profiler.as_json())["ArmNN"]["inference_measurements_#1"]

    def outline():
        """The kinds of event under the inference, each with the unit and the number of its samples."""
        return [
            (name.partition("_#")[0], part["unit"], len(part["raw"]))
            for name, event in inference().items()
            if isinstance(event, dict) and event["type"] == "Event"
            for key, part in event.items()
            if key.startswith("Wall clock time_#")
        ]

    return {
        "profiler, at first": lambda: (run_while(), list(inference().items())),
        "profiler, switched on and off": lambda: (run_while(True, True, False, True), run_while(False), outline()),
        "profiler's log": lambda: len(profiler.event_log().splitlines()) > 1,
        "profiled runs": lambda: len(ann.get_profiling_data(profiler).inference_data["execution_time"]),
    }


def calls_report():
    session = Session(PATH / "pair.tflite")
    calls = tensor_calls() | function_calls() | parser_calls(session) | runtime_calls(session) | profiler_calls(session)
    Session(PATH / "pair.tflite", m_Debug=True).run(ones(1, 4), np.arange(4, dtype=np.float32))
    return {name: outcome(call) for name, call in calls.items()}


print(json.dumps(calls_report() if MODE == "calls" else model_report(PATH)))
