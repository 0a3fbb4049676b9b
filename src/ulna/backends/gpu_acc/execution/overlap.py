"""Runs a large batch in sub-batches, each on a queue of its own, so that one is computed while the next is sent."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyopencl as cl

from ulna.backend import Span, Step
from ulna.backends.gpu_acc.execution.device_tensors import GpuSpace, GpuTensor
from ulna.backends.gpu_acc.execution.memory import GpuHandle
from ulna.backends.gpu_acc.execution.workload import GpuWorkload
from ulna.compiled.gpu_acc import BatchSplit
from ulna.ir import dims
from ulna.ir.dims import Sizes


class SplitWorkload:
    """Runs `part` on each sub-batch. `steps` are those of the whole batch."""

    def __init__(self, part: GpuWorkload, split: BatchSplit, steps: Sequence[Step]) -> None:
        self.part, self.split, self.steps = part, split, steps

    @property
    def space(self) -> GpuSpace:
        return self.part.space

    def weights(self) -> Mapping[Hashable, Any]:
        return self.part.weights()

    def share_weights(self, held: Mapping[Hashable, Any]) -> None:
        self.part.share_weights(held)

    def working_bytes(self, sizes: Sizes) -> int:
        return self.part.working_bytes(sizes) * self.split.repeats

    def new_memory(self) -> SplitMemory:
        return SplitMemory(self)


_Task: TypeAlias = tuple[Sizes, list[GpuHandle], list[GpuHandle]]


class SplitMemory:
    """A working memory for each sub-batch. A sub-batch of a device tensor is a copy on the device.

    A sub-buffer would have to be aligned, and OpenCL does not let two queues write to one buffer at once.
    """

    def __init__(self, workload: SplitWorkload) -> None:
        self._part, self._split, self._device = workload.part, workload.split, workload.part.device
        self._memories = [self._part.new_memory()]
        self._space = GpuSpace(self._device, self._part.plan.port_count)
        self._sizes: Sizes | None = None
        self._ranges: list[tuple[Sizes, int, int]] = []
        """Each sub-batch's sizes, and where its items start and stop."""

    def execute(self, sizes: Sizes, inputs: Sequence[GpuHandle], outputs: Sequence[GpuHandle]) -> None:
        tasks = self._tasks(sizes, inputs, outputs)
        self._execute_from(0, tasks)
        self._join(tasks, outputs)

    def _execute_from(self, number: int, tasks: Sequence[_Task]) -> None:
        rest = functools.partial(self._execute_from, number + 1, tasks) if number + 1 < len(tasks) else None
        self._memories[number].execute(*tasks[number], meanwhile=rest)

    def time_steps(self, sizes: Sizes, inputs: Sequence[GpuHandle], outputs: Sequence[GpuHandle]) -> list[Span]:
        """Time each step. The sub-batches take turns, since times that overlap would not add up.

        A step has one span for them all, which starts when it would have if each step before had done them all.
        """
        tasks = self._tasks(sizes, inputs, outputs)
        times = [memory.time_steps(*task) for memory, task in zip(self._memories, tasks, strict=False)]
        self._join(tasks, outputs)
        spans, delay, end = [], 0.0, 0.0
        for first, *others in zip(*times, strict=True):
            more = sum(span.seconds for span in others)
            spans.append(Span(max(first.start + delay, end), first.seconds + more))
            delay, end = delay + more, sum(spans[-1])
        return spans

    def _tasks(self, sizes: Sizes, inputs: Sequence[GpuHandle], outputs: Sequence[GpuHandle]) -> list[_Task]:
        if sizes is not self._sizes:
            self._bind(sizes)
        cut = [number for number, is_batched in enumerate(self._split.is_batched) if is_batched]
        must_split = isinstance(self._split.batch, int)  # any other is split only if there is something to send
        if not (self._ranges and (must_split or any(isinstance(inputs[number], np.ndarray) for number in cut))):
            return [(sizes, list(inputs), list(outputs))]
        batch, tasks = sizes(self._split.batch), list[_Task]()
        for part_sizes, start, stop in self._ranges:
            feeds = [self._items(x, batch, start, stop) if i in cut else x for i, x in enumerate(inputs)]
            tasks.append((part_sizes, feeds, [self._items(y, batch, start, stop) for y in outputs]))
        for number in cut:
            self._copy(inputs[number], [feeds[number] for _, feeds, _ in tasks], is_joining=False)
        return tasks

    def _items(self, whole: GpuHandle, batch: int, start: int, stop: int) -> GpuHandle:
        """Return some items of a batch: a view of an array, or a new device tensor for them."""
        rows = whole.shape[0] // batch
        if isinstance(whole, GpuTensor):
            return self._space.allocate((rows * (stop - start), *whole.shape[1:]), whole.dtype)
        return whole[rows * start : rows * stop]

    def _join(self, tasks: Sequence[_Task], outputs: Sequence[GpuHandle]) -> None:
        if len(tasks) > 1:
            for number, whole in enumerate(outputs):
                self._copy(whole, [results[number] for _, _, results in tasks], is_joining=True)

    def _copy(self, whole: GpuHandle, parts: Sequence[GpuHandle], *, is_joining: bool) -> None:
        if not isinstance(whole, GpuTensor) or not whole.nbytes:
            return
        queue, offset = self._device.queue, 0
        with self._device.in_use():
            try:
                for part in parts:
                    assert isinstance(part, GpuTensor)
                    large, small, size = whole.allocation.buffer, part.allocation.buffer, part.nbytes
                    if is_joining:
                        cl.enqueue_copy(queue, large, small, byte_count=size, dst_offset=offset)
                    else:
                        cl.enqueue_copy(queue, small, large, byte_count=size, src_offset=offset)
                    offset += size
            finally:
                queue.finish()

    def _bind(self, sizes: Sizes) -> None:
        self._sizes, self._ranges = None, []
        batch, parts, symbol = sizes(self._split.batch), self._split.parts, dims.as_symbol(self._split.batch)
        if symbol is None or (batch >= parts and sizes(self._split.bytes) >= self._split.least_bytes):
            for start, stop in itertools.pairwise(batch * i // parts for i in range(parts + 1)):
                self._ranges.append((Sizes({**sizes.values, symbol: stop - start}) if symbol else sizes, start, stop))
            self._memories += [self._part.new_memory() for _ in range(len(self._memories), parts)]
        self._sizes = sizes
