"""The compilations of a model whose runs do not all have the same ranks, or the same constants."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from ulna import log
from ulna.backend import Handle, SharesWeights
from ulna.compiled.model import Variant
from ulna.errors import InputError, ModelError
from ulna.importers.model_file import ModelFile
from ulna.importers.request import Shapes
from ulna.ir.checks import WrongGuessError
from ulna.ir.graph import Guesses
from ulna.ir.scalar.dtypes import Array
from ulna.runtime.feeds import Inputs, ranked_shapes
from ulna.runtime.guesses import with_right_guesses
from ulna.runtime.linking import LinkedModel
from ulna.runtime.loader import Loader

_MOST_VARIANTS = 16
"""Beyond them the oldest is dropped, though never the first."""


class _Entry(NamedTuple):
    shapes: Shapes | None
    linked: LinkedModel


class Variants:
    """Chooses the compilation for each run, and makes it if there is none. They hold each weight once between them.

    It takes no lock, which a forked child could find held. So runs that need one new variant at once each compile it.
    """

    def __init__(self, loader: Loader | None, inputs: Inputs, first: LinkedModel | None, shapes: Shapes | None) -> None:
        """`first` is None if the model leaves the rank of an input open."""
        self._loader, self._inputs, self._shapes, self._has_ranks = loader, inputs, shapes, first is not None
        self._entries: list[_Entry] = []
        self._latest: _Entry | None = None
        self.usual: LinkedModel | None = None
        """The latest, if variants differ only in their guesses. A run may try it without looking at its feeds."""
        if first is not None:
            self._entries.append(_Entry(shapes, first))
            self._use(self._entries[0])
        may_compile = first is None or first.interface.guesses or len(first.interface.defaults) < len(inputs.optional)
        if may_compile and loader and isinstance(loader.source, ModelFile):
            loader.source.keep_copy()

    def run(
        self,
        feeds: Any,
        state: Sequence[Array],
        execute: Callable[[LinkedModel, list[Handle]], list[Any]],
        failure: WrongGuessError | None,
    ) -> tuple[LinkedModel, list[Any]]:
        """Execute the variant that suits the feeds. `failure` is what came of trying the `usual` one."""
        required, overrides = self._inputs.arrays(feeds), self._inputs.overrides(feeds)
        shapes = self._shapes if self._has_ranks else ranked_shapes(self._inputs.infos, required)
        variable = set(overrides)

        def attempt(guesses: Guesses) -> tuple[LinkedModel, list[Any]]:
            variant = Variant(shapes, tuple(sorted(variable)), guesses)
            linked = self._use(self._find(variant) or self._add(variant, required))
            variable.update(
                linked.interface.defaults
            )  # with other constants, the guesses would answer other conditions
            optional = [overrides.get(name, default) for name, default in linked.interface.defaults.items()]
            return linked, execute(linked, [*required, *optional, *state])

        return with_right_guesses(attempt, failure)

    def _use(self, entry: _Entry) -> LinkedModel:
        self._latest = entry
        if self._has_ranks and not self._inputs.optional:
            self.usual = entry.linked
        return entry.linked

    @property
    def latest(self) -> LinkedModel | None:
        """The one that the last run took."""
        return self._latest.linked if self._latest else None

    def _find(self, variant: Variant) -> _Entry | None:
        """Find a variant that would do: the one with the most constants, and then the latest."""
        has_inputs = operator.eq if variant.guesses else operator.ge
        suitable = (
            entry
            for entry in filter(None, (self._latest, *self._entries))
            if entry.shapes == variant.shapes
            and entry.linked.interface.guesses[: len(variant.guesses)] == variant.guesses
            and has_inputs(entry.linked.interface.defaults.keys(), {*variant.overridden})
        )
        return min(suitable, key=lambda entry: len(entry.linked.interface.defaults), default=None)

    def _add(self, variant: Variant, feeds: Sequence[Handle]) -> _Entry:
        shapes = tuple(x.shape for x in feeds)
        what = f"inputs of shapes {[list(shape) for shape in shapes]}"
        if variant.overridden:
            what += f", with {', '.join(map(repr, variant.overridden))} overridden"
        if self._loader is None:
            raise InputError(f"the model was not compiled for {what}")
        log.logger.info("loading a variant of the model for %s", what)
        try:
            entry = _Entry(variant.shapes, self._loader.load(variant, shapes))
        except ModelError as error:
            raise InputError(f"the model cannot take {what}: {error}") from None
        _share_weights(entry.linked, [each.linked for each in self._entries])
        self._entries.append(entry)
        del self._entries[1 : 1 - _MOST_VARIANTS]
        return entry


def _share_weights(new: LinkedModel, others: Collection[LinkedModel]) -> None:
    held = {
        digest: weight
        for other in others
        for workload in other.executor.workloads()
        if isinstance(workload, SharesWeights)
        for digest, weight in workload.weights().items()
    }
    for workload in new.executor.workloads() if held else ():
        if isinstance(workload, SharesWeights):
            workload.share_weights(held)
