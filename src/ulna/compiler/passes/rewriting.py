"""The walk that passes share, and the patterns that several of them look for."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from ulna.ir import ops, scalar
from ulna.ir.graph import Graph, Node
from ulna.layers.builder import Builder, constant, crediting, emit
from ulna.layers.tensor import elementwise, movement

IsShared: TypeAlias = Callable[[Node], bool]
"""Whether more than one node reads a tensor, so that rewriting it for one reader would compute it twice."""

Rule: TypeAlias = Callable[[Node, IsShared], Node | None]

VIEWS = ops.Reshape | ops.Transpose | ops.Broadcast
"""They show all of a tensor in another shape or order, so work on single elements may go before them or after."""


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Visits each node after its inputs. `rule` sees it on its rewritten inputs, and may give a replacement."""
    return rewrite_by_node(graph, lambda _: rule)


def rewrite_by_node(graph: Graph, rule_for: Callable[[Node], Rule | None]) -> Graph:
    """Rewrites each node by the rule, if any, that `rule_for` picks for it as it stands in `graph`.

    A rule assumes nothing new, so whatever checks the layer functions add on the way are dropped.
    """
    read = (node.inputs if len(node.inputs) < 2 else set(node.inputs) for node in graph.nodes)
    old_uses = Counter(itertools.chain(graph.roots, *read))
    uses: defaultdict[Node, int] = defaultdict(int)
    new: dict[Node, Node] = {}

    def is_shared(node: Node) -> bool:
        return uses[node] > 1

    with Builder() as builder:
        for old in graph.nodes:
            builder.sources = old.sources
            inputs = tuple(map(new.__getitem__, old.inputs))
            node = old if inputs == old.inputs else _on_inputs(old, inputs)
            rule = rule_for(old)
            new[old] = node = (rule(node, is_shared) if rule else None) or node
            uses[node] += old_uses[old]
    if all(node is old for old, node in new.items()):
        return graph
    return replace(
        graph,
        inputs=tuple(replace(port, node=new.get(port.node, port.node)) for port in graph.inputs),
        outputs=tuple(replace(port, node=new[port.node]) for port in graph.outputs),
        measures=tuple(replace(measure, node=new[measure.node]) for measure in graph.measures),
    )


def _on_inputs(node: Node, inputs: tuple[Node, ...]) -> Node:
    """Rebuild a node. Most only lie downstream of a change, and have inputs like their old ones: nothing new folds."""
    for old, new in zip(node.inputs, inputs, strict=True):
        if not (new is old or (new.inputs and (new.type is old.type or new.type == old.type))):
            return reapply(node, *inputs)
    if len(set(inputs)) == len(inputs) and not isinstance(node.op, (ops.Reshape, ops.Transpose)):
        return Node(node.op, inputs, node.type, node.sources)
    return reapply(node, *inputs)


def reapply(node: Node, *inputs: Node, op: ops.Op | None = None) -> Node:
    """What `node` does, or `op` in its place, on other inputs and still to the credit of its layers."""
    with crediting(node.sources):
        match op or node.op:
            case ops.Map(expr):
                return elementwise.apply(lambda *elements: scalar.substitute(expr, elements), *inputs)
            case ops.Reshape(shape):
                return movement.reshape(inputs[0], shape)
            case ops.Transpose(order):
                return movement.transpose(inputs[0], order)
            case other:
                return emit(other, *inputs)


def is_cast(node: Node) -> bool:
    return isinstance(node.op, ops.Map) and node.op.expr.op == "cast" and node.op.expr.args[0].op == "operand"


def is_weight(x: Node) -> bool:
    """Tell whether a tensor is a constant, or is only dequantized and rearranged from one."""
    while isinstance(x.op, VIEWS):
        x = x.inputs[0]
    return x.array is not None or (bool(x.inputs) and all(each.array is not None for each in x.inputs))


def as_binary(node: Node) -> tuple[str, Node, Node] | None:
    """The operation and operands of a Map that does just one thing. A literal comes back as a constant."""
    if not isinstance(node.op, ops.Map) or len(node.op.expr.args) != 2:
        return None
    expr = node.op.expr
    if any(arg.op not in ("operand", "literal") for arg in expr.args):
        return None
    left, right = (node.inputs[arg.data] if arg.op == "operand" else constant(arg.value) for arg in expr.args)
    if expr.op in ("add", "mul") and left.array is not None:
        left, right = right, left
    return expr.op, left, right
