"""Blocked, compensated summation, which keeps a long float sum's error from growing with its length.

A backend adds terms to a *part* in a register, as it does for a short sum. After each block of terms it carries the
part into a *total*, and what that addition rounded off starts the next part. The result is the total plus the part.
A total that is not finite leaves nothing over, so infinities and NaN behave as in a plain sum.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ulna.ir import dims
from ulna.ir.dims import Dim
from ulna.ir.reference.totals import PLAIN_PRODUCTS, PLAIN_TERMS, PRODUCT_BLOCK


@dataclass(frozen=True)
class Summation:
    """How a sum is cut into blocks.

    A sum of up to `plain` terms is taken in one part, and a longer one in blocks of about `block` terms.
    """

    plain: int
    block: int

    def cut(self, rounds: Sequence[Dim], terms: int = 1) -> tuple[int, int] | None:
        """Which of a nest of loops to cut into blocks, and a block's rounds; or None if the sum is always short.

        A round of the innermost loop adds `terms` to each part.
        """
        most = [dims.bounds(each)[1] for each in rounds]
        if math.prod(most) * terms <= self.plain:
            return None
        level = len(most) - 1
        while level and terms * most[level] <= 2 * self.block:
            level, terms = level - 1, terms * most[level]
        return level, max(self.block // terms, 1)

    def for_one_share(self) -> Summation:
        """Give the rule for each lane that shares a long sum: in blocks, as the lanes' errors need not cancel."""
        return Summation(max(self.block, PLAIN_TERMS), self.block)


FOLDS = Summation(plain=PLAIN_TERMS, block=32)
"""A block of equal terms, which is the worst case, is within about 5e-7."""

PRODUCTS = Summation(plain=PLAIN_PRODUCTS, block=PRODUCT_BLOCK)
