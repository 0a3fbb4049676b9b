"""Groups the nodes of a partition into kernels, the same way for every backend that generates code.

A kernel stores one expression at each point of an index space. Movement becomes address arithmetic in that
expression, reductions and pools become loops inside it, and a convolution or matrix product is a leaf of it, which
the backend computes with a template.
"""

from __future__ import annotations

from collections.abc import Sequence

from ulna.compiler.fusion.grouping import group
from ulna.compiler.fusion.kernels import Program
from ulna.compiler.fusion.merging import merge_kernels
from ulna.compiler.fusion.wide_totals import with_wide_totals
from ulna.ir.graph import Node


def fuse(
    inputs: Sequence[Node], nodes: Sequence[Node], outputs: Sequence[Node], *, has_float64: bool = True
) -> Program:
    return with_wide_totals(merge_kernels(group(inputs, nodes, outputs)), has_float64=has_float64)
