"""Nodes and graphs. Both are immutable: a pass builds a new graph that shares the nodes it did not change."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

from ulna.ir.dims import Dim, Formula, Shape, Sizes, Symbol, symbols_of
from ulna.ir.ops import Const, Map, Op, map_formulas
from ulna.ir.scalar.dtypes import Array, DType
from ulna.ir.types import TensorType

Guesses: TypeAlias = tuple[bool, ...]
"""The outcome that is assumed for each condition which decides a rank, in the order that the importer meets them."""


@dataclass(frozen=True, order=True)
class Source:
    """A layer of the model file."""

    position: int
    name: str
    op: str
    outputs: tuple[str, ...] = field(default=(), compare=False)
    """The names of the tensors that it writes."""

    def __str__(self) -> str:
        return f"{self.op} {self.name!r}"


def describe(sources: Iterable[Source]) -> str:
    return ", ".join(map(str, sorted(sources))) or "the model"


@dataclass(frozen=True, eq=False)
class Node:
    """One primitive applied to its inputs. A node is also the tensor that it computes."""

    op: Op
    inputs: tuple[Node, ...]
    type: TensorType
    sources: frozenset[Source] = frozenset()

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> Dim:
        return self.type.size

    @property
    def array(self) -> Array | None:
        """The elements, if they are constant."""
        return self.op.array if isinstance(self.op, Const) else None

    def __repr__(self) -> str:
        return f"<{type(self.op).__name__} {self.type}>"


@dataclass(frozen=True)
class Port:
    """An input or output as the user sees it. `type` is as declared, whatever passes learn about `node`.

    Each dynamic size of an input's `type` is a symbol of its own. `labels` has the file's name for each axis.
    """

    name: str
    node: Node
    type: TensorType
    labels: tuple[str | None, ...] = ()
    aliases: tuple[str, ...] = ()


class Declaration(NamedTuple):
    """What a file says of an input or an output. None stands for whatever it leaves out."""

    name: str
    shape: tuple[int | str | None, ...] | None
    dtype: DType | None


@dataclass(frozen=True)
class Check:
    """What the graph assumes of its symbols: `left == right`, or `left <= right`. A run tests it before it computes.

    `message` has a `{}` for each side.
    """

    left: Dim
    right: Dim
    is_equality: bool
    message: str
    sources: frozenset[Source] = frozenset()
    when: Dim = 1
    """The check applies only where this is not 0."""
    instead: Guesses = ()
    """For the check of a guess: the guesses to import the model with if it fails."""

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return symbols_of(self.left) | symbols_of(self.right) | symbols_of(self.when)

    def holds(self, sizes: Sizes) -> bool:
        left, right = sizes(self.left), sizes(self.right)
        return (left == right if self.is_equality else left <= right) or sizes(self.when) == 0


@dataclass(frozen=True)
class Measure:
    """Symbols that take the values of an integer tensor's elements, once a run has computed it."""

    node: Node
    symbols: tuple[Symbol, ...]


@dataclass(frozen=True, eq=False)
class Graph:
    """A model, or the body of a branch or a loop.

    A recurrent model's last inputs are its state, and as many of its last outputs are the state for the next run.

    Users see neither. `initial_state` has an array for each. The `watched` outputs before those go to a debug callback.
    """

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    checks: tuple[Check, ...] = ()
    measures: tuple[Measure, ...] = ()
    layers: tuple[Source, ...] = field(default=(), repr=False)
    initial_state: tuple[Array, ...] = field(default=(), repr=False)
    watched: int = 0
    guesses: Guesses = ()
    optional: tuple[Declaration, ...] = ()
    """The inputs that have a default, and so need not be fed."""
    defaults: Mapping[str, Array] = field(default_factory=dict, repr=False)
    """The values of those that are among `inputs`, where they come just before the state. The rest are constants."""

    @property
    def implicit_feeds(self) -> tuple[Array, ...]:
        """What a run gives to the inputs that follow the required ones."""
        return (*self.defaults.values(), *self.initial_state)

    @property
    def required_inputs(self) -> tuple[Port, ...]:
        return self.inputs[: len(self.inputs) - len(self.implicit_feeds)]

    @cached_property
    def roots(self) -> tuple[Node, ...]:
        """The nodes that the runtime reads."""
        return (*(measure.node for measure in self.measures), *(port.node for port in self.outputs))

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Every live node, after its inputs and after the tensors that its sizes are measured from.

        Measures are in the order they were made, so each is reached before any node that uses its symbols.
        """
        return ordered(self.roots)


def ordered(roots: Iterable[Node], within: Container[Node] | None = None) -> tuple[Node, ...]:
    """All that `roots` need, inputs first, depth first, which keeps a tensor's life short.

    The walk goes no further than a node that is not `within`.
    """
    seen: set[Node] = set()
    order = []
    path: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while path:
        for node in path[-1][1]:
            if node not in seen:
                seen.add(node)
                if node.inputs and (within is None or node in within):
                    path.append((node, iter(node.inputs)))
                    break
                order.append(node)
        else:
            finished, _ = path.pop()
            if finished is not None:
                order.append(finished)
    return tuple(order)


def readers_of(nodes: Iterable[Node]) -> Mapping[Node, list[Node]]:
    """Return, for each node, those among `nodes` that take it as an input, each once."""
    readers: defaultdict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        for each in dict.fromkeys(node.inputs):
            readers[each].append(node)
    return readers


def symbols_in(op: Op) -> set[Symbol]:
    found: set[Symbol] = set()
    if isinstance(op, Const | Map):  # most are, and neither holds a size
        return found

    def note(formula: Formula) -> Dim:
        found.update(symbols_of(formula))
        return formula

    map_formulas(op, note)
    return found
