"""Compiles GpuAcc's kernels with Intel's and AMD's GPU compilers, which need no GPU, and reads their reports."""

import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.vendors.folder import installed
from ulna.backends.gpu_acc.opencl import intrinsics

_LIBRARIES = "usr/lib/x86_64-linux-gnu"


class Usage(NamedTuple):
    """A kernel's registers, and how many more it spills to memory."""

    registers: int
    spilled: int


def program_of(kernels, limits):
    """Join kernels into a program, in which they are `k0`, `k1` and so on."""
    named = (text.replace("NAME", f"k{number}", 1) for number, text in enumerate(kernels))
    return "\n".join([intrinsics.preamble(limits), *named])


def _run(tool, source, *arguments):
    """Run a compiler on `program.cl`, and return all that it prints."""
    folder = installed("compilers")
    with tempfile.TemporaryDirectory() as work:
        Path(work, "program.cl").write_text(source)
        result = subprocess.run(
            [folder / "usr/bin" / tool, *arguments],
            cwd=work,
            env=os.environ | {"LD_LIBRARY_PATH": str(folder / _LIBRARIES)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    assert result.returncode == 0, result.stdout[-4000:]
    return result.stdout


def intel_spills(kernels, limits, chip):
    """Return the registers that each kernel spills. `ocloc` gives them as warnings, which `-w` would hide."""
    options = " ".join(each for each in intrinsics.build_options(limits).split() if each != "-w")
    report = _run("ocloc", program_of(kernels, limits), "-file", "program.cl", "-device", chip, "-options", options)
    found = dict(re.findall(r"kernel k(\d+) .* spilled around (\d+)", report))
    return [int(found.get(str(number), 0)) for number in range(len(kernels))]


def amd_assembly(kernels, limits, chip):
    target = "-target", "amdgcn-amd-amdhsa", f"-mcpu={chip}"
    library = f"--rocm-device-lib-path={installed('compilers') / _LIBRARIES}/amdgcn/bitcode"
    options = *target, library, *intrinsics.build_options(limits).split(), "-O3", "-S", "-o", "-"
    return _run("clang-15", program_of(kernels, limits), *options, "program.cl")


def amd_usage(kernels, limits, chip):
    """Return each kernel's use of vector registers. Scalar ones spill into those, and so are counted there."""
    record = r"\.name: +k(\d+)\n.*?\.vgpr_count: +(\d+)\s+\.vgpr_spill_count: +(\d+)"
    found = re.findall(record, amd_assembly(kernels, limits, chip), re.DOTALL)
    usage = {int(number): Usage(int(registers), int(spilled)) for number, registers, spilled in found}
    return [usage[number] for number in range(len(kernels))]
