"""Gives sizes that must be equal one spelling, which removes the broadcasts that no valid run makes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ulna.compiler.passes.rewriting import IsShared, reapply, rewrite
from ulna.ir import dims, ops
from ulna.ir.dims import Atom, Dim
from ulna.ir.graph import Check, Graph, Node

_MOST_ROUNDS = 8
"""One layer's equality can be what resolves an earlier layer's, so the checks are read until they tell no more."""


def unify_sizes(graph: Graph) -> Graph:
    """Replace the sizes that must be equal by one of them.

    Each dynamic axis of each input starts as its own symbol. The checks show which are the same, or are fixed.

    The checks themselves stay as they were, and go on testing the feeds.
    """
    spellings, deduced = _Spellings(graph), list[Check]()
    equalities = [check for check in graph.checks if check.is_equality and not check.instead]
    for _ in range(_MOST_ROUNDS):
        known = len(spellings.replacements)
        for check in equalities:
            deduced += spellings.learn(check)
        if len(spellings.replacements) == known:
            break

    def respell(node: Node, _: IsShared) -> Node | None:
        op = ops.map_formulas(node.op, spellings.resolved)
        if isinstance(op, ops.Broadcast) and op.shape == node.inputs[0].shape:
            return node.inputs[0]
        return None if op is node.op else reapply(node, *node.inputs, op=op)

    return replace(rewrite(graph, respell), checks=(*graph.checks, *deduced)) if spellings.replacements else graph


class _Spellings:
    """What stands for an input's size, or for a size that comes of a broadcast."""

    def __init__(self, graph: Graph) -> None:
        self.replacements: dict[Atom, Dim] = {}
        self._of_inputs = {dims.as_symbol(dim) for port in graph.inputs for dim in port.type.shape}
        self._targets = {check.right: dims.symbols_of(check.right) for check in graph.checks if check.when != 1}
        """Among them is every size that something may be broadcast to, with its symbols."""
        self._resolved: dict[Dim, Dim] = {}

    def resolved(self, dim: Dim) -> Dim:
        """Apply the replacements to a size, and those that replaced them in turn."""
        passed: list[Dim] = []
        while dim not in self._resolved:
            self._resolved[dim] = dim
            passed.append(dim)
            dim = dims.substitute(dim, self.replacements)
        result = self._resolved[dim]
        self._resolved.update(dict.fromkeys(passed, result))
        self.replacements.update((atom, result) for atom in map(dims.as_atom, passed) if atom in self.replacements)
        return result

    def learn(self, check: Check) -> Iterator[Check]:
        """Take in an equality. Gives the further checks that this relies on."""
        when = self.resolved(check.when)
        if not isinstance(when, int) or when == 0:
            return
        left, right = self.resolved(check.left), self.resolved(check.right)
        if left == right:
            return
        for kept, dropped in ((left, right), (right, left)):
            if self._merge_inputs(kept, dropped, check) or self._resolve_broadcast(kept, dropped, check):
                return
            # A broadcast never shrinks a tensor, so if a reshape finds as many elements as before, it enlarged nothing.
            pairs = dims.unbroadcast(dropped, kept)
            if pairs and dims.substitute(dropped, pairs) == kept:
                for atom, size in pairs.items():
                    if self._resolve_broadcast(size, atom.dim, check):
                        # That follows unless another factor is 0, and kernels must be able to count on it even then.
                        yield replace(check, left=size, right=atom.dim, message="sizes {} and {} must be equal")
                return

    def _merge_inputs(self, kept: Dim, dropped: Dim, check: Check) -> bool:
        """Replace an input's size by a number, or by another input's. The two sides may share other terms."""
        if not check.symbols <= self._of_inputs:
            return False
        for symbol in sorted(dims.symbols_of(dropped)):
            other = kept - dropped + symbol.dim
            if other >= 0 if isinstance(other, int) else dims.as_symbol(other):
                self._replace([symbol], other)
                return True
        return False

    def _resolve_broadcast(self, kept: Dim, dropped: Dim, check: Check) -> bool:
        """Replace a size that comes of a broadcast by a number, or by one of the sizes that went into it."""
        atom = dims.as_atom(dropped)
        # A layer waits only for the symbols in its sizes, and it must not run before the check has been made.
        if atom is None or not check.symbols - dims.symbols_of(kept) <= self._of_inputs:
            return False
        if isinstance(kept, int) and dims.has_broadcast(dropped):
            self._replace([atom], kept)
        elif dropped != kept and dims.covers(dropped, kept):
            # So are the broadcasts on the way from the one to the other.
            near = check.symbols | atom.symbols  # resolving all the others each time would take quadratic time
            sizes = {dropped, *(self.resolved(each) for each, symbols in self._targets.items() if symbols <= near)}
            between = (dims.as_atom(each) for each in sizes if dims.covers(dropped, each) and dims.covers(each, kept))
            self._replace(list(filter(None, between)), kept)
        return atom in self.replacements

    def _replace(self, atoms: Iterable[Atom], size: Dim) -> None:
        self.replacements.update((atom, size) for atom in atoms if atom.dim != size)
        self._resolved.clear()
