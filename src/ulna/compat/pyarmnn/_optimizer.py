# ruff: noqa: N802, N803
"""`Optimize`, which is where a network is compiled."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import ulna
from ulna.compat.pyarmnn._backends import BackendId, IDeviceSpec, usable_backends
from ulna.compat.pyarmnn._debug import TensorPrinter
from ulna.compat.pyarmnn._errors import ArgumentTypeError, Error, UnsupportedError, as_runtime_errors, checked
from ulna.compat.pyarmnn._network import INetwork, Parsed
from ulna.compat.pyarmnn._options import BackendOptions, OptimizerOptions
from ulna.runtime.loading import load_with_shapes

_CACHED = "Ulna keeps compiled models in ULNA_CACHE_DIR"
_TUNED = "run `ulna tune` on the model once instead"
_IDLE_OPTIONS = {
    "FastMathEnabled": "Ulna always takes its fastest kernels",
    "SaveCachedNetwork": _CACHED,
    "CachedNetworkFilePath": _CACHED,
    "MLGOTuningFilePath": _TUNED,
    "TuningLevel": _TUNED,
    "TuningFile": _TUNED,
    "KernelProfilingEnabled": "the profiler always times kernels",
}
"""The backend options that are accepted but do nothing, and why."""


class IOptimizedNetwork:
    """A compiled network, for one call of `IRuntime.LoadNetwork`. `Optimize` makes it."""

    def __init__(self, model: ulna.Model, parsed: Parsed, printer: TensorPrinter | None) -> None:
        self._model, self._inputs, self._outputs, self._printer = model, parsed.inputs, parsed.outputs, printer
        self._was_loaded = False

    def SerializeToDot(self, fileName: str | os.PathLike[str]) -> None:
        with as_runtime_errors():
            dot = self._model.to_dot()
        try:
            Path(fileName).write_text(dot, encoding="utf-8")
        except OSError as error:
            raise Error(f"cannot write {fileName}: {error.strerror}") from None


def Optimize(
    network: INetwork,
    backendPreferences: Sequence[BackendId],
    deviceSpec: IDeviceSpec,
    options: OptimizerOptions | None = None,
) -> tuple[IOptimizedNetwork, tuple[str, ...]]:
    """Compile a network. The messages name each backend, option and layer that did not go as the program asked."""
    parsed = checked(network, INetwork, "the network")._parsed
    checked(deviceSpec, IDeviceSpec, "the device spec")
    options = OptimizerOptions() if options is None else checked(options, OptimizerOptions, "the options")
    if not isinstance(backendPreferences, list | tuple):
        raise ArgumentTypeError(f"the backends must be a list of BackendId, not {backendPreferences!r}")
    if parsed is None:
        raise Error("the network is empty; get one from a parser, or build one with ulna.Network")
    if options.m_ReduceFp32ToBf16:
        raise UnsupportedError("m_ReduceFp32ToBf16 is not supported; m_ReduceFp32ToFp16 is")

    backends, messages = usable_backends(list(backendPreferences))
    threads, idle_options = _read_model_options(options.m_ModelOptions, backends)
    messages += idle_options
    if options.m_ReduceFp32ToFp16 and backends != ["GpuAcc"]:
        messages.append(
            "m_ReduceFp32ToFp16 applies only to layers that run on GpuAcc, or on an Arm CPU that has float16"
        )
    precision = "float16" if options.m_ReduceFp32ToFp16 else "float32"
    printer = TensorPrinter() if options.m_Debug else None
    with as_runtime_errors():
        model = load_with_shapes(
            parsed.model,
            parsed.shapes,
            backends=backends,
            threads=threads,
            precision=precision,
            debug=printer.print_output if printer else None,
        )
    messages += [
        f"{layer.op} {layer.name!r} runs on {' and '.join(layer.backends)}: {layer.reason}"
        for layer in model.placement
        if set(layer.backends) - {backends[0]}
    ]
    return IOptimizedNetwork(model, parsed, printer), tuple(f"WARNING: {message}" for message in messages)


def _read_model_options(groups: Sequence[BackendOptions], backends: Sequence[str]) -> tuple[int | None, list[str]]:
    """The number of threads, and a message for each option that does nothing. Unused backends' options are not read."""
    threads, messages = None, []
    for group in groups:
        backend = checked(group, BackendOptions, "each of m_ModelOptions").GetBackendId().Get()
        for option in group if backend in backends else ():
            name = option.GetName()
            if (backend, name) == ("CpuAcc", "NumberOfThreads"):
                threads = checked(option._value, int, name) or None
            elif name in _IDLE_OPTIONS:
                messages.append(f"{backend}'s option {name} has no effect: {_IDLE_OPTIONS[name]}")
            else:
                known = ", ".join(["CpuAcc's NumberOfThreads", *_IDLE_OPTIONS])
                raise UnsupportedError(f"{backend}'s option {name} is not supported; Ulna accepts {known}")
    return threads, messages
