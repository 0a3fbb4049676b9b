"""The template for a large matrix product on NVIDIA's GPUs, whose copies to local memory run some stages ahead."""

from __future__ import annotations

from dataclasses import dataclass

from ulna.backends.gpu_acc.codegen.dots import VECTOR
from ulna.backends.gpu_acc.codegen.source import Index, KernelBuilder, Routine
from ulna.backends.gpu_acc.codegen.summation import Range
from ulna.backends.gpu_acc.templates.matmul.gemm import Staged, Stager
from ulna.backends.gpu_acc.templates.matmul.rows import unit_of
from ulna.backends.gpu_acc.templates.matmul.sums import Sums
from ulna.backends.gpu_acc.templates.schedules import BuildContext
from ulna.compiler.fusion.kernels import Kernel, Product, View
from ulna.ir.scalar.dtypes import FLOAT16, FLOAT32, INT8


def can_copy(product: Product, matrices: View) -> bool:
    """Say whether both operands lie in memory as aligned vectors of the words that the first dot takes."""
    left, right = product.left.buffer.dtype, product.right.buffer.dtype
    is_ready = left == INT8 or (left == right and left in (FLOAT16, FLOAT32))
    return is_ready and matrices.array is not None and unit_of(product) * left.itemsize == 16


@dataclass(frozen=True)
class Pipelined(Staged):
    """The schedule that has `buffers` stages in local memory, and multiplies one while the others arrive.

    If it `reads_ahead`, each step's operands reach the registers during the step before. That suits small tiles, which
    have the registers to spare.
    """

    buffers: int = 3
    reads_ahead: bool = False

    @property
    def local_bytes(self) -> int:
        return 16 * self.buffers * self.stage_vectors

    def routines(self, context: BuildContext, *kernels: Kernel) -> list[Routine]:
        sums = Sums(context, kernels, self.tile, self.depth)
        sums.begin(self.split_lanes)
        (self._reading_ahead if self.reads_ahead else self._plainly)(sums, Stager(self, sums, self.buffers))
        if self.split_lanes > 1:
            sums.code.barrier()
        return [sums.finish(repr(self))]

    def _plainly(self, sums: Sums, stager: Stager) -> None:
        for first in range(self.buffers - 1):
            self._start(sums, stager, first)
        with sums.loops(Range(sums.right.words // self.depth, unroll=1), words=self.steps * VECTOR) as (stage,):
            _await(sums.code, self.buffers - 2)
            self._start(sums, stager, stage + (self.buffers - 1))
            stager.multiply(stage)

    def _reading_ahead(self, sums: Sums, stager: Stager) -> None:
        """Write the loop. After the last stage it reads a buffer that nothing is writing, and does not use that."""
        for first in range(self.buffers):
            self._start(sums, stager, first)
        _await(sums.code, self.buffers - 1)
        held, stages = stager.operands(0, 0), Range(sums.right.words // self.depth, unroll=self.buffers)
        with sums.loops(stages, words=self.steps * VECTOR) as (stage,):
            for step in range(1, self.steps + 1):
                if is_last := step == self.steps:
                    _await(sums.code, self.buffers - 2)
                coming = stager.operands(stage + int(is_last), step % self.steps)
                stager.accumulate(held)
                sums.code.assign(held, coming)
            self._start(sums, stager, stage + self.buffers)

    def _start(self, sums: Sums, stager: Stager, stage: Index) -> None:
        """Start to copy a stage. One beyond the last is an empty batch, so that the count of batches holds."""
        with sums.code.when(f"{stage} < {sums.code.size(sums.right.words // self.depth)}"):
            for target, source in stager.transfers(stage):
                sums.code.do(f"COPY_ASYNC(&{target}, {source});")
        sums.code.do("COMMIT_COPIES();")

    def __repr__(self) -> str:
        name = f"pipelined {self.tile} /{self.split_lanes} by {self.steps} in {self.buffers}"
        return f"{name} ahead" if self.reads_ahead else name


def _await(code: KernelBuilder, unfinished: int) -> None:
    code.do(f"AWAIT_COPIES({unfinished});")
    code.barrier()
