"""Which templates can compute each kernel of a program."""

from __future__ import annotations

from collections import Counter

from ulna.backends.gpu_acc import depthwise, loops, separable, tiles
from ulna.backends.gpu_acc.device import Limits
from ulna.backends.gpu_acc.schedules import Choice
from ulna.fusion.kernels import Kernel, Program


def choices_for(program: Program, limits: Limits) -> list[Choice]:
    readers = Counter([*program.outputs, *(buffer for kernel in program.kernels for buffer in kernel.reads)])
    choices: list[Choice] = []
    for before, kernel in zip((None, *program.kernels), program.kernels, strict=False):
        choice = _alone(kernel, limits)
        if before and readers[before.target.buffer] == 1 and separable.can_fuse(before, kernel):
            choice = Choice((before, kernel), tiles.pair_schedules(before, kernel, limits), [choices.pop(), choice])
        choices.append(choice)
    return choices


def _alone(kernel: Kernel, limits: Limits) -> Choice:
    template = loops if kernel.product is None else depthwise if depthwise.suits(kernel.product) else tiles
    return Choice((kernel,), template.schedules(kernel, limits))
