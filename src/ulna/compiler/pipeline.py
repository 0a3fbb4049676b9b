"""The passes over an imported graph, in their order."""

from __future__ import annotations

import logging
from dataclasses import replace

from ulna import dump, log
from ulna.compiler.passes.broadcasts import hoist_broadcasts
from ulna.compiler.passes.duplicates import merge_duplicates
from ulna.compiler.passes.expansion import expand_composites
from ulna.compiler.passes.folding import fold_pads, fold_scales
from ulna.compiler.passes.quantization import sink_dequantizes
from ulna.compiler.passes.rewriting import IsShared, rewrite
from ulna.compiler.passes.sizes import unify_sizes
from ulna.compiler.passes.tables import tabulate
from ulna.compiler.passes.transposes import sink_transposes
from ulna.ir.control import Control
from ulna.ir.graph import Graph, Node, describe
from ulna.ir.printer import format_graph
from ulna.ir.verifier import verify

PASSES = (
    unify_sizes,
    hoist_broadcasts,
    sink_transposes,
    sink_dequantizes,
    expand_composites,
    tabulate,
    fold_pads,
    fold_scales,
    merge_duplicates,
)


def optimize(graph: Graph) -> Graph:
    """Run the passes on an imported graph, and then on the bodies of its branches and loops."""
    with log.phase("optimizing the graph"):
        return _optimize(graph)


def _optimize(graph: Graph, owner: Node | None = None) -> Graph:
    """Optimize the model's graph, or a body of `owner`."""
    is_expanded = False
    _dump(graph, owner, "import", is_expanded)
    for each in PASSES:
        with log.phase(f"running {each.__name__}", logging.DEBUG):
            graph = each(graph)
        is_expanded |= each is expand_composites
        _dump(graph, owner, each.__name__, is_expanded)
    verify(graph)
    has_bodies = any(isinstance(node.op, Control) for node in graph.nodes)
    return rewrite(graph, _optimize_bodies) if has_bodies else graph


def _optimize_bodies(node: Node, _: IsShared) -> Node | None:
    if not isinstance(node.op, Control):
        return None
    return replace(node, op=replace(node.op, bodies=tuple(_optimize(body, node) for body in node.op.bodies)))


def _dump(graph: Graph, owner: Node | None, stage: str, is_expanded: bool) -> None:
    """With `ULNA_DUMP`, write the graph and then verify it, so that the last file shows any fault."""
    if dump.is_on():
        title = f"a body of {describe(owner.sources)}" if owner else "the graph"
        dump.write(f"{'body' if owner else 'graph'}-{stage}.txt", f"{title}, after {stage}", format_graph(graph))
        verify(graph, allows_composites=not is_expanded)
