"""Stand-ins for the devices that drivers list, with the properties that those drivers report."""

from types import SimpleNamespace

import pyopencl as cl

from ulna.backends.gpu_acc.opencl.device import limits_of

AMD, INTEL, NVIDIA = 0x1002, 0x8086, 0x10DE
_GLOBAL = cl.device_local_mem_type.GLOBAL
_FUSED = cl.device_fp_config.FMA | cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT


def listed(name, units, vendor_id=0, *, platform="Vendor", is_integrated=False, **others):
    properties = {
        "name": name,
        "type": cl.device_type.GPU,
        "vendor_id": vendor_id,
        "platform": SimpleNamespace(name=platform),
        "version": "OpenCL 3.0",
        "profile": "FULL_PROFILE",
        "extensions": "cl_khr_fp16",
        "available": True,
        "compiler_available": True,
        "endian_little": True,
        "max_compute_units": units,
        "max_work_group_size": 256,
        "max_work_item_sizes": [256] * 3,
        "max_mem_alloc_size": 2**31,
        "mem_base_addr_align": 1024,
        "host_unified_memory": is_integrated,
        "local_mem_size": 2**16,
        "local_mem_type": cl.device_local_mem_type.LOCAL,
        "single_fp_config": _FUSED,
    }
    return SimpleNamespace(**properties | others)


def on_mesa(name, units, vendor_id=0, **others):
    denials = {"local_mem_type": _GLOBAL, "single_fp_config": 0}
    return listed(name, units, vendor_id, platform="rusticl", **denials, **others)


DEVICES = {
    "Iris Xe": listed("Intel(R) Iris(R) Xe Graphics", 96, INTEL, is_integrated=True),
    "Iris Xe on Mesa": on_mesa("Mesa Intel(R) Xe Graphics (TGL GT2)", 6, INTEL, is_integrated=True),
    "Arc A770": listed("Intel(R) Arc(TM) A770 Graphics", 512, INTEL),
    "Radeon VII": listed("gfx906:sramecc+:xnack-", 60, AMD, version="OpenCL 2.0"),
    "RX 6800 XT": listed("gfx1030", 36, AMD, version="OpenCL 2.0"),
    "RX 6800 XT on Mesa": on_mesa("AMD Radeon RX 6800 XT (radeonsi, navi21)", 72, AMD),
    "GT 1030": listed("NVIDIA GeForce GT 1030", 3, NVIDIA, extensions=""),
    "Mali-G610": listed("Mali-G610 r0p0", 4, is_integrated=True, local_mem_type=_GLOBAL),
    "Mali-G610 on Mesa": on_mesa("Mali-G610 (Panfrost)", 4, is_integrated=True),
    "PoCL": listed("pthread", 64, INTEL, is_integrated=True, type=cl.device_type.CPU, local_mem_type=_GLOBAL),
    "llvmpipe": on_mesa("llvmpipe", 8, is_integrated=True, type=cl.device_type.CPU),
}
LIMITS = {name: limits_of(each) for name, each in DEVICES.items()}
