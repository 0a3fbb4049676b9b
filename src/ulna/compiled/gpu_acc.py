"""What GpuAcc compiles a partition to: OpenCL programs, the launches of their kernels, and packed weights."""

from __future__ import annotations

from dataclasses import dataclass

from ulna.backend import Step
from ulna.ir.checks import IndexCheck
from ulna.ir.dims import Dim, Formula
from ulna.ir.scalar.dtypes import Array


@dataclass(frozen=True)
class ProgramCode:
    """An OpenCL program's source, and the driver's binary of it if there is one. A driver may refuse the binary."""

    source: str
    binary: bytes | None


@dataclass(frozen=True)
class Grid:
    """The range of a launch: `items` of work along the first axis, by the `split_lanes` that share each item.

    These are split-K lanes: work-items that each take part of an item's sums, and combine them in local memory.

    A group is `width` items wide. If `split_lanes` is a formula it is the most that are of use, the group is chosen
    for each new shape, and `width` is the least that keeps neighbouring loads together.
    """

    items: Dim
    split_lanes: Dim
    width: int

    @property
    def group(self) -> tuple[int, int] | None:
        """The local size that the code is written for, unless it reads that at run time."""
        return (self.width, self.split_lanes) if isinstance(self.split_lanes, int) else None


@dataclass(frozen=True)
class Launch:
    """One launch of the kernel `name` of the program with this number."""

    step: Step
    program: int
    name: str
    arguments: tuple[int | IndexCheck | Formula, ...]
    """Each is the number of a tensor handle, a check, or a size."""
    grid: Grid


@dataclass(frozen=True)
class LaunchPlan:
    """The launches of a run, and the memory that they use.

    Tensor handles are numbered: the inputs, the outputs, the slots of the arena, then the weights. Each is an
    allocation of its own, so no argument needs an offset and the arena may exceed the largest buffer.
    """

    launches: tuple[Launch, ...]
    input_count: int
    port_count: int
    handle_bytes: tuple[Dim, ...]
    """The size of each handle but the weights."""
    element_counts: tuple[Dim, ...]
    spans: tuple[Dim, ...]
    """The lengths of sums and windows. These and the tensors' `element_counts` must fit 32-bit addresses."""
    checks: tuple[IndexCheck, ...]
    in_place: tuple[tuple[int, int], ...] = ()
    """The position of each output that is left in a donated input, and of that input. It has no handle of its own."""

    @property
    def steps(self) -> list[Step]:
        return [launch.step for launch in self.launches]


@dataclass(frozen=True)
class BatchSplit:
    """How a run divides its batch into `parts` sub-batches, so that one is computed while the next is sent.

    A fixed batch is compiled at a sub-batch's size. A dynamic one is split when its inputs reach `least_bytes`.
    """

    batch: Dim
    parts: int
    bytes: Dim
    least_bytes: int
    is_batched: tuple[bool, ...]
    """Which inputs are divided. Every sub-batch is given the whole of the others."""

    @property
    def repeats(self) -> int:
        """The work of the whole batch, as a multiple of the work that was compiled."""
        return self.parts if isinstance(self.batch, int) else 1


@dataclass(frozen=True, eq=False)
class GpuExecutable:
    """A partition compiled for one model of device and driver. A linked workload keeps only the `plan` and `split`."""

    programs: tuple[ProgramCode, ...]
    weights: tuple[Array, ...]
    plan: LaunchPlan
    group_size: int
    """The largest work-group that the kernels were written for, which the driver may hold below the device's."""
    split: BatchSplit | None

    @property
    def in_place(self) -> tuple[tuple[int, int], ...]:
        return self.plan.in_place

    @property
    def steps(self) -> list[Step]:
        return [step.times(self.split.repeats) for step in self.plan.steps] if self.split else self.plan.steps
