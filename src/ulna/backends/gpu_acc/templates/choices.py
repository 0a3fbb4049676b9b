"""Which templates can compute each kernel of a program."""

from __future__ import annotations

import functools
from collections import Counter, deque
from collections.abc import Iterator

from ulna.backends.gpu_acc.opencl.device import DeviceLimits
from ulna.backends.gpu_acc.templates import attention_schedules, depthwise, loops, separable
from ulna.backends.gpu_acc.templates.matmul import schedules
from ulna.backends.gpu_acc.templates.schedules import Choice
from ulna.compiler.fusion.attention import FusedAttention, with_fused_attention
from ulna.compiler.fusion.kernels import Kernel, Program


def choices_for(program: Program, limits: DeviceLimits) -> Iterator[Choice]:
    """Yield the choice for each kernel, or few that may be fused.

    Each is worked out only when it is asked for, so that those before it can be built meanwhile.
    """
    fitting = functools.cache(lambda attention: attention_schedules.fitting(attention, limits))
    waiting = deque(with_fused_attention(program, lambda attention: bool(fitting(attention))).kernels)
    readers = Counter([*program.outputs, *(buffer for kernel in waiting for buffer in kernel.reads)])
    while waiting:
        kernel = waiting.popleft()
        if isinstance(kernel, FusedAttention):
            parts = [_alone(link, limits) for link in kernel.links]
            yield Choice(kernel.links, attention_schedules.schedules(kernel, fitting(kernel), parts, limits), parts)
        elif waiting and readers[kernel.target.buffer] == 1 and separable.can_fuse(kernel, waiting[0]):
            pair = kernel, waiting.popleft()
            yield Choice(pair, schedules.pair_schedules(*pair, limits), [_alone(each, limits) for each in pair])
        else:
            yield _alone(kernel, limits)


def _alone(kernel: Kernel, limits: DeviceLimits) -> Choice:
    template = loops if kernel.product is None else depthwise if depthwise.suits(kernel.product) else schedules
    return Choice((kernel,), template.schedules(kernel, limits))
