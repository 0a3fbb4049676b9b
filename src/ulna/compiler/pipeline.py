"""From an imported graph to workloads. Here is the order of the passes; `assignment` then chooses the backends."""

from __future__ import annotations

from dataclasses import replace

from ulna.compiler.passes.broadcasts import hoist_broadcasts
from ulna.compiler.passes.duplicates import merge_duplicates
from ulna.compiler.passes.expansion import expand_composites
from ulna.compiler.passes.folding import absorb_pads, absorb_scales
from ulna.compiler.passes.quantization import sink_dequantizes
from ulna.compiler.passes.rewriting import IsShared, rewrite
from ulna.compiler.passes.sizes import unify_sizes
from ulna.compiler.passes.tables import tabulate
from ulna.compiler.passes.transposes import sink_transposes
from ulna.ir.control import Control
from ulna.ir.graph import Graph, Node
from ulna.ir.verifier import verify

PASSES = (
    unify_sizes,
    hoist_broadcasts,
    sink_transposes,
    sink_dequantizes,
    expand_composites,
    tabulate,
    absorb_pads,
    absorb_scales,
    merge_duplicates,
)


def optimize(graph: Graph) -> Graph:
    for each in PASSES:
        graph = each(graph)
    verify(graph)
    has_bodies = any(isinstance(node.op, Control) for node in graph.nodes)
    return rewrite(graph, _optimize_bodies) if has_bodies else graph


def _optimize_bodies(node: Node, _: IsShared) -> Node | None:
    if not isinstance(node.op, Control):
        return None
    return replace(node, op=replace(node.op, bodies=tuple(map(optimize, node.op.bodies))))
