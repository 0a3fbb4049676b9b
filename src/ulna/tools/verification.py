"""For `ulna verify`: checks a model on the first of its backends, against CpuRef."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ulna.backend import Backend
from ulna.backends import open_backends, precision_of
from ulna.compiler.assignment import Assignment
from ulna.compiler.passes.rewriting import IsShared, rewrite
from ulna.errors import Error, UnsupportedError
from ulna.importers.model_file import ModelFile
from ulna.ir import ops
from ulna.ir.control import Control, While
from ulna.ir.graph import Graph, Node, describe
from ulna.ir.reference import host
from ulna.ir.scalar.dtypes import Array
from ulna.runtime.loader import Loader
from ulna.runtime.options import Options
from ulna.runtime.stages import StepTime
from ulna.tools.divergence import Checker, Divergence
from ulna.tools.sample_runs import FeedMaker, with_feeds
from ulna.tools.tolerances import TOLERANCES, Difference


class Verification(NamedTuple):
    backend: str
    layers: Mapping[str, int]
    """How many each backend had a part in, for these inputs."""
    outputs: Sequence[tuple[str, Array, Difference]]
    """A recurrent model's next state is among them."""
    divergence: Divergence | None


def verify(
    model: object,
    options: Options,
    feeds_for: FeedMaker,
    tolerance: float | None,
    show_progress: Callable[[float], None],
) -> Verification:
    """Compare a model's results on its first backend with CpuRef's.

    It raises an error if that backend computes nothing, since there is then nothing to compare.
    """
    names = options.backend_names
    if names[0] == "CpuRef":
        raise Error("CpuRef is what the others are compared with; put the backend to verify first in the list")
    backends = open_backends(names, options.thread_count, options.opencl_device, precision=options.precision)
    tolerance = tolerance or max(TOLERANCES[precision_of(each)] for each in backends)
    loader, runs = Loader(ModelFile(model), options, backends), itertools.count(1)

    def advance() -> None:
        count = next(runs)
        show_progress(count / max(5, count + 1))  # a model that matches takes four

    def verified(assignment: Assignment, inputs: list[Any]) -> Verification:
        assignment = _with_fixed_draws(assignment, backends)
        checker = Checker(assignment, tolerance, advance)
        checked, times = checker.check(inputs), list[StepTime]()
        checker.plan().run(inputs, None, times)
        layers = Counter(name for name, _ in {(each.backend, one) for each in times for one in each.step.sources})
        if not any(each.backend == names[0] for each in times):
            raise Error(f"{names[0]} computed nothing, so nothing is verified: {_reason_for_idleness(assignment)}")
        outputs = zip(
            (port.name for port in assignment.graph.outputs), checked.outputs, checked.differences, strict=True
        )
        return Verification(names[0], {name: layers[name] for name in names}, list(outputs), checked.divergence)

    return with_feeds(loader, feeds_for, verified)


def _reason_for_idleness(assignment: Assignment) -> str:
    refusals = [refusals for _, _, refusals in assignment.choices()]
    if not refusals:
        return "the model has nothing to compute"
    if not all(refusals):
        return "these inputs reach none of its layers"
    return "; ".join(dict.fromkeys(each[0] for each in refusals))


def _with_fixed_draws(assignment: Assignment, backends: Sequence[Backend]) -> Assignment:
    """Return an assignment in which every run, on either side, gets the same random numbers."""
    if not any(host.is_random(node.op) for node, _, _ in assignment.choices()):
        return assignment
    return Assignment(_fixed(assignment.graph, is_in_loop=False), backends)


def _fixed(graph: Graph, *, is_in_loop: bool) -> Graph:
    def rule(node: Node, _: IsShared) -> Node | None:
        if isinstance(op := node.op, Control):
            fix = functools.partial(_fixed, is_in_loop=is_in_loop or isinstance(op, While))
            return replace(node, op=replace(op, bodies=tuple(map(fix, op.bodies))))
        if not (isinstance(op, ops.Host) and host.is_random(op)):
            return None
        if is_in_loop:
            raise UnsupportedError(f"{describe(node.sources)} draws random numbers in a loop, so no two runs are alike")
        return replace(node, op=host.with_fixed_draw(op))

    return rewrite(graph, rule)
