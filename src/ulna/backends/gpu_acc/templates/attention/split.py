"""The template for attention with few queries, as in decoding. Its parallel work is in the keys.

A group takes one query, of one head or of several that share their keys. It is made of *teams*, the split-K lanes,
which take the keys in turn and each keep a softmax. A team's members each have a vector of the features, so rows are
read whole. Many keys are also cut into *parts*, each with a group of its own, and a second launch merges those.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from ulna.backend import Step
from ulna.backends.gpu_acc.codegen.dots import FLOATS, VECTOR
from ulna.backends.gpu_acc.codegen.elements import Lanes
from ulna.backends.gpu_acc.codegen.source import Index, KernelBuilder, Routine
from ulna.backends.gpu_acc.opencl.device import DeviceLimits
from ulna.backends.gpu_acc.opencl.launches import power_of_two
from ulna.backends.gpu_acc.templates.attention.heads import Head, Query, features_of
from ulna.backends.gpu_acc.templates.attention.softmax import Softmax, over_keys
from ulna.backends.gpu_acc.templates.schedules import BuildContext
from ulna.compiler.fusion.kernels import Buffer, Kernel
from ulna.compiler.fusion.online_attention import AttentionKernel
from ulna.ir import dims
from ulna.ir.dims import Dim
from ulna.ir.labels import label
from ulna.ir.scalar.dtypes import FLOAT32

_STATE = 2 + VECTOR
"""The floats of a member's softmax: its peak, its total and its sums."""

_STEPS_WORTH_A_LAUNCH = 4
"""Keys are cut into parts only if a group would otherwise take more steps than this, each a wait for memory."""


def members_of(kernel: AttentionKernel) -> int:
    """Count the work-items of a team."""
    return power_of_two(2 * -(-max(features_of(kernel)) // VECTOR) - 1)


@dataclass(frozen=True)
class Split:
    """The schedule in which a group has so many `teams` and `heads`, and a team takes so many `keys` in a step."""

    teams: int
    keys: int
    heads: int = 1
    parts: int = 1

    @property
    def step(self) -> int:
        return self.teams * self.keys

    def sections(self, kernel: AttentionKernel) -> list[int]:
        """List the vectors of local memory for the members' dot products and later their softmaxes, and for scores."""
        members = members_of(kernel)
        counts = max(self.step * (members + 1), _STATE * self.teams * members), self.step
        return [-(-self.heads * each // VECTOR) for each in counts]

    def routines(self, context: BuildContext, *kernels: Kernel) -> list[Routine]:
        (kernel,) = kernels
        assert isinstance(kernel, AttentionKernel)
        *front, count = kernel.space
        queries, limits = dims.product(front), context.limits
        has_idle_units = dims.clamp(limits.compute_units - queries // self.heads, 0, 1)
        is_cut: Dim = dims.clamp(count - _STEPS_WORTH_A_LAUNCH * self.step, 0, 1) * has_idle_units * (self.parts > 1)
        routines = []
        if is_cut != 1:
            routines.append(_Group(replace(self, parts=1), kernel, limits, kernel.target.buffer).write(1 - is_cut))
        if is_cut != 0:
            states = Buffer(FLOAT32, is_cut * queries * self.parts * _STATE * members_of(kernel))
            routines += (
                _Group(self, kernel, limits, states).write(is_cut),
                self._merging(kernel, limits, states, is_cut),
            )
        return routines

    def _merging(self, kernel: AttentionKernel, limits: DeviceLimits, states: Buffer, flag: Dim) -> Routine:
        """Write the launch that merges the `states`, which are `[queries][parts][state][members]`."""
        code, members = KernelBuilder(limits, kernel.target.buffer), members_of(kernel)
        space = [*kernel.space[:3], members]
        item, _ = code.begin(dims.product(space))
        batch, number, step, member = map(code.named, code.unravel(item, space))
        head, first = Head(code, kernel, batch, number), code.named(item // members * self.parts)
        softmax = Softmax(head, head.query(step, may_overhang=False), VECTOR)
        _merge(head, softmax, code.argument(states), first, self.parts, member)
        _store_results(head, softmax, member)
        name = label("merge of {} parts of attention {}", self.parts, kernel.shape)
        routine = replace(head.routine(self), step=Step(name, kernel.sources, 2 * states.size, states.bytes))
        return routine.only_if(flag)

    def __repr__(self) -> str:
        return f"split {self.teams} by {self.keys}, {self.heads} heads, {self.parts} parts"


class _Group:
    """Writes the kernel that goes through the keys. Its `target` takes the results, or each part's softmax."""

    def __init__(self, schedule: Split, kernel: AttentionKernel, limits: DeviceLimits, target: Buffer) -> None:
        code, members = KernelBuilder(limits, target), members_of(kernel)
        self._code, self._schedule, self._kernel, self._members = code, schedule, kernel, members
        batches, heads, steps, _ = kernel.space
        space = [batches, heads // schedule.heads, steps, schedule.parts]
        item, _ = code.begin(dims.product(space), schedule.teams * members, 1, is_exact=True)
        batch, family, step, self._part = map(code.named, code.unravel(item, space))
        self._team, self._member = code.named(code.split_lane // members), code.named(code.split_lane % members)
        numbers = [code.named(family * schedule.heads + each) for each in range(schedule.heads)]
        self._heads = [Head(code, kernel, batch, number) for number in numbers]
        self._places = [(batch * code.size(heads) + number) * code.size(steps) + step for number in numbers]
        self._query = self._heads[0].query(step, may_overhang=False)
        self._softmaxes = [Softmax(head, self._query, VECTOR) for head in self._heads]
        start, pointers = 0, []
        for vectors in schedule.sections(kernel):
            code.keep_in_pool(section := Buffer(FLOAT32, vectors * VECTOR), start, start := start + vectors)
            pointers.append(code.argument(section))
        self._dots, self._scores = pointers

    def write(self, flag: Dim) -> Routine:
        code, schedule, kernel, head, seen = self._code, self._schedule, self._kernel, self._heads[0], self._seen()
        at, features = self._member * VECTOR, self._members * VECTOR
        has_spare_keys, has_spare_values = head.depth < features, head.width < features
        queries = [
            each.floats(kernel.queries, each.row(kernel.queries, seen.number), at, VECTOR, may_overhang=has_spare_keys)
            for each in self._heads
        ]
        with over_keys(head, self._softmaxes, seen.first, seen.stop, schedule.step) as block:
            own = [self._team + each * schedule.teams for each in range(schedule.keys)]
            numbers = [head.within(block + each, 0, seen.stop) for each in own]
            keys, values = (
                [head.floats(view, head.row(view, each), at, VECTOR, may_overhang=has_spare) for each in numbers]
                for view, has_spare in ((kernel.keys, has_spare_keys), (kernel.values, has_spare_values))
            )
            for number, query in enumerate(queries):
                for place, key in zip(own, keys, strict=True):
                    dot = code.let("float", 0)
                    FLOATS.accumulate(code, [[dot]], [query], [[each] for each in key])
                    code.do(f"{self._dot(number, place, self._member)} = {dot};")
            code.barrier()
            self._score(seen, block)
            code.barrier()
            for number, softmax in enumerate(self._softmaxes):
                weights = [code.let("float", f"{self._scores}[{number * schedule.step + each}]") for each in own]
                softmax.weigh(weights, softmax.highest(weights))
                FLOATS.accumulate(code, [softmax.sums], [weights], values)
        self._merge_teams()
        return head.routine(schedule).only_if(flag)

    def _seen(self) -> Query:
        """Return the query, with only this part's share of its keys."""
        code, query, parts = self._code, self._query, self._schedule.parts
        if parts == 1:
            return query
        share = (code.named(f"GREATEST({query.stop - query.first}, 0)") + (parts - 1)) // parts
        first = code.named(query.first + self._part * share)
        return replace(query, first=first, stop=code.named(f"LEAST({first + share}, {query.stop})"))

    def _dot(self, head: int, key: Index, member: Index) -> str:
        return f"{self._dots}[{(head * self._schedule.step + key) * (self._members + 1) + member}]"

    def _score(self, seen: Query, block: Index) -> None:
        """Add up each key's dot product, and turn it into a score."""
        code, step = self._code, self._schedule.step
        with code.loop(code.split_lane, step, code.split_lanes) as key:
            for number, head in enumerate(self._heads):
                dot = code.let("float", " + ".join(self._dot(number, key, each) for each in range(self._members)))
                head.score([[dot]], [seen], block, step, [key])
                code.do(f"{self._scores}[{number * step + key}] = {dot};")

    def _merge_teams(self) -> None:
        """Merge the teams' softmaxes, and store what they come to. A team does that for each head."""
        code, schedule, members, member = self._code, self._schedule, self._members, self._member
        for number, softmax in enumerate(self._softmaxes):
            own = _state(self._dots, number * schedule.teams + self._team, members, member)
            code.assign(own, [softmax.peak, softmax.total, *softmax.sums])
        code.barrier()
        for number, (head, softmax) in enumerate(zip(self._heads, self._softmaxes, strict=True)):
            with code.when(f"{self._team} == {number % schedule.teams}"):
                _merge(head, softmax, self._dots, number * schedule.teams, schedule.teams, member)
                if schedule.parts == 1:
                    _store_results(head, softmax, member)
                else:
                    place = self._places[number] * schedule.parts + self._part
                    stored = _state(code.argument(code.target), place, members, member)
                    code.assign(stored, [softmax.peak, softmax.total, *softmax.sums])


def _state(pointer: str, number: Index, members: int, member: Index) -> Lanes:
    return [f"{pointer}[{(number * _STATE + each) * members + member}]" for each in range(_STATE)]


def _merge(head: Head, softmax: Softmax, pointer: str, first: Index, count: int, member: Index) -> None:
    """Make a softmax that of all the keys of `count` stored states."""
    code, members, sums = head.code, members_of(head.kernel), [softmax.total, *softmax.sums]
    with code.loop(0, count) as number:
        code.do(f"{softmax.peak} = {softmax.highest(_state(pointer, first + number, members, member)[:1])};")
    code.assign(sums, ["0"] * len(sums))
    with code.loop(0, count) as number:
        peak, *terms = _state(pointer, first + number, members, member)
        share = code.let("float", f"exp2(({peak} - {softmax.peak}) * M_LOG2E_F)")
        FLOATS.accumulate(code, [sums], [[share]], [terms])


def _store_results(head: Head, softmax: Softmax, member: Index) -> None:
    is_ragged = head.width < members_of(head.kernel) * VECTOR
    head.store(softmax.results(softmax.total), softmax.query, member * VECTOR, may_overhang=is_ragged)
