"""Groups the nodes of a partition into kernels, the same way for every backend that generates code.

A kernel stores one expression at each point of an index space. Movement becomes address arithmetic in that
expression, reductions and pools become loops inside it, and a convolution or matrix product is a leaf of it, which
the backend computes with a template.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ulna.compiler.fusion.boundaries import has_template
from ulna.compiler.fusion.grouping import group
from ulna.compiler.fusion.kernels import Program
from ulna.compiler.fusion.merging import merge_kernels
from ulna.compiler.fusion.wide_totals import with_wide_totals
from ulna.ir.graph import Node


def fuse(
    inputs: Sequence[Node],
    nodes: Sequence[Node],
    outputs: Sequence[Node],
    *,
    is_thin: Callable[[Node], bool] = lambda _: False,
    has_float64: bool = True,
    carries_totals: bool = False,
) -> Program:
    """Fuse a partition.

    A product that `is_thin` becomes a fold. A backend that `carries_totals` keeps running totals in registers, and
    widens them itself.
    """
    templated = {node for node in nodes if has_template(node) and not is_thin(node)}
    program = merge_kernels(group(inputs, nodes, outputs, templated))
    return with_wide_totals(program, has_float64=has_float64, carries_totals=carries_totals)
