"""All that it takes to compile a model, as its file declares it or as a variant."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeAlias, TypeVar

from ulna import limits
from ulna.backend import Backend, TunedLayer
from ulna.compiled import store
from ulna.compiled.model import Compiled, Variant
from ulna.compiler.tuning import Tuning
from ulna.errors import Error, InputError, ModelError
from ulna.importers.model_file import ModelFile
from ulna.importers.request import Shapes, nearest_names
from ulna.ir import ops
from ulna.ir.graph import Guesses, describe
from ulna.ir.scalar.dtypes import Array
from ulna.layers.ranks import UnknownRankError
from ulna.native import heap
from ulna.runtime.feeds import Inputs, TensorInfo, ranked_shapes
from ulna.runtime.guesses import read_guessing, with_right_guesses
from ulna.runtime.options import Options
from ulna.runtime.plan import Plan
from ulna.runtime.stages import StepTime

if TYPE_CHECKING:
    from ulna.compiler.assignment import Assignment
    from ulna.network.source import NetworkSource

FeedMaker: TypeAlias = Callable[[Sequence[TensorInfo]], Mapping[str, Array]]
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def source_of(model: object) -> ModelFile | NetworkSource:
    if "ulna.network" in sys.modules:  # otherwise there is no Network, and a warm start need not import the layers
        from ulna.network import Network
        from ulna.network.source import NetworkSource

        if isinstance(model, Network):
            return NetworkSource(model)
    return ModelFile(model)


def _limited(
    method: Callable[Concatenate[Recipe, _Arguments], _Result],
) -> Callable[Concatenate[Recipe, _Arguments], _Result]:
    @functools.wraps(method)
    def limited(recipe: Recipe, /, *arguments: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
        with limits.applied(recipe.limits):
            return method(recipe, *arguments, **named)

    return limited


class Recipe:
    def __init__(self, source: ModelFile | NetworkSource, options: Options, backends: Sequence[Backend]) -> None:
        self.source, self.options, self._backends = source, options, backends
        self.limits = options.limits_in_force
        self._tuning = Tuning() if options.tune else None

    @_limited
    def compiled(self, variant: Variant, feed_shapes: Shapes = ()) -> Compiled:
        """Compile by way of the disk cache. `feed_shapes` are those of a run, which may settle further guesses."""
        assignment, file, backends = None, self.source, self._backends
        if self._tuning:  # first, since the winners are part of the key
            assignment = self.assignment(variant, feed_shapes)
            self._tuning.run(assignment, {})
        options = self.options.request, variant, self.options.pin
        entry = store.entry_for(file, *options, backends) if isinstance(file, ModelFile) else None
        compiled = entry.recall() if entry else None
        if compiled is None:
            assignment = assignment or self.assignment(variant, feed_shapes)
            if self.options.has_default_backends and not self.options.pin:
                _warn_of_slow_products(assignment)
            compiled = Compiled(assignment)
            # A model that is kept has nothing on a later backend, so a warm start has nothing to warn of.
            if entry and all(backend is backends[0] for _, backend, _ in assignment.choices()):
                entry.keep(compiled)
            del assignment  # and with it the file's weights
            heap.trim()
        compiled.plan.require_room()
        return compiled

    @_limited
    def assignment(self, variant: Variant, feed_shapes: Shapes = ()) -> Assignment:
        # A warm start never comes here, and so does not pay for importing the passes.
        from ulna.compiler.assignment import Assignment
        from ulna.compiler.passes.trimming import without_later_measures
        from ulna.compiler.pipeline import optimize

        request = replace(self.options.request, shapes=variant.shapes, overridden=variant.overridden)
        graph = read_guessing(self.source, request, variant.guesses, feed_shapes)
        if self.options.outputs:
            graph = without_later_measures(graph)
        names = {layer.name for layer in graph.layers}
        for name in sorted((self.options.pin or {}).keys() - names):
            raise Error(f"the model has no layer {name!r} to pin; {nearest_names(name, names)}")
        has_variants = bool(graph.guesses) or any(None in shape for shape in variant.shapes or ())
        return Assignment(optimize(graph), self._backends, self.options.pin, has_variants=has_variants)

    def try_out(self, feeds_for: FeedMaker, use: Callable[[Assignment, list[Any]], _Result]) -> _Result:
        """Call `use` with the variant that suits the feeds, and all of its inputs. It may find a guess wrong."""
        try:
            first = self.assignment(Variant())
            declared, ports = {Variant(): first}, Inputs(first.graph.required_inputs, first.graph.optional)
        except UnknownRankError as error:
            declared, ports = {}, Inputs(error.inputs, error.optional)
        feeds = feeds_for(ports.infos)
        required, overrides = ports.arrays(feeds), ports.overrides(feeds)
        shapes = None if declared else ranked_shapes(ports.infos, required)

        def attempt(guesses: Guesses) -> _Result:
            variant = Variant(shapes, tuple(overrides), guesses)
            try:
                assignment = declared.get(variant) or self.assignment(variant, tuple(x.shape for x in required))
            except ModelError as error:
                raise InputError(f"the model cannot take inputs of these shapes: {error}") from None
            optional = [overrides.get(name, default) for name, default in assignment.graph.defaults.items()]
            return use(assignment, [*required, *optional, *assignment.graph.initial_state])

        return with_right_guesses(attempt)

    @_limited
    def tune(self, tuning: Tuning, feeds_for: FeedMaker | None) -> list[TunedLayer]:
        """For `ulna tune`. With feeds, one run finds every dynamic size, even those that depend on data."""

        def tuned(assignment: Assignment, inputs: list[Any]) -> list[TunedLayer]:
            times: list[StepTime] = []
            Plan(assignment).run(inputs, None, times)
            return tuning.run(assignment, {symbol: n for each in times for symbol, n in each.sizes.values.items()})

        try:
            return self.try_out(feeds_for, tuned) if feeds_for else tuning.run(self.assignment(Variant()), {})
        except UnknownRankError:
            raise InputError("the model does not give every input a shape; choose them with --shape") from None


def _warn_of_slow_products(assignment: Assignment) -> None:
    slow = [
        f"{describe(node.sources)} ({'; '.join(refusals)})"
        for node, backend, refusals in assignment.choices()
        if isinstance(node.op, ops.Conv | ops.MatMul) and backend.name == "CpuRef"
    ]
    if slow:
        more = f" and {len(slow) - 1} more" if len(slow) > 1 else ""
        warnings.warn(f"{slow[0]}{more} will run slowly, on CpuRef; see Model.placement", RuntimeWarning, stacklevel=6)
