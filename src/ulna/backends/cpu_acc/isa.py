"""Instruction sets. Each is a small record that the templates read; none has a template of its own."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass, replace

import llvmlite.binding as llvm

from ulna import dims
from ulna.dims import Dim
from ulna.errors import DeviceError, Error
from ulna.scalar.dtypes import FLOAT32, INT8, INT16, INT32, UINT8, DType


@dataclass(frozen=True)
class Dot:
    """The inner step of a matrix product. Each 32-bit lane gains the sum of `group` products."""

    left: DType
    right: DType
    total: DType
    group: int
    intrinsic: str = ""
    """One that does the whole step."""
    instruction: str = ""
    """Or an x86 instruction that leaves out the addition. With neither, generic vector operations spell it out."""
    is_paired: bool = False
    """Whether two steps share one multiply, as `(a0 + b1) * (a1 + b0)`. That is too large by `a0 * a1`, which is the
    same for all of a row, and by `b0 * b1`, the same for all of a column, so the sums start that much lower."""

    def steps(self, depth: Dim) -> Dim:
        """How many words hold `depth` elements."""
        return dims.round_up(dims.ceil_div(depth, self.group), 1 + self.is_paired)


FLOAT_DOT = Dot(FLOAT32, FLOAT32, FLOAT32, 1)


@dataclass(frozen=True)
class Isa:
    name: str
    features: tuple[str, ...]
    lanes: int
    """Of 32 bits."""
    registers: int
    word_dot: Dot
    """For 8-bit values widened to 16 bits, with their zero points taken off."""
    byte_dot: Dot | None = None
    round_to_int: str = ""
    """An intrinsic that rounds a vector of floats to even, and gives the least int32 for NaN or an overflow."""
    paired_dot: Dot | None = None
    suits: tuple[str, ...] = ()
    """The only CPUs, by LLVM's names, for which it is the default. Empty for all that can run it."""

    @property
    def has_float16(self) -> bool:
        return "f16c" in self.features


_WORD_DOT = Dot(INT16, INT16, INT32, 2)
_X86_WORD_DOT = replace(_WORD_DOT, instruction="vpmaddwd")
_PAIRED_DOT = replace(_X86_WORD_DOT, is_paired=True)
_ONE_MULTIPLIER = ("znver1", "znver2")
"""These have three vector units that add integers, and only one that multiplies them."""


def _vnni(bits: int) -> tuple[Dot, Dot]:
    # vpmaddubsw would serve without VNNI, but it saturates.
    words = replace(_WORD_DOT, intrinsic=f"llvm.x86.avx512.vpdpwssd.{bits}")
    return words, Dot(UINT8, INT8, INT32, 4, f"llvm.x86.avx512.vpdpbusd.{bits}")


_AVX2 = ("avx", "avx2", "fma", "f16c", "bmi", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
_ROUND_256, _ROUND_512 = "llvm.x86.avx.cvt.ps2dq.256", "llvm.x86.avx512.mask.cvtps2dq.512"

ISAS = {
    isa.name: isa
    for isa in (
        Isa("avx512-vnni", (*_AVX512, "avx512vnni"), 16, 32, *_vnni(512), _ROUND_512),
        Isa("avx512", _AVX512, 16, 32, _X86_WORD_DOT, None, _ROUND_512),
        Isa("avx2-vnni", (*_AVX2, "avxvnni"), 8, 16, *_vnni(256), _ROUND_256),
        Isa("avx2-paired", _AVX2, 8, 16, _X86_WORD_DOT, None, _ROUND_256, _PAIRED_DOT, _ONE_MULTIPLIER),
        Isa("avx2", _AVX2, 8, 16, _X86_WORD_DOT, None, _ROUND_256),
        Isa("portable", (), 4, 16, _WORD_DOT),
    )
}
"""Best first. "portable" uses only what every CPU of the architecture has."""


@functools.cache
def runnable_isas() -> tuple[str, ...]:
    try:
        present = llvm.get_host_cpu_features()
    except RuntimeError:
        present = {}
    return tuple(name for name, isa in ISAS.items() if all(present.get(feature) for feature in isa.features))


def chosen_isa() -> Isa:
    """The best that this CPU has, unless `ULNA_CPU_ISA` names one."""
    suitable = (
        name for name in runnable_isas() if not ISAS[name].suits or llvm.get_host_cpu_name() in ISAS[name].suits
    )
    name = os.environ.get("ULNA_CPU_ISA") or next(suitable)
    if name not in ISAS:
        raise Error(f"ULNA_CPU_ISA is {name!r}; choose from {', '.join(ISAS)}")
    if name not in runnable_isas():
        raise DeviceError(f"ULNA_CPU_ISA is {name!r}, but this CPU can only run {', '.join(runnable_isas())}")
    return ISAS[name]
