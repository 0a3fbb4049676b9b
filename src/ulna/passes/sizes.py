"""Gives sizes that must be equal one spelling."""

from __future__ import annotations

from ulna import dims
from ulna.dims import Dim, Symbol
from ulna.ir.graph import Graph, Node
from ulna.ir.ops import map_formulas
from ulna.passes.rewriting import IsShared, reapply, rewrite


def unify_sizes(graph: Graph) -> Graph:
    """Each dynamic axis of each input starts as its own symbol. The checks show which are the same, or are fixed.

    The checks themselves stay as they were, and go on testing the feeds.
    """
    of_inputs = {dims.as_symbol(dim) for port in graph.inputs for dim in port.type.shape}
    replacements: dict[Symbol, Dim] = {}

    def resolved(dim: Dim) -> Dim:
        """A replacement may have been replaced in its turn. Each that is passed is pointed at the last."""
        for first in dims.symbols_of(dim):
            passed: list[Symbol] = []
            last: Dim = first.dim
            while (symbol := dims.as_symbol(last)) and symbol in replacements:
                passed.append(symbol)
                last = replacements[symbol]
            replacements.update(dict.fromkeys(passed, last))
        return dims.substitute(dim, replacements)

    for check in graph.checks:
        if not (check.is_equality and check.symbols <= of_inputs):
            continue
        sides = [resolved(check.left), resolved(check.right)]
        for kept, dropped in (sides, sides[::-1]):
            symbol = dims.as_symbol(dropped)
            if symbol and kept != dropped and (isinstance(kept, int) or dims.as_symbol(kept)):
                replacements[symbol] = kept
                break

    def respell(node: Node, _: IsShared) -> Node | None:
        op = map_formulas(node.op, resolved)
        return None if op is node.op else reapply(node, *node.inputs, op=op)

    return rewrite(graph, respell) if replacements else graph
