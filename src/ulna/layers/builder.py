"""Makes nodes, and collects what they assume. Layer functions find the current `Builder` by themselves."""

from __future__ import annotations

import contextlib
import contextvars
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ulna.errors import ModelError, Refusal, UnsupportedError
from ulna.ir import ops
from ulna.ir.dims import Dim, Symbol, bounds, fits_int64, simplest
from ulna.ir.graph import Check, Graph, Measure, Node, Port, Source, ordered
from ulna.ir.scalar.dtypes import INT64, DType, integer_limits, is_integer
from ulna.ir.types import Quantization, TensorType
from ulna.layers import constant_folding
from ulna.layers.budget import Budget, require_possible

_current: contextvars.ContextVar[Builder] = contextvars.ContextVar("builder")


class MissingTensorError(ModelError):
    """A layer reads a tensor that nothing wrote. That is no fault of the file's if an earlier layer was refused."""


class Builder:
    """A graph under construction. Use it as a context manager."""

    def __init__(self) -> None:
        self.sources: frozenset[Source] = frozenset()
        self.checks: dict[tuple[Dim, Dim, bool, Dim], Check] = {}
        self.measures: dict[Node, Measure] = {}
        self.guesses: dict[Dim, bool] = {}
        """The outcome that `layers.guesses` has assumed for each condition, in order."""
        self.made: weakref.WeakSet[Node] = weakref.WeakSet()
        self.budget = Budget()
        self._layers: dict[Hashable, Source] = {}
        self._refusals: defaultdict[tuple[str, str], dict[Source, None]] = defaultdict(dict)
        """Each layer once, however often it is lowered."""

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._token)

    @contextlib.contextmanager
    def layer(self, name: str, op: str, identity: Hashable = None, outputs: Iterable[str] = ()) -> Iterator[None]:
        """Lower one layer of the file. Nodes and errors are credited to it, and a refusal is kept for later.

        A layer that may be lowered more than once, as in the body of a loop, has an `identity`.
        """
        self.budget.count_node()
        source = self._layers.setdefault(identity or object(), Source(len(self._layers), name, op, tuple(outputs)))
        try:
            with crediting([source]):
                yield
        except UnsupportedError as error:
            self._refusals[op, str(error)][source] = None
        except ModelError as error:
            if not (isinstance(error, MissingTensorError) and self._refusals):
                raise ModelError(f"{source}: {error}") from None

    @contextlib.contextmanager
    def port(self, name: str) -> Iterator[None]:
        """Declare an input of the model. A refusal is kept, to be listed with those of the layers."""
        try:
            yield
        except UnsupportedError as error:
            self._refusals["input", str(error)][Source(0, name, "input")] = None
        except ModelError as error:
            raise ModelError(f"input {name!r}: {error}") from None

    def raise_refusals(self) -> None:
        """Report every refused layer at once. Call it after the last layer, before looking for the outputs."""
        if self._refusals:
            names = {key: [each.name for each in layers] for key, layers in self._refusals.items()}
            raise refusing("the model has layers that Ulna cannot run", names, self._so_far)

    def _so_far(self) -> Graph:
        """Return the graph so far. Whatever nothing reads is an output."""
        read = {each for node in self.made for each in node.inputs}
        ends = [node for node in self.made if node not in read]
        inputs = [node for node in ordered(ends) if isinstance(node.op, ops.Input)]
        return self.finish(*([Port("", node, node.type) for node in nodes] for nodes in (inputs, ends)))

    def finish(self, inputs: Iterable[Port], outputs: Iterable[Port]) -> Graph:
        checks, measures = tuple(self.checks.values()), tuple(self.measures.values())
        guesses = tuple(self.guesses.values())
        return Graph(tuple(inputs), tuple(outputs), checks, measures, tuple(self._layers.values()), guesses=guesses)


def current_builder() -> Builder:
    return _current.get()


def nested_builder() -> Builder:
    """Make the builder for the body of a branch or a loop.

    Its checks and measures are its own, but its layers are the model's.
    """
    outer, inner = _current.get(), Builder()
    inner.sources, inner._layers, inner._refusals = outer.sources, outer._layers, outer._refusals
    inner.budget, inner.guesses = outer.budget, outer.guesses
    return inner


def refusing(
    summary: str, names: dict[tuple[str, str], list[str]], rest: Callable[[], Graph] | None = None
) -> UnsupportedError:
    """One error from the names of the layers that were refused, by their operator and the reason."""
    listed = "; ".join(f"{op} ({', '.join(map(repr, group))}): {reason}" for (op, reason), group in names.items())
    refusals = (Refusal(name, op, reason) for (op, reason), group in names.items() for name in group)
    return UnsupportedError(f"{summary}: {listed}", refusals=refusals, rest=rest)


@contextlib.contextmanager
def crediting(sources: Iterable[Source]) -> Iterator[None]:
    """Credit the nodes that are made inside to these layers of the file."""
    builder = _current.get()
    outer, builder.sources = builder.sources, frozenset(sources)
    try:
        yield
    finally:
        builder.sources = outer


# Nodes


def emit(op: ops.Op, *inputs: Node) -> Node:
    """Apply a primitive, or compute it now if it depends only on constants and sizes."""
    builder = _current.get()
    builder.budget.count_node()
    result = op.infer(*(each.type for each in inputs))
    require_possible(result)
    folded = constant_folding.fold(op, inputs, result, builder.budget)
    if folded is not None:
        op, inputs, result = folded, (), folded.infer()
    node = Node(op, inputs, result, builder.sources)
    builder.made.add(node)
    return node


def constant(value: Any, dtype: DType | None = None) -> Node:
    """Make a constant for one graph, whose compiler may empty it. To share the elements, keep the array instead."""
    op = ops.Const(np.asarray(value, dtype))
    return Node(op, (), op.infer())


def input_port(
    name: str,
    dtype: DType,
    shape: Sequence[int | str | None],
    quantization: Quantization | None = None,
    aliases: Sequence[str] = (),
) -> Port:
    """An input of the model. A dynamic size is given as its label or None, and becomes a symbol of its own."""
    labels = tuple(dim if isinstance(dim, str) else None for dim in shape)
    sizes = (dim if isinstance(dim, int) else Symbol(f"{name}[{axis}]").dim for axis, dim in enumerate(shape))
    declared = TensorType(dtype, tuple(sizes), quantization)
    require_possible(declared)
    return Port(name, Node(ops.Input(declared), (), declared), declared, labels, tuple(aliases))


def output_port(
    name: str,
    node: Node,
    quantization: Quantization | None = None,
    labels: Sequence[str | None] = (),
    aliases: Sequence[str] = (),
) -> Port:
    return Port(name, node, TensorType(node.dtype, node.shape, quantization), tuple(labels), tuple(aliases))


# Between sizes and tensors


def size_tensor(values: Sequence[Dim], dtype: DType = INT64) -> Node:
    """A vector that holds these sizes."""
    return emit(ops.DimValue(tuple(map(_storable, values)), (len(values),), dtype))


def size_scalar(value: Dim, dtype: DType = INT64) -> Node:
    return emit(ops.DimValue((_storable(value),), (), dtype))


def _storable(size: Dim) -> Dim:
    if isinstance(size, int) and not fits_int64(size):
        raise ModelError("a size does not fit in 64 bits")
    return size


def sizes_in(node: Node) -> tuple[Dim, ...]:
    """The elements of a short integer tensor, such as a shape or the bounds of a slice, flattened.

    If they depend on data they become new symbols, of either sign, which each run binds when it has the tensor.
    """
    if not is_integer(node.dtype):
        raise ModelError(f"sizes must be integers, not {node.dtype}")
    known = constant_folding.elements_of(node)
    if known is not None:
        return tuple(known.ravel())
    count = node.size
    if not isinstance(count, int):
        raise UnsupportedError("a list of sizes must have a constant length")
    if count > constant_folding.LONGEST_SIZE_LIST:
        raise UnsupportedError(
            f"a list of sizes that a run supplies may have {constant_folding.LONGEST_SIZE_LIST}, not {count}"
        )
    measures = _current.get().measures
    if node not in measures:
        symbols = (Symbol(f"value{len(measures)}[{i}]", *integer_limits(node.dtype)) for i in range(count))
        measures[node] = Measure(node, tuple(symbols))
    return tuple(symbol.dim for symbol in measures[node].symbols)


def integers_in(node: Node, what: str) -> tuple[int, ...]:
    """The elements of an integer tensor that must be constant, such as a list of axes."""
    if not is_integer(node.dtype):
        raise ModelError(f"{what} must be integers, not {node.dtype}")
    if node.array is None:
        raise UnsupportedError(f"{what} must be constant")
    return tuple(node.array.ravel().tolist())


# Assumptions. Each is settled now if it can be, and otherwise by every run. A message has a `{}` for each side.


def require_equal(left: Dim, right: Dim, message: str) -> Dim:
    """Assume that two sizes are equal, and return the simpler."""
    if left == right:
        return left
    require(Check(left, right, True, message))
    return simplest([left, right])


def require_at_most(left: Dim, right: Dim, message: str) -> None:
    if bounds(left)[1] > bounds(right)[0]:
        require(Check(left, right, False, message))


def require(check: Check) -> None:
    """Add a check to the graph, to the credit of the current layer."""
    excess, builder = check.left - check.right, _current.get()
    low, high = bounds(excess)
    if check.when == 0 or not (high > 0 or (check.is_equality and low < 0)):
        return
    if isinstance(excess, int) and isinstance(check.when, int):
        raise ModelError(check.message.format(check.left, check.right))
    key = check.left, check.right, check.is_equality, check.when
    builder.checks.setdefault(key, replace(check, sources=builder.sources))


def axis_of(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        raise ModelError(f"axis {axis} is out of range for a tensor of rank {rank}")
    return axis % rank


def axes_of(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """Distinct axes counted from the front, sorted."""
    return tuple(sorted({axis_of(axis, rank) for axis in axes}))
