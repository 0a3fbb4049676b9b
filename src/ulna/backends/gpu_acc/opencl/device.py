"""Finds an OpenCL device, and records what it can do. Nothing here runs at import."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import pyopencl as cl

from ulna.backends.gpu_acc.opencl import driver, vendors
from ulna.backends.gpu_acc.opencl.connection import Connection
from ulna.errors import DeviceError, Error
from ulna.native.internals import never_free
from ulna.tools.gpu_drivers import CPU_ADVICE, GPU_ADVICE

_TYPES = {"gpu": cl.device_type.GPU, "cpu": cl.device_type.CPU}
_FIRST_WARPGROUP_DRIVER = 580


@dataclass(frozen=True)
class DeviceLimits:
    """All that the templates and the launches know of a device."""

    compute_units: int
    """A CPU's threads, or a GPU's size in NVIDIA's SMs. Drivers count units of very different sizes."""
    group_size: int
    axis_sizes: tuple[int, ...]
    local_bytes: int
    buffer_bytes: int
    extensions: frozenset[str]
    divides_exactly: bool
    has_local_memory: bool
    """Whether local memory is a store of its own. On Mali it is ordinary cached memory."""
    shares_host_memory: bool
    nvidia_generation: int
    """Ten times the compute capability, or 0 for another vendor."""
    is_cpu: bool = False
    in_place_alignment: int = 0
    """The device computes in a host's array whose address is a multiple of this; 0 if its driver would copy any."""
    has_fma: bool = True
    """Whether `fma` is an instruction. Elsewhere it is emulated, at many times the cost."""
    has_integer_dot: bool = False
    """Whether it has `cl_khr_integer_dot_product`, and the OpenCL C 3.0 in which compilers declare that."""
    register_budget: int | None = None
    """The 32-bit registers within which a work-item should stay, if that is fewer than on NVIDIA's GPUs."""
    has_warpgroups: bool = False
    """Whether it is NVIDIA's Hopper, with a driver that is known to take what `warpgroups` and `ptx` describe."""

    @property
    def largest_group(self) -> int:
        """The largest group that templates use. Every vendor's GPUs allow 256, and few kernels gain from more."""
        return min(1 << self.group_size.bit_length() - 1, 256)

    @property
    def usable_local_bytes(self) -> int:
        """What a kernel's arrays may take. Drivers keep a little local memory for themselves, and align each array."""
        return self.local_bytes - 256

    @property
    def has_float64(self) -> bool:
        return "cl_khr_fp64" in self.extensions


def limits_of(device: cl.Device) -> DeviceLimits:
    extensions = frozenset(device.extensions.split())
    capability = (0, 0)
    if "cl_nv_device_attribute_query" in extensions:
        capability = device.compute_capability_major_nv, device.compute_capability_minor_nv
    return DeviceLimits(
        compute_units=vendors.compute_units(device),
        group_size=device.max_work_group_size,
        axis_sizes=tuple(device.max_work_item_sizes),
        local_bytes=device.local_mem_size,
        buffer_bytes=device.max_mem_alloc_size,
        extensions=extensions,
        divides_exactly=bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
        has_local_memory=vendors.has_local_memory(device),
        shares_host_memory=bool(device.host_unified_memory),
        nvidia_generation=10 * capability[0] + capability[1],
        is_cpu=bool(device.type & cl.device_type.CPU),
        in_place_alignment=vendors.in_place_alignment(device),
        has_fma=bool(device.single_fp_config & cl.device_fp_config.FMA),
        has_integer_dot="cl_khr_integer_dot_product" in extensions and device.version >= "OpenCL 3.0",
        register_budget=vendors.register_budget(device),
        has_warpgroups=capability == (9, 0) and vendors.driver_series(device) >= _FIRST_WARPGROUP_DRIVER,
    )


@dataclass(frozen=True, eq=False)
class Device:
    handle: cl.Device
    name: str
    identity: str
    """The names and versions of the device and its driver, on which a compiled binary depends."""
    limits: DeviceLimits
    connection: Connection

    @property
    def context(self) -> cl.Context:
        return self.connection.wait()[0]

    @property
    def queue(self) -> cl.CommandQueue:
        """The queue for copies that are not part of a run, from any thread."""
        return self.connection.wait()[1]

    @property
    def fingerprint(self) -> str:
        """All that an executable assumes of its device."""
        limits = asdict(self.limits) | {"extensions": sorted(self.limits.extensions)}
        return f"{self.identity} {limits}"

    def in_use(self) -> _Use:
        """Return the context for all work on the device, which turns the driver's errors into Ulna's."""
        return _Use(self.name)


@dataclass(slots=True)
class _Use:
    """The context of `Device.in_use`. Every run enters one, and `contextlib.contextmanager` is slower."""

    name: str

    def __enter__(self) -> None:
        _require_first_process()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, driver.FAILURES):
            raise DeviceError(f"{self.name} failed: {error}") from None


_opened: dict[cl.Device, Device] = {}
_owners: weakref.WeakSet[object] = weakref.WeakSet()
_opening = threading.Lock()
_first_process: int | None = None


def _require_first_process() -> None:
    global _first_process
    if _first_process is None:
        _first_process = os.getpid()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=_abandon_owners)
    if os.getpid() != _first_process:
        raise DeviceError('OpenCL was used before this process was forked, and would hang; start workers with "spawn"')


def abandon_after_fork(owner: object) -> None:
    """Keep an owner of the driver's objects alive for good in a forked child, which releasing those could crash."""
    _owners.add(owner)


def _abandon_owners() -> None:
    for owner in (_opened, *_owners):
        never_free(owner)


def open_device(choice: str | int | None) -> Device:
    """Start to open the device that an option or the environment chooses. All its models share one context."""
    if choice is None:
        choice = os.environ.get("ULNA_OPENCL_DEVICE") or "gpu"
    if isinstance(choice, bool) or not isinstance(choice, str | int) or not str(choice).strip():
        raise Error(f'opencl_device must be "gpu", "cpu", an index or part of a name, not {choice!r}')
    _require_first_process()
    with _opening:
        try:
            handle = choose(_present(), str(choice).strip().lower())
            if handle not in _opened or _opened[handle].connection.has_failed:
                name, platform = handle.name.strip(), handle.platform
                identity = " | ".join([platform.name, platform.version, name, handle.version, handle.driver_version])
                _opened[handle] = Device(handle, name, identity, limits_of(handle), Connection(handle))
        except cl.Error as error:
            raise DeviceError(f"the OpenCL driver failed: {error}") from None
        return _opened[handle]


def _platforms() -> dict[cl.Platform, list[cl.Device]]:
    """List each platform's devices.

    The loader reports having no platform, and a platform having no device, as errors.
    """
    found: dict[cl.Platform, list[cl.Device]] = {}
    with contextlib.suppress(cl.Error):
        for platform in cl.get_platforms():
            found[platform] = []
            with contextlib.suppress(cl.Error):
                found[platform] += platform.get_devices()
    return found


def _present() -> list[cl.Device]:
    return [device for devices in _platforms().values() for device in devices]


def index_of(device: Device) -> int:
    """Return the number by which another process can open a device."""
    return _present().index(device.handle)


def survey() -> list[dict[str, Any]]:
    """Describe each platform and its devices, as plain data."""

    def record(device: cl.Device) -> dict[str, Any]:
        return {
            "index": _present().index(device),
            "name": device.name.strip(),
            "vendor": device.vendor,
            "type": next((name for name, bit in _TYPES.items() if device.type & bit), "other"),
            "version": device.version,
            "driver": device.driver_version,
            "compute_units": device.max_compute_units,
            "memory_bytes": device.global_mem_size,
            "flaw": _flaw(device).strip(" ()") or None,
        }

    return [{"name": each.name, "devices": [*map(record, devices)]} for each, devices in _platforms().items()]


def choose(devices: Sequence[cl.Device], choice: str) -> cl.Device:
    """Return the usable device that matches a choice; of several, the one that is likely to be fastest."""
    if choice in _TYPES:
        matches = [each for each in devices if each.type & _TYPES[choice]]
    elif choice.isdecimal() and int(choice) < len(devices):
        matches = [devices[int(choice)]]
    else:  # a number of three digits or more is part of a name, such as 4090
        is_name = not (choice.isdecimal() and len(choice) < 3)
        matches = [each for each in devices if is_name and choice in f"{each.platform.name} {each.name}".lower()]
    usable = [each for each in matches if not _flaw(each)]
    if usable:
        return max(usable, key=_rank)
    found = ", ".join(f"{i}: {each.name.strip()}{_flaw(each)}" for i, each in enumerate(devices)) or "none"
    advice = CPU_ADVICE if choice == "cpu" else GPU_ADVICE
    raise DeviceError(f"no usable OpenCL device matches {choice!r} (found {found}); {advice}; or ask 'ulna doctor'")


def _rank(device: cl.Device) -> tuple[bool, bool, int, bool]:
    """Rank a GPU over a CPU, a discrete card over an integrated one, then by size, then a maker's driver over Mesa."""
    is_discrete = not device.host_unified_memory
    return vendors.is_gpu(device), is_discrete, vendors.compute_units(device), not vendors.is_mesa(device)


def _flaw(device: cl.Device) -> str:
    if not (device.available and device.compiler_available):
        return " (unavailable, or has no compiler)"
    if device.version.startswith(("OpenCL 1.0", "OpenCL 1.1")) or not device.endian_little:
        return " (older than OpenCL 1.2, or big-endian)"
    return (
        "" if device.profile == "FULL_PROFILE" or "cles_khr_int64" in device.extensions else " (has no 64-bit integers)"
    )
