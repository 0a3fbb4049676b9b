"""The innermost step of a matrix product, for each kind of number and of hardware.

Operands are *words*: one number, or as many halves or bytes as fill 32 bits. The right operand is a matrix of words,
read four columns at a time. A *team* of work-items takes each step together; only tensor cores need more than one.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from ulna.backends.gpu_acc.codegen.elements import Lanes
from ulna.backends.gpu_acc.codegen.source import Index, KernelBuilder
from ulna.backends.gpu_acc.opencl import intrinsics, tensor_cores
from ulna.backends.gpu_acc.opencl.device import DeviceLimits
from ulna.compiler.fusion.kernels import Product, View
from ulna.ir.scalar.dtypes import BYTES, FLOAT16, Array

VECTOR = 4
"""Words in a 128-bit load."""


@dataclass(frozen=True, repr=False)
class Dot:
    """A way to multiply and add. `function` adds the product of two words to a total. `group` numbers make a word."""

    function: str
    word: str
    total: str
    group: int = 1
    name: str = ""
    """What profiles and the tuning database call it, if not its function."""

    team: ClassVar[tuple[int, int]] = (1, 1)
    """Work-items down the rows, and across the columns."""
    lanes: ClassVar[int] = VECTOR
    """The sums that a work-item holds for each row that it loads."""
    words: ClassVar[int] = VECTOR
    """The words of each row that a work-item loads for a step. The plain dots can take any other number too."""

    @property
    def is_shared(self) -> bool:
        return self.team != (1, 1)

    def right_places(self, words: int, member: Index) -> list[tuple[Index, Index]]:
        """List the vectors that a team member loads, by word from the step's first and column from the team's."""
        return [(word, 0) for word in range(words)]

    def sum_places(self, member: Index) -> list[tuple[Index, Index]]:
        """List the vectors of sums that a team member holds, by row and column from the team's first."""
        return [(0, 0)]

    def arranged(self, matrices: Array) -> Array:
        """Reorder words `[batch, depth, columns]`, in whole steps and whole teams, as `right_places` expects them."""
        return matrices

    def accumulate(
        self, code: KernelBuilder, sums: Sequence[Lanes], left: Sequence[Lanes], right: Sequence[Lanes]
    ) -> None:
        """Add one step's products to `sums`. They and `left` are by row."""
        for word, weights in enumerate(right):
            for line, values in zip(sums, left, strict=True):
                for total, weight in zip(line, weights, strict=False):
                    code.do(f"{total} = {self.function}({values[word]}, {weight}, {total});")

    def __repr__(self) -> str:
        return self.name or self.function.lower()


class _Halves(Dot):
    """A dot in half precision, at twice the rate of floats on Mali and Adreno.

    Only a step's eight products are added as halves.
    """

    words = 8

    def accumulate(
        self, code: KernelBuilder, sums: Sequence[Lanes], left: Sequence[Lanes], right: Sequence[Lanes]
    ) -> None:
        upper, lower = (", ".join(each for vector in half for each in vector) for half in (right[:4], right[4:]))
        for line, values in zip(sums, left, strict=True):
            operands = f"(ushort8)({', '.join(values)}), (ushort16)({upper}), (ushort16)({lower})"
            part = code.let("float4", f"{self.function}({operands})")
            for lane, total in enumerate(line):
                code.do(f"{total} += {part}.s{lane};")


class _TensorCores(Dot):
    """A dot on NVIDIA's tensor cores.

    A warp multiplies 8 rows by 32 columns, 16 words deep, in four instructions. The weights are the instruction's
    left operand, so that whatever one load fetches is already in the registers' order, and needs no moves.

    The hardware deals out a row's words, and the columns, a few at a time. Sums do not depend on their order, and
    weights can be stored in any, so both are renumbered for each work-item to load and store whole vectors.
    A work-item loads one row, but its sums are two rows by four columns.
    """

    team = (8, 4)
    lanes = 8

    def right_places(self, words: int, member: Index) -> list[tuple[Index, Index]]:
        return [(member // 8 + 4 * number, member % 8 * VECTOR) for number in range(4)]

    def sum_places(self, member: Index) -> list[tuple[Index, Index]]:
        return [(member % 4 * 2 + row, member // 4 * VECTOR) for row in range(2)]

    def arranged(self, matrices: Array) -> Array:
        batches, depth, columns = matrices.shape
        # For each turn and pair, member 4 * (2 * high + low) + across holds two words of two columns.
        split = matrices.reshape(batches, depth // 16, 4, 2, 2, columns // 32, 4, 2, 2, 2)
        across, turn, word, block, high, low, pair, odd = range(2, 10)
        return split.transpose(0, 1, turn, pair, high, block, low, across, word, odd).reshape(matrices.shape)

    def accumulate(
        self, code: KernelBuilder, sums: Sequence[Lanes], left: Sequence[Lanes], right: Sequence[Lanes]
    ) -> None:
        width = len(sums[0]) // 2
        for turn, column in itertools.product(range(2), range(0, width, 2)):
            for line, words in zip(sums, left, strict=True):
                totals = [line[row * width + column + odd] for odd in range(2) for row in range(2)]
                operands = [*right[2 * turn + column // 2], *words[2 * turn : 2 * turn + 2]]
                code.do(f"{self.function}({', '.join([*totals, *operands])});")


FLOATS = Dot("MAD", "float", "float", name="fma")
INTEGERS = Dot("mad24", "int", "int")
QUADS = Dot("DOT4", "int", "int", group=4)
HALVES = _Halves("DOT_HALVES", "ushort", "float")
TENSOR_HALVES = _TensorCores("MMA_HALVES", "int", "float", group=2)
TENSOR_BYTES = _TensorCores("MMA_BYTES", "int", "int", group=4)


def dots_for(product: Product, matrices: View, limits: DeviceLimits) -> list[Dot]:
    """List the dots that suit a product, fastest first.

    Words of several numbers need `matrices`, the right operand, to be packed beforehand.
    """
    left, right = product.left.buffer, product.right.buffer
    is_packed, has_tensor_cores = matrices.array is not None, tensor_cores.has_tensor_cores(limits)
    if left.dtype in BYTES:
        return [TENSOR_BYTES] * has_tensor_cores + [QUADS] if is_packed else [INTEGERS]
    if not (is_packed and left.dtype == right.dtype == FLOAT16):
        return [FLOATS]
    return [TENSOR_HALVES] * has_tensor_cores + [HALVES] * intrinsics.has_half_arithmetic(limits) + [FLOATS]
