"""Each machine is a tree of files, laid out as its drivers' packages and the kernel would."""

import os
import re
from pathlib import Path

import pytest

from tests.support.onnx_cases import cases
from ulna.tools.gpu_drivers import icd_libraries, lacks

LIBMALI = "/usr/lib/aarch64-linux-gnu/libmali.so.1"


def icd(name, library):
    return {f"/etc/OpenCL/vendors/{name}.icd": f"{library}\n"}


def card(module, number=128):
    link = {f"/sys/class/drm/renderD{number}/device/driver": Path(f"../../bus/drivers/{module}")}
    return link | {f"/dev/dri/renderD{number}": ""}


def without(files, name):
    return {each: files[each] for each in files if name not in each}


MALI = {"/dev/mali0": "", LIBMALI: ""} | icd("mali", LIBMALI) | card("rockchip-drm")
INTEL = card("i915") | icd("intel", "libigdrcl.so")
AMD = card("amdgpu") | {"/dev/kfd": ""} | icd("amdocl64", "libamdocl64.so")
NVIDIA = dict.fromkeys(["/dev/nvidia0", "/dev/nvidiactl", "/dev/nvidia-uvm", "/usr/lib64/libnvidia-opencl.so.1"], "")
NVIDIA |= icd("nvidia", "libnvidia-opencl.so.1")
MESA, POCL = icd("rusticl", "libRusticlOpenCL.so.1"), icd("pocl", "libpocl.so.2")


@pytest.fixture
def diagnose(tmp_path):
    def diagnose(files, environment=None, gpus=()):
        for name, content in files.items():
            path = tmp_path / name.lstrip("/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(content) if isinstance(content, Path) else path.write_text(content)
        found = lacks(tmp_path, environment or {}, gpus, {"libbroken.so": "cannot be loaded"}.get)
        return [" => ".join(lack) for lack in found]

    return diagnose


@cases(
    {
        "a bare machine": ({}, {}, []),
        "only PoCL": (POCL, {}, []),
        "a copy of the ICD files": (POCL | {"/opt/a.icd": "libpocl.so.2"}, {"OCL_ICD_VENDORS": "/opt"}, []),
        "only a display": (card("virtio_gpu") | POCL, {}, []),
        "Mali": (MALI, {}, ["ARM Mali-G610 r0p0"]),
        "Mali through Mesa": (card("panthor") | MESA, {"RUSTICL_ENABLE": "panfrost"}, ["Arm Mali-G610 (Panfrost)"]),
        "Intel, with Mesa unused": (INTEL | MESA, {}, ["Intel(R) Corporation Iris Xe"]),
        "AMD": (AMD, {}, ["Advanced Micro Devices, Inc. gfx1030"]),
        "NVIDIA": (NVIDIA, {}, ["NVIDIA Corporation H100"]),
    }
)
def test_a_sound_machine_lacks_nothing(row, diagnose):
    assert diagnose(*row) == []


@cases(
    {
        "libmali with no ICD file": (without(MALI, ".icd"), {}, f"no ICD file names {LIBMALI} => .*tee .*/mali.icd"),
        "libmali on the library path": (
            {"/dev/mali0": "", "/opt/gpu/libmali-hook.so.1": "", "/opt/gpu/libmali.so": ""},
            {"LD_LIBRARY_PATH": "/absent:/opt/gpu"},
            "no ICD file names /opt/gpu/libmali.so ",
        ),
        "mali0 with no libmali": (
            {"/dev/mali0": ""} | MESA,
            {},
            "Mali GPU has no OpenCL driver => install libmali[^;]*$",
        ),
        "libmali with no mali0": (without(MALI, "mali0"), {}, "is installed, but there is no /dev/mali0"),
        "libmali on the mainline kernel": (
            without(MALI, "mali0") | card("panfrost"),
            {},
            "Mali GPU has no OpenCL driver => install mesa-opencl-icd, with RUSTICL_ENABLE=panfrost",
        ),
        "Mesa not enabled": (card("panthor") | MESA, {}, "=> set RUSTICL_ENABLE=panfrost"),
        "Mesa enabled for another": (card("xe") | MESA, {"RUSTICL_ENABLE": "radeonsi"}, "set RUSTICL_ENABLE=iris"),
        "Mesa and an unknown GPU": (card("msm") | MESA, {}, "while RUSTICL_ENABLE is unset"),
        "Intel with no driver": (card("i915") | POCL, {}, "install intel-opencl-icd; or mesa-opencl-icd"),
        "Intel's driver for CPUs": (card("i915") | icd("intel64", "libintelocl.so"), {}, "install intel-opencl-icd"),
        "AMD with no driver": (without(AMD, ".icd"), {}, "install ROCm.*RUSTICL_ENABLE=radeonsi"),
        "ROCm with no kfd": (without(AMD, "kfd"), {}, "needs /dev/kfd, .*--device /dev/kfd"),
        "a container with no render node": (without(INTEL, "/dev/dri"), {}, "--device /dev/dri/renderD128"),
        "a container with no nvidia.icd": (without(NVIDIA, ".icd"), {}, "echo .*libnvidia-opencl.so.1 .*nvidia.icd"),
        "nouveau": (card("nouveau"), {}, "NVIDIA GPU has no OpenCL driver => install the proprietary"),
        "nothing to be seen": (MALI, {}, "by Mali and a driver for it, but OpenCL does not list it => .*firmware"),
        "a library that is gone": (without(MALI, LIBMALI), {}, f"mali.icd names {LIBMALI}, which is not there"),
        "a library that fails": (icd("a", "libbroken.so"), {}, "a.icd names libbroken.so, which cannot be loaded"),
        "an empty ICD file": (icd("a", ""), {}, "a.icd is empty or cannot be read"),
        "a dangling ICD file": ({"/etc/OpenCL/vendors/a.icd": Path("gone")}, {}, "a.icd is empty or cannot be read"),
        "an ICD file from Windows": (icd("a", "liba.so\r"), {}, "carriage return round liba.so"),
        "the loader sent elsewhere": (MALI, {"OCL_ICD_VENDORS": "/opt/icd"}, "is /opt/icd, .* unset OCL_ICD_VENDORS"),
    }
)
def test_the_one_missing_piece_is_named_with_its_fix(row, diagnose):
    files, environment, expected = row
    (found,) = diagnose(files, environment)
    assert re.search(expected, found)


def test_a_gpu_that_works_does_not_hide_one_that_does_not(diagnose):
    (found,) = diagnose(INTEL | without(NVIDIA, ".icd"), gpus=["Intel UHD"])
    assert "libnvidia-opencl" in found


@cases(
    {
        "Mali": (MALI, "/dev/mali0"),
        "Intel": (INTEL, "/dev/dri/renderD128"),
        "AMD": (AMD, "/dev/kfd"),
        "NVIDIA": (NVIDIA, "/dev/nvidia-uvm"),
        "an unknown make": (card("msm"), "/dev/dri/renderD128"),
    }
)
def test_a_device_file_that_is_closed_to_the_user_is_named(row, diagnose, monkeypatch):
    files, closed = row
    monkeypatch.setattr(os, "access", lambda path, mode: not str(path).endswith(closed))  # root may open any
    (found,) = diagnose(files)
    assert found.startswith(f"you may not read and write {closed} => ")


@pytest.mark.parametrize(("mode", "fix"), [(0o660, "usermod -aG"), (0o600, 'udev rule: KERNEL=="mali0"')])
def test_a_group_is_offered_only_if_joining_it_would_help(diagnose, tmp_path, monkeypatch, mode, fix):
    diagnose(MALI)
    (tmp_path / "dev/mali0").chmod(mode)
    os.chown(tmp_path / "dev/mali0", -1, os.getgid() or 54321)
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    (found,) = diagnose({})
    assert fix in found


@cases(
    {
        "a folder": ({"OCL_ICD_VENDORS": "/opt"}, ["libother.so"]),
        "a file": ({"OCL_ICD_VENDORS": "/opt/other.icd"}, ["libother.so"]),
        "a file's name": ({"OCL_ICD_VENDORS": "pocl.icd"}, ["libpocl.so.2"]),
        "a library": ({"OCL_ICD_VENDORS": "libdirect.so.1"}, ["libdirect.so.1"]),
        "another default": ({"OPENCL_VENDOR_PATH": "/opt"}, ["libother.so"]),
        "more": ({"OCL_ICD_FILENAMES": "a.so:b.so"}, ["libpocl.so.2", "libRusticlOpenCL.so.1", "a.so", "b.so"]),
    }
)
def test_the_loaders_variables_are_followed(row, diagnose, tmp_path):
    diagnose(POCL | MESA | {"/opt/other.icd": "libother.so"})
    assert list(icd_libraries(tmp_path, row[0]).values()) == row[1]
