"""`load`, and the `Model` that it gives."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ulna.backend import Backend, Placement, TunedLayer
from ulna.backends import open_backends
from ulna.backends.topology import MOST_THREADS
from ulna.errors import Error, InputError, ModelError
from ulna.importers import ModelFile, Shapes
from ulna.ir import ops
from ulna.ir.graph import describe
from ulna.layers.ranks import UnknownRankError
from ulna.runtime import store
from ulna.runtime.compiled import Compiled
from ulna.runtime.cores import default_threads
from ulna.runtime.feeds import Inputs, Ports, TensorInfo, output_arrays
from ulna.runtime.plan import BroadcastError, Plan
from ulna.runtime.stages import StepTime
from ulna.runtime.stream import Stream
from ulna.runtime.tuning import Tuning
from ulna.scalar.dtypes import Array

if TYPE_CHECKING:
    from ulna.optimizer.assignment import Assignment

_REMEMBERED_EXACT_PLANS = 4

_Replan: TypeAlias = Callable[[Shapes], Plan]
_FeedMaker: TypeAlias = Callable[[Sequence[TensorInfo]], Mapping[str, Array]]


def load(
    model: str | os.PathLike[str] | bytes | bytearray | memoryview,
    *,
    backends: Sequence[str] | None = None,
    threads: int | None = None,
    opencl_device: str | int | None = None,
    precision: str = "float32",
    tune: bool = False,
    signature: str | None = None,
) -> Model:
    """Read a TFLite or ONNX model, and compile it.

    Args:
        model: A path, or the bytes of a file. The format is found from the content.
        backends: Names in order of preference. Nothing outside the list computes. By default CpuAcc, then CpuRef.
        threads: How many threads compile, compute for CpuAcc, and copy for GpuAcc. By default, one for each fast
            physical core that the process may use.
        opencl_device: For GpuAcc: "gpu", "cpu", an index, or part of a name. By default `ULNA_OPENCL_DEVICE`, or "gpu".
        precision: "float16" lets GpuAcc store and multiply float32 tensors as halves. Sums stay in float32.
        tune: Whether to time GpuAcc's schedules on the device, for up to two minutes. Later loads use the winners.
        signature: Which signature to run, for a TFLite model that has several.
    """
    names, threads = _backend_names(backends), _thread_count(threads)
    opened = open_backends(names, threads, opencl_device, precision=precision, tune=tune)
    file, tuning = ModelFile(model, signature), Tuning() if tune else None
    compile_for = functools.partial(_compiled, file, opened, warns=backends is None, tuning=tuning)
    try:
        return compile_for(None)
    except UnknownRankError as declared:
        return _UnrankedModel(declared, compile_for)


def _compiled(
    file: ModelFile, backends: Sequence[Backend], shapes: Shapes | None, *, warns: bool, tuning: Tuning | None
) -> Model:
    assignment = None
    if tuning:  # first, since the winners are part of the key
        assignment = _assigned(file, backends, shapes)
        tuning.run(assignment, {})
    key = store.key_for(file, backends, shapes)
    compiled = store.recall(key, file) if key else None
    if compiled is None:
        assignment = assignment or _assigned(file, backends, shapes)
        if warns:
            _warn_of_slow_products(assignment)
        compiled = Compiled(assignment)
        # A model that is kept has nothing on a later backend, so a warm start has nothing to warn of.
        if key and all(backend is backends[0] for _, backend, _ in assignment.choices()):
            store.keep(key, file, compiled)
    return Model(compiled, functools.partial(_exact_plan, file, backends) if compiled.may_replan else None)


def _assigned(file: ModelFile, backends: Sequence[Backend], shapes: Shapes | None) -> Assignment:
    # A warm start never comes here, and so does not pay for importing the passes.
    from ulna.optimizer import optimize
    from ulna.optimizer.assignment import Assignment

    return Assignment(optimize(file.read(shapes)), backends)


def _backend_names(backends: Sequence[str] | None) -> list[str]:
    if backends is None:
        return ["CpuAcc", "CpuRef"]
    if not isinstance(backends, list | tuple) or not backends or not all(isinstance(name, str) for name in backends):
        raise Error(f"backends must be a list of names, such as ['CpuAcc', 'CpuRef'], not {backends!r}")
    return list(dict.fromkeys(backends))


def _thread_count(threads: Any) -> int:
    if threads is None:
        return min(default_threads(), MOST_THREADS)
    if isinstance(threads, bool) or not hasattr(threads, "__index__") or not 1 <= threads <= MOST_THREADS:
        raise Error(f"threads must be a whole number from 1 to {MOST_THREADS}, not {threads!r}")
    return int(threads)


def _warn_of_slow_products(assignment: Assignment) -> None:
    slow = [
        f"{describe(node.sources)} ({'; '.join(refusals)})"
        for node, backend, refusals in assignment.choices()
        if isinstance(node.op, ops.Conv | ops.MatMul) and backend.name == "CpuRef"
    ]
    if slow:
        more = f" and {len(slow) - 1} more" if len(slow) > 1 else ""
        warnings.warn(f"{slow[0]}{more} will run slowly, on CpuRef; see Model.placement", RuntimeWarning, stacklevel=4)


def _exact_plan(file: ModelFile, backends: Sequence[Backend], shapes: Shapes) -> Plan:
    return Plan(_assigned(file, backends, shapes))


class Model:
    """A compiled model. Make one with `ulna.load`. Any number of threads may run it at once."""

    def __init__(self, compiled: Compiled, replan: _Replan | None) -> None:
        self._inputs, self._outputs, self._initial_state = compiled.inputs, compiled.outputs, compiled.initial_state
        self._output_names = [info.name for info in compiled.outputs.infos]
        self._plan, self._placement = compiled.plan, compiled.placement
        self._replan = replan and functools.lru_cache(_REMEMBERED_EXACT_PLANS)(replan)

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self._inputs.infos

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self._outputs.infos

    @property
    def placement(self) -> tuple[Placement, ...]:
        """Where each layer of the file runs, and why."""
        return self._placement

    def run(self, feeds: Any, *, out: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """Compute the outputs, in their order, as new arrays. A recurrent model starts from its initial state.

        Args:
            feeds: Array-likes by input name, or just one if the model has one input. They are never changed.
            out: Arrays to write some of the outputs into, by name. Each must have its output's shape and type.
        """
        return self._advance(feeds, out, self._initial_state)[0]

    def stream(self) -> Stream:
        """A new series of runs, each of which starts from the state that the one before left."""
        return Stream(self._advance, self._initial_state)

    def _advance(
        self, feeds: Any, out: Mapping[str, Array] | None, state: Sequence[Array]
    ) -> tuple[dict[str, Array], list[Array]]:
        """The outputs, and the next state."""
        inputs, names = self._inputs.arrays(feeds), self._output_names
        inputs += state
        results = self._run(inputs, None if out is None else output_arrays(self._outputs, out))
        return dict(zip(names, results, strict=False)), results[len(names) :]

    def _run(
        self, inputs: list[Array], out: Mapping[int, Array] | None, times: list[StepTime] | None = None
    ) -> list[Array]:
        try:
            return self._plan.run(inputs, out, times)
        except BroadcastError as error:
            if self._replan is None:
                raise
            try:
                plan = self._replan(tuple(array.shape for array in inputs))
            except ModelError as cause:
                raise BroadcastError(f"{error}; for these exact shapes, {cause}") from None
        return plan.run(inputs, out, times)

    def __repr__(self) -> str:
        return f"<ulna.Model {[info.name for info in self.inputs]} -> {self._output_names}>"


class _UnrankedModel(Model):
    """Compiled by the first run with each choice of ranks, for all sizes. Its placement is the latest run's."""

    def __init__(self, declared: UnknownRankError, compile_for: Callable[[Shapes], Model]) -> None:
        self._inputs, self._outputs = Inputs(declared.inputs), Ports("output", declared.outputs)
        self._output_names = [each.name for each in declared.outputs]
        self._initial_state, self._placement = (), ()
        self._compile_for = functools.lru_cache(_REMEMBERED_EXACT_PLANS)(compile_for)

    def _advance(
        self, feeds: Any, out: Mapping[str, Array] | None, state: Sequence[Array]
    ) -> tuple[dict[str, Array], list[Array]]:
        inputs = self._inputs.arrays(feeds)
        named = {info.name: array for info, array in zip(self.inputs, inputs, strict=True)}
        return self._model_for(inputs)._advance(named, out, state)

    def _run(
        self, inputs: list[Array], out: Mapping[int, Array] | None, times: list[StepTime] | None = None
    ) -> list[Array]:
        return self._model_for(inputs)._run(inputs, out, times)

    def _model_for(self, inputs: Sequence[Array]) -> Model:
        try:
            model = self._compile_for(_ranked_shapes(self.inputs, inputs))
        except ModelError as error:
            raise InputError(f"the model cannot take inputs of ranks {[x.ndim for x in inputs]}: {error}") from None
        self._placement = model.placement
        return model


def _ranked_shapes(infos: Sequence[TensorInfo], inputs: Sequence[Array]) -> Shapes:
    return tuple(
        tuple(dim if isinstance(dim, int) else None for dim in info.shape) if info.has_rank else (None,) * x.ndim
        for info, x in zip(infos, inputs, strict=True)
    )


def time_steps(model: Model, feeds: Any) -> list[StepTime]:
    """Run once, timing each kernel. This is for tuning Ulna, and is not public."""
    times: list[StepTime] = []
    model._run([*model._inputs.arrays(feeds), *model._initial_state], None, times)
    return times


def tune_file(
    file: ModelFile, backends: Sequence[Backend], tuning: Tuning, feeds_for: _FeedMaker | None
) -> list[TunedLayer]:
    """For `ulna tune`. With feeds, one run finds every dynamic size, even those that depend on data."""
    try:
        assignment = _assigned(file, backends, None)
    except UnknownRankError as declared:
        if feeds_for is None:
            raise InputError("the model does not give every input a shape; choose them with --shape") from None
        ports = Inputs(declared.inputs)
        assignment = _assigned(file, backends, _ranked_shapes(ports.infos, ports.arrays(feeds_for(ports.infos))))
    times: list[StepTime] = []
    if feeds_for:
        compiled = Compiled(assignment)
        inputs = [*compiled.inputs.arrays(feeds_for(compiled.inputs.infos)), *compiled.initial_state]
        try:
            compiled.plan.run(inputs, None, times)
        except BroadcastError:
            assignment = _assigned(file, backends, tuple(array.shape for array in inputs))
    return tuning.run(assignment, {symbol: size for each in times for symbol, size in each.sizes.values.items()})
