"""CpuAcc: each fused kernel as generated vector code, and one native call for a whole partition."""

from __future__ import annotations

import os
import sys
from collections.abc import Hashable, Iterator

from ulna.backend import Partition
from ulna.backends.cpu_acc.codegen.frame import Frame, Routine
from ulna.backends.cpu_acc.execution.workload import CpuWorkload
from ulna.backends.cpu_acc.target.isa import Isa, chosen_isa
from ulna.backends.cpu_acc.templates.attention import attention_routine, suits_attention
from ulna.backends.cpu_acc.templates.depthwise import depthwise_routine, suits_depthwise
from ulna.backends.cpu_acc.templates.gemm import gemm_routine
from ulna.backends.cpu_acc.templates.loops import bundle_routine, loop_routine, may_bundle, ordered_routine
from ulna.backends.cpu_acc.templates.winograd import best_filter, winograd_routine
from ulna.compiler.fusion import fuse
from ulna.compiler.fusion.attention import Chain, with_chains
from ulna.compiler.fusion.concat import Bundle, with_bundles
from ulna.compiler.fusion.kernels import Buffer, Kernel, Program
from ulna.compiler.fusion.merging import absorb_copies
from ulna.ir import ops
from ulna.ir.graph import Node
from ulna.native.jit import compiler_fingerprint


class CpuAcc:
    name = "CpuAcc"

    def __init__(self, threads: int, isa: Isa | None = None) -> None:
        self._isa, self._threads = isa or chosen_isa(), threads

    @property
    def fingerprint(self) -> str:
        return f"{self._isa} {self._threads} {compiler_fingerprint()}"

    def validate(self, node: Node) -> str | None:
        if isinstance(node.op, ops.Host):
            return "it has no kernel for this"
        if os.name != "posix" or sys.maxsize < 2**32:
            return "it needs a 64-bit Linux or macOS"
        return None

    def validate_island(self, partition: Partition) -> str | None:
        return None

    def program(self, partition: Partition) -> Program:
        program = with_chains(fuse(partition.inputs, partition.nodes, partition.outputs), suits_attention)
        return with_bundles(absorb_copies(program), may_bundle)

    def link(self, executable: CpuWorkload) -> CpuWorkload:
        return executable

    def compile(self, partition: Partition) -> CpuWorkload:
        program = self.program(partition)
        return CpuWorkload(
            program, self.routines(program, has_variants=partition.has_variants), self._isa, self._threads
        )

    def routines(self, program: Program, *, has_variants: bool = False) -> Iterator[Routine]:
        """Each is written only when it is asked for, so that those before it can be compiled meanwhile."""
        packed: dict[Hashable, Buffer] = {}
        for kernel in program.kernels:
            yield self._routine(Frame(self._isa, self._threads, packed, has_variants=has_variants), kernel)

    def _routine(self, code: Frame, kernel: Kernel) -> Routine:
        product = kernel.product
        if isinstance(kernel, Chain):
            return attention_routine(code, kernel)
        if isinstance(kernel, Bundle):
            return bundle_routine(code, kernel)
        if kernel.order is not None:
            return ordered_routine(code, kernel, kernel.order)
        if product is None:
            return loop_routine(code, kernel)
        if filter_ := best_filter(self._isa, product):
            return winograd_routine(code, kernel, product, filter_)
        return (depthwise_routine if suits_depthwise(product) else gemm_routine)(code, kernel, product)
