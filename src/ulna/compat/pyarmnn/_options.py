# ruff: noqa: N802, N803, N815
"""The records of options. Where 20.08 and 23.08 take different arguments, the types tell which are meant."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ulna.compat.pyarmnn._backends import BackendId
from ulna.compat.pyarmnn._errors import ArgumentTypeError, Error, checked, unsigned

ShapeInferenceMethod_ValidateOnly = 0
ShapeInferenceMethod_InferAndValidate = 1

MemorySource_Undefined = 0
MemorySource_Malloc = 1
MemorySource_DmaBuf = 2
MemorySource_DmaBufProtected = 4

ProfilingDetailsMethod_Undefined = 0
ProfilingDetailsMethod_DetailsWithEvents = 1
ProfilingDetailsMethod_DetailsOnly = 2


@dataclass
class TfLiteParserOptions:
    """The TFLite parser's options.

    None has any effect: shapes are always inferred, and a layer that cannot run is refused by the parser.
    """

    m_StandInLayerForUnsupported: bool = False
    m_InferAndValidate: bool = False
    m_AllowExpandedDims: bool = False


@dataclass
class ExternalProfilingOptions:
    m_EnableProfiling: bool = False
    m_OutgoingCaptureFile: str = ""
    m_IncomingCaptureFile: str = ""
    m_FileOnly: bool = False
    m_CapturePeriod: int = 10_000
    m_FileFormat: str = "binary"
    m_TimelineEnabled: bool = False


@dataclass
class CreationOptions:
    """A runtime's options.

    `IRuntime` refuses a path of dynamic backends, and warns that there is no external profiling.
    """

    m_GpuAccTunedParameters: object = None
    m_EnableGpuProfiling: bool = False
    m_DynamicBackendsPath: str = ""
    m_ProfilingOptions: ExternalProfilingOptions = field(default_factory=ExternalProfilingOptions)


class BackendOption:
    def __init__(self, name: str, value: bool | int | float | str) -> None:
        if not isinstance(value, int | float | str):
            raise ArgumentTypeError(f"option {name} must be a bool, a number or a string, not {value!r}")
        self._name, self._value = checked(name, str, "an option's name"), value

    def GetName(self) -> str:
        return self._name


class BackendOptions:
    """The options for one backend, or a copy of such a list."""

    def __init__(self, backend: BackendId | BackendOptions) -> None:
        self._options: list[BackendOption] = []
        if isinstance(backend, BackendOptions):
            self._options += backend
            backend = backend.GetBackendId()
        self._backend = checked(backend, BackendId, "a backend")

    def GetBackendId(self) -> BackendId:
        return self._backend

    def AddOption(self, option: BackendOption) -> None:
        self._options.append(checked(option, BackendOption, "an option"))

    def GetOptionCount(self) -> int:
        return len(self._options)

    def GetOption(self, idx: int) -> BackendOption:
        if unsigned(idx, "an option's index") >= len(self._options):
            raise Error(f"there is no option {idx}; {self._backend} has {len(self._options)}")
        return self._options[idx]

    __getitem__, __len__ = GetOption, GetOptionCount

    def __iter__(self) -> Iterator[BackendOption]:
        return iter(self._options)


class OptimizerOptions:
    """The options of `Optimize`.

    Memory is always imported and exported where it can be, and shapes are always inferred.
    """

    def __init__(
        self,
        reduceFp32ToFp16: bool = False,
        debug: bool = False,
        reduceFp32ToBf16: bool = False,
        shapeInferenceMethod: int = ShapeInferenceMethod_ValidateOnly,
        importEnabled: bool = False,
        modelOptions: Sequence[BackendOptions] = (),
        exportEnabled: bool = False,
    ) -> None:
        if reduceFp32ToFp16 and reduceFp32ToBf16:
            raise Error("float32 can be reduced to float16 or to bfloat16, but not to both")
        self.m_ReduceFp32ToFp16, self.m_ReduceFp32ToBf16 = reduceFp32ToFp16, reduceFp32ToBf16
        self.m_Debug = debug
        self.m_shapeInferenceMethod = shapeInferenceMethod
        self.m_ImportEnabled, self.m_ExportEnabled = importEnabled, exportEnabled
        self.m_ModelOptions: Sequence[BackendOptions] = tuple(modelOptions)
        if isinstance(shapeInferenceMethod, bool):  # 20.08's fourth argument
            self.m_shapeInferenceMethod, self.m_ImportEnabled = ShapeInferenceMethod_ValidateOnly, shapeInferenceMethod


class INetworkProperties:
    """The options of `LoadNetwork`.

    23.08's arguments, or 20.08's `INetworkProperties(importEnabled=False, exportEnabled=False)`.
    """

    def __init__(
        self,
        asyncEnabled: bool = False,
        inputSource: int = MemorySource_Undefined,
        outputSource: int | None = None,
        profilingEnabled: bool = False,
        detailsMethod: int = ProfilingDetailsMethod_Undefined,
    ) -> None:
        if outputSource is None:
            self.m_AsyncEnabled = False
            self.m_InputSource = MemorySource_Malloc if asyncEnabled else MemorySource_Undefined
            self.m_OutputSource = MemorySource_Malloc if inputSource else MemorySource_Undefined
        else:
            self.m_AsyncEnabled, self.m_InputSource, self.m_OutputSource = asyncEnabled, inputSource, outputSource
        self.m_ImportEnabled = self.m_InputSource != MemorySource_Undefined
        self.m_ExportEnabled = self.m_OutputSource != MemorySource_Undefined
        self.m_ProfilingEnabled, self.m_OutputNetworkDetailsMethod = profilingEnabled, detailsMethod
