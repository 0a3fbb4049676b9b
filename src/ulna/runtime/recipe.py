"""All that it takes to compile a model, for the shapes that it declares or for others."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeAlias, TypeVar

from ulna import limits
from ulna.backend import Backend, TunedLayer
from ulna.errors import Error, InputError
from ulna.importers import ModelFile
from ulna.importers.request import Shapes, nearest_names
from ulna.ir import ops
from ulna.ir.graph import describe
from ulna.layers.ranks import UnknownRankError
from ulna.runtime import store
from ulna.runtime.compiled import Compiled
from ulna.runtime.feeds import Inputs, TensorInfo, ranked_shapes
from ulna.runtime.options import Options
from ulna.runtime.plan import BroadcastError
from ulna.runtime.stages import StepTime
from ulna.runtime.tuning import Tuning
from ulna.scalar.dtypes import Array

if TYPE_CHECKING:
    from ulna.network.source import NetworkSource
    from ulna.optimizer.assignment import Assignment

_FeedMaker: TypeAlias = Callable[[Sequence[TensorInfo]], Mapping[str, Array]]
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
    def compiled(self, shapes: Shapes | None) -> Compiled:
        """By way of the disk cache."""
        assignment, file, backends = None, self.source, self._backends
        if self._tuning:  # first, since the winners are part of the key
            assignment = self.assignment(shapes)
            self._tuning.run(assignment, {})
        request = replace(self.options.request, shapes=shapes)
        entry = store.entry_for(file, request, backends, self.options.pin) if isinstance(file, ModelFile) else None
        compiled = entry.recall() if entry else None
        if compiled is None:
            assignment = assignment or self.assignment(shapes)
            if self.options.has_default_backends and not self.options.pin:
                _warn_of_slow_products(assignment)
            compiled = Compiled(assignment)
            # A model that is kept has nothing on a later backend, so a warm start has nothing to warn of.
            if entry and all(backend is backends[0] for _, backend, _ in assignment.choices()):
                entry.keep(compiled)
        compiled.plan.require_room()
        return compiled

    @_limited
    def exact(self, shapes: Shapes) -> Compiled:
        """For the shapes of one run, which are not worth the disk."""
        from ulna.layers.control import sound_branches

        with sound_branches():
            return Compiled(self.assignment(shapes))

    @_limited
    def assignment(self, shapes: Shapes | None) -> Assignment:
        # A warm start never comes here, and so does not pay for importing the passes.
        from ulna.optimizer import optimize
        from ulna.optimizer.assignment import Assignment
        from ulna.passes.trimming import without_later_measures

        graph = self.source.read(replace(self.options.request, shapes=shapes))
        if self.options.outputs:
            graph = without_later_measures(graph)
        names = {layer.name for layer in graph.layers}
        for name in sorted((self.options.pin or {}).keys() - names):
            raise Error(f"the model has no layer {name!r} to pin; {nearest_names(name, names)}")
        return Assignment(optimize(graph), self._backends, self.options.pin)

    @_limited
    def tune(self, tuning: Tuning, feeds_for: _FeedMaker | None) -> list[TunedLayer]:
        """For `ulna tune`. With feeds, one run finds every dynamic size, even those that depend on data."""
        try:
            assignment = self.assignment(None)
        except UnknownRankError as declared:
            if feeds_for is None:
                raise InputError("the model does not give every input a shape; choose them with --shape") from None
            ports = Inputs(declared.inputs)
            assignment = self.assignment(ranked_shapes(ports.infos, ports.arrays(feeds_for(ports.infos))))
        times: list[StepTime] = []
        if feeds_for:
            compiled = Compiled(assignment)
            inputs = [*compiled.inputs.arrays(feeds_for(compiled.inputs.infos)), *compiled.initial_state]
            try:
                compiled.plan.run(inputs, None, times)
            except BroadcastError:
                assignment = self.assignment(tuple(array.shape for array in inputs))
        return tuning.run(assignment, {symbol: size for each in times for symbol, size in each.sizes.values.items()})


def _warn_of_slow_products(assignment: Assignment) -> None:
    slow = [
        f"{describe(node.sources)} ({'; '.join(refusals)})"
        for node, backend, refusals in assignment.choices()
        if isinstance(node.op, ops.Conv | ops.MatMul) and backend.name == "CpuRef"
    ]
    if slow:
        more = f" and {len(slow) - 1} more" if len(slow) > 1 else ""
        warnings.warn(f"{slow[0]}{more} will run slowly, on CpuRef; see Model.placement", RuntimeWarning, stacklevel=6)
