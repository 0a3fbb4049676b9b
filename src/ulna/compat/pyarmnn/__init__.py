# ruff: noqa: N802
"""Stands in for PyArmNN: `import ulna.compat.pyarmnn as ann`.

It has the parsers, runtime, tensors and profiler of Arm NN 23.08, and also takes the calls that 20.08 spelt otherwise.
To build a graph layer by layer, use `ulna.Network`.
"""

import re
from typing import TYPE_CHECKING, NoReturn

from ulna.compat.pyarmnn._backends import BackendId, IDeviceSpec
from ulna.compat.pyarmnn._errors import graph_building_error
from ulna.compat.pyarmnn._network import INetwork
from ulna.compat.pyarmnn._optimizer import IOptimizedNetwork, Optimize
from ulna.compat.pyarmnn._options import (
    BackendOption,
    BackendOptions,
    CreationOptions,
    INetworkProperties,
    MemorySource_DmaBuf,
    MemorySource_DmaBufProtected,
    MemorySource_Malloc,
    MemorySource_Undefined,
    OptimizerOptions,
    ProfilingDetailsMethod_DetailsOnly,
    ProfilingDetailsMethod_DetailsWithEvents,
    ProfilingDetailsMethod_Undefined,
    ShapeInferenceMethod_InferAndValidate,
    ShapeInferenceMethod_ValidateOnly,
    TfLiteParserOptions,
)
from ulna.compat.pyarmnn._parsers import ICaffeParser, IDeserializer, IOnnxParser, ITfLiteParser, ITfParser
from ulna.compat.pyarmnn._profiler import IProfiler, ProfilerData, get_profiling_data
from ulna.compat.pyarmnn._quantization import dequantize, quantize
from ulna.compat.pyarmnn._runtime import IRuntime
from ulna.compat.pyarmnn._tensors import (
    ConstTensor,
    Tensor,
    make_input_tensors,
    make_output_tensors,
    workload_tensors_to_ndarray,
)
from ulna.compat.pyarmnn._types import (
    DataType_Boolean,
    DataType_Float16,
    DataType_Float32,
    DataType_QAsymmS8,
    DataType_QAsymmU8,
    DataType_QSymmS8,
    DataType_QSymmS16,
    DataType_Signed32,
    DataType_Signed64,
    TensorInfo,
    TensorShape,
)

__all__ = [
    "ARMNN_VERSION",
    "BackendId",
    "BackendOption",
    "BackendOptions",
    "ConstTensor",
    "CreationOptions",
    "DataType_Boolean",
    "DataType_Float16",
    "DataType_Float32",
    "DataType_QAsymmS8",
    "DataType_QAsymmU8",
    "DataType_QSymmS8",
    "DataType_QSymmS16",
    "DataType_Signed32",
    "DataType_Signed64",
    "GetMajorVersion",
    "GetMinorVersion",
    "GetVersion",
    "ICaffeParser",
    "IDeserializer",
    "IDeviceSpec",
    "INetwork",
    "INetworkProperties",
    "IOnnxParser",
    "IOptimizedNetwork",
    "IProfiler",
    "IRuntime",
    "ITfLiteParser",
    "ITfParser",
    "MemorySource_DmaBuf",
    "MemorySource_DmaBufProtected",
    "MemorySource_Malloc",
    "MemorySource_Undefined",
    "Optimize",
    "OptimizerOptions",
    "ProfilerData",
    "ProfilingDetailsMethod_DetailsOnly",
    "ProfilingDetailsMethod_DetailsWithEvents",
    "ProfilingDetailsMethod_Undefined",
    "ShapeInferenceMethod_InferAndValidate",
    "ShapeInferenceMethod_ValidateOnly",
    "Tensor",
    "TensorInfo",
    "TensorShape",
    "TfLiteParserOptions",
    "dequantize",
    "get_profiling_data",
    "make_input_tensors",
    "make_output_tensors",
    "quantize",
    "workload_tensors_to_ndarray",
]

ARMNN_VERSION = __version__ = __arm_ml_version__ = "33.0.0"
"""What Arm NN 23.08 calls itself."""

_FOR_BUILDING = re.compile(
    r"\w*Descriptor\w*|\w*LstmInputParams|PermutationVector|IConnectableLayer|I(In|Out)putSlot"
    r"|(\w+Function|\w+Operation|\w*Algorithm\w*|DataLayout|OutputShapeRounding|Padding\w+|ResizeMethod)_\w+"
)


def GetVersion() -> str:
    return ARMNN_VERSION


def GetMajorVersion() -> str:
    return ARMNN_VERSION.split(".")[0]


def GetMinorVersion() -> str:
    return ARMNN_VERSION.split(".")[1]


if not TYPE_CHECKING:  # a type checker would take any name as valid

    def __getattr__(name: str) -> NoReturn:
        if _FOR_BUILDING.fullmatch(name):
            raise graph_building_error(name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
