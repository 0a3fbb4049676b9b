# ruff: noqa: N802, N803
"""`IRuntime`, which holds networks by their ids and runs them."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from ulna.compat.pyarmnn._backends import IDeviceSpec
from ulna.compat.pyarmnn._errors import (
    ArgumentTypeError,
    Error,
    InputError,
    UnsupportedError,
    as_runtime_errors,
    checked,
    integer,
)
from ulna.compat.pyarmnn._network import Binding, Bindings
from ulna.compat.pyarmnn._optimizer import IOptimizedNetwork
from ulna.compat.pyarmnn._options import (
    CreationOptions,
    INetworkProperties,
    MemorySource_Malloc,
    MemorySource_Undefined,
)
from ulna.compat.pyarmnn._profiler import IProfiler
from ulna.compat.pyarmnn._tensors import BaseTensor, ConstTensor, Tensor, memory_of
from ulna.compat.pyarmnn._types import DTYPES, TensorInfo
from ulna.ir.scalar.dtypes import Array


class _Loaded(NamedTuple):
    network: IOptimizedNetwork
    profiler: IProfiler


class IRuntime:
    """Holds loaded networks, and runs them.

    Ids count from 0, and are never used again. Any number of threads may run a network at once.
    """

    def __init__(self, options: CreationOptions) -> None:
        if checked(options, CreationOptions, "the options").m_DynamicBackendsPath:
            raise UnsupportedError("m_DynamicBackendsPath is not supported: Ulna cannot load Arm NN's backends")
        if options.m_ProfilingOptions.m_EnableProfiling:
            warnings.warn("m_ProfilingOptions has no effect; use GetProfiler", RuntimeWarning, stacklevel=2)
        self._networks: dict[int, _Loaded] = {}
        self._ids = itertools.count()

    def GetDeviceSpec(self) -> IDeviceSpec:
        return IDeviceSpec()

    def LoadNetwork(
        self, network: IOptimizedNetwork, networkProperties: INetworkProperties | None = None
    ) -> tuple[int, str]:
        """Take over an optimized network. Gives its id, and a message that is always empty."""
        if checked(network, IOptimizedNetwork, "the network")._was_loaded:
            raise Error("an optimized network can be loaded only once; call Optimize again")
        properties = INetworkProperties() if networkProperties is None else networkProperties
        checked(properties, INetworkProperties, "the properties")
        for name in ("m_InputSource", "m_OutputSource"):
            if getattr(properties, name) not in (MemorySource_Undefined, MemorySource_Malloc):
                raise UnsupportedError(f"{name} must be MemorySource_Undefined or MemorySource_Malloc")
        profiler = IProfiler(network._model.profile())
        profiler.EnableProfiling(properties.m_ProfilingEnabled)
        network._was_loaded, network_id = True, next(self._ids)
        self._networks[network_id] = _Loaded(network, profiler)
        return network_id, ""

    def UnloadNetwork(self, networkId: int) -> None:
        network, profiler = self._loaded(networkId)
        del self._networks[networkId]
        profiler.EnableProfiling(False)
        network._model.close()

    def GetInputTensorInfo(self, networkId: int, layerId: int) -> TensorInfo:
        return self._loaded(networkId).network._inputs.numbered(layerId).info()

    def GetOutputTensorInfo(self, networkId: int, layerId: int) -> TensorInfo:
        return self._loaded(networkId).network._outputs.numbered(layerId).info()

    def GetProfiler(self, networkId: int) -> IProfiler:
        return self._loaded(networkId).profiler

    def EnqueueWorkload(
        self,
        networkId: int,
        inputTensors: Sequence[tuple[int, ConstTensor]],
        outputTensors: Sequence[tuple[int, Tensor]],
    ) -> None:
        """Run to the end, and write into the outputs' memory. No state lasts from one run to the next."""
        network = self._loaded(networkId).network
        inputs = _arrays(network._inputs, inputTensors, ConstTensor)
        outputs = _arrays(network._outputs, outputTensors, Tensor)
        if len(inputTensors) != len(inputs):
            raise InputError(f"{len(inputTensors)} inputs are given, but the network's are {network._inputs}")
        if network._printer:
            for binding, (array,) in inputs.items():
                network._printer.print_input(binding.name, array)
        with as_runtime_errors():
            network._model.run(
                {binding.key: array for binding, (array,) in inputs.items()},
                out={binding.key: arrays[0] for binding, arrays in outputs.items()},
            )
        for first, *others in outputs.values():  # a file may list one tensor as several outputs
            for array in others:
                array[...] = first

    def _loaded(self, network_id: int) -> _Loaded:
        if integer(network_id, "a network's id") not in self._networks:
            raise Error(f"no network has id {network_id}; the loaded ones are {list(self._networks)}")
        return self._networks[network_id]


def _arrays(
    bindings: Bindings, tensors: Sequence[tuple[int, BaseTensor]], kind: type[BaseTensor]
) -> dict[Binding, list[Array]]:
    """The memory that is given for each binding, in the model's shape. As in Arm NN, other ids are passed over."""
    by_id: dict[int, list[BaseTensor]] = {}
    for pair in tensors:
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[1], kind)):
            raise ArgumentTypeError(
                f"each {bindings.kind} must be a binding id and a {kind.__name__}; see make_{bindings.kind}_tensors"
            )
        by_id.setdefault(pair[0], []).append(pair[1])
    for binding in bindings.members:
        if binding.id not in by_id:
            raise InputError(f"no tensor is given for {bindings.kind} {binding.name!r}, whose id is {binding.id}")
    return {binding: [_shaped(each, binding) for each in by_id[binding.id]] for binding in bindings.members}


def _shaped(tensor: BaseTensor, binding: Binding) -> Array:
    memory, dtype, count = memory_of(tensor), DTYPES[binding.data_type], math.prod(binding.shape)
    if (memory.dtype, memory.size) != (dtype, count):
        raise InputError(
            f"{binding.name!r} has {count} elements of {dtype}, in shape {list(binding.shape)}, "
            f"but its tensor has {memory.size} of {memory.dtype}"
        )
    return memory.reshape(binding.shape)
