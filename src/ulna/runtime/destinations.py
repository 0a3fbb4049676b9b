"""Runs whose results go to the caller's arrays, or stay on their device."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ulna.backend import Handle
from ulna.errors import InputError
from ulna.ir.scalar.dtypes import Array, DType
from ulna.runtime.device_array import DeviceArray
from ulna.runtime.feeds import Ports
from ulna.runtime.linking import LinkedModel
from ulna.runtime.stages import Allocator, StepTime


def run(linked: LinkedModel, inputs: list[Handle], out: Any, on_device: Any, times: list[StepTime] | None) -> list[Any]:
    executor, ports = linked.executor, linked.outputs
    given = {} if out is None else _arrays(ports, out)
    staying = _staying(ports, on_device, given)
    allocators: dict[int, Allocator] = {}
    for position, array in given.items():
        if array.flags.carray and not _may_overlap_any(array, inputs):
            allocators[position] = functools.partial(_if_it_fits, array)
    for position in staying:
        if space := executor.output_space(position):
            allocators[position] = space.allocate
    results = executor.run(inputs, allocators, times)
    for position, array in given.items():
        if array.shape != results[position].shape:
            name, shape = ports.infos[position].name, list(results[position].shape)
            raise InputError(f"out[{name!r}] has shape {list(array.shape)}, but the model gives {shape}")
    for position, array in given.items():
        if results[position] is not array:
            array[...] = results[position]
            results[position] = array
    for position in staying:
        results[position] = DeviceArray(results[position])
    return results


def _if_it_fits(array: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    return array if array.shape == shape else np.empty(shape, dtype)


def _arrays(ports: Ports, out: Any) -> dict[int, Array]:
    """The caller's arrays by the position of their output. Their shapes are checked when the run knows them."""
    if not isinstance(out, Mapping):
        raise InputError(f"out must be a dict from output names to arrays; the outputs are {ports.names}")
    given = ports.by_position(out)
    for position, array in given.items():
        info = ports.infos[position]
        if not isinstance(array, np.ndarray) or not array.flags.writeable:
            raise InputError(f"out[{info.name!r}] must be a writable NumPy array")
        if array.dtype != info.dtype:
            raise InputError(f"out[{info.name!r}] is {array.dtype}, but the model gives {info.dtype}")
        if not array.flags.forc and _may_overlap_itself(array):
            raise InputError(f"out[{info.name!r}] has strides {array.strides}, by which its elements may share memory")
    for (_, other), (position, array) in itertools.combinations(given.items(), 2):
        if other is array:
            raise InputError("one array cannot take two outputs")
        if np.shares_memory(array, other):
            raise InputError(f"out[{ports.infos[position].name!r}] overlaps the array for another output")
    return given


def _may_overlap_any(array: Array, inputs: list[Handle]) -> bool:
    return any(isinstance(x, np.ndarray) and np.may_share_memory(array, x) for x in inputs)


def _may_overlap_itself(array: Array) -> bool:
    """Whether two elements might share memory.

    They cannot if each stride steps over all that the shorter ones span, as in any slice or transpose of a plain array.
    """
    span = array.itemsize
    for stride, size in sorted((abs(stride), size) for stride, size in zip(array.strides, array.shape, strict=True)):
        if size > 1 and stride < span:
            return True
        span += stride * (size - 1)
    return False


def _staying(ports: Ports, on_device: Any, given: Collection[int]) -> Collection[int]:
    """The positions of the outputs that become `DeviceArray`s."""
    if isinstance(on_device, bool):
        return [position for position in range(len(ports.infos)) if position not in given] if on_device else ()
    if not isinstance(on_device, list | tuple | set | frozenset) or not all(isinstance(n, str) for n in on_device):
        raise InputError(f"on_device must be True, False or a list of output names, not {on_device!r}")
    positions = ports.by_position(dict.fromkeys(on_device))
    for position in positions.keys() & given:
        raise InputError(f"output {ports.infos[position].name!r} cannot both go to `out` and stay on the device")
    return positions
