"""Runs a model that is not loaded, for the tools that need its graph too."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from ulna import limits
from ulna.backend import TunedLayer
from ulna.compiled.model import TensorInfo, Variant
from ulna.compiler.assignment import Assignment
from ulna.compiler.planning import plan_of
from ulna.compiler.tuning import Tuning
from ulna.errors import InputError, ModelError
from ulna.ir.graph import Guesses
from ulna.ir.scalar.dtypes import Array
from ulna.layers.ranks import UnknownRankError
from ulna.runtime.executor import Executor
from ulna.runtime.feeds import Inputs, ranked_shapes
from ulna.runtime.guesses import with_right_guesses
from ulna.runtime.linking import link
from ulna.runtime.loader import Loader
from ulna.runtime.stages import StepTime

FeedMaker: TypeAlias = Callable[[Sequence[TensorInfo]], Mapping[str, Array]]
_Result = TypeVar("_Result")


def executor_of(assignment: Assignment) -> Executor:
    """Compile and link an assigned graph, under the current limits."""
    return link(plan_of(assignment), assignment.backends, limits.current())


def with_feeds(loader: Loader, feeds_for: FeedMaker, use: Callable[[Assignment, list[Any]], _Result]) -> _Result:
    """Call `use` with the variant that suits the feeds, and all of its inputs. It may find a guess wrong."""
    try:
        first = loader.assign(Variant())
        declared, ports = {Variant(): first}, Inputs(first.graph.required_inputs, first.graph.optional)
    except UnknownRankError as error:
        declared, ports = {}, Inputs(error.inputs, error.optional)
    feeds = feeds_for(ports.infos)
    required, overrides = ports.arrays(feeds), ports.overrides(feeds)
    shapes = None if declared else ranked_shapes(ports.infos, required)

    def attempt(guesses: Guesses) -> _Result:
        variant = Variant(shapes, tuple(overrides), guesses)
        try:
            assignment = declared.get(variant) or loader.assign(variant, tuple(x.shape for x in required))
        except ModelError as error:
            raise InputError(f"the model cannot take inputs of these shapes: {error}") from None
        optional = [overrides.get(name, default) for name, default in assignment.graph.defaults.items()]
        return use(assignment, [*required, *optional, *assignment.graph.initial_state])

    return with_right_guesses(attempt)


def tune(loader: Loader, tuning: Tuning, feeds_for: FeedMaker | None) -> list[TunedLayer]:
    """Tune a model's layers. With feeds, one run finds every dynamic size, even those that depend on data."""

    def tuned(assignment: Assignment, inputs: list[Any]) -> list[TunedLayer]:
        times: list[StepTime] = []
        executor_of(assignment).run(inputs, None, times)
        return tuning.run(assignment, {symbol: n for each in times for symbol, n in each.sizes.values.items()})

    try:
        with limits.applied(loader.limits):
            return with_feeds(loader, feeds_for, tuned) if feeds_for else tuning.run(loader.assign(Variant()), {})
    except UnknownRankError:
        raise InputError("the model does not give every input a shape; choose them with --shape") from None
