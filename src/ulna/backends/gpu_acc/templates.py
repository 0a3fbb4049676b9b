"""Which templates can compute each kernel of a program."""

from __future__ import annotations

from ulna.backends.gpu_acc import depthwise, loops, tiles
from ulna.backends.gpu_acc.device import Limits
from ulna.backends.gpu_acc.schedules import Choice
from ulna.fusion.kernels import Kernel, Program


def choices_for(program: Program, limits: Limits) -> list[Choice]:
    return [_alone(kernel, limits) for kernel in program.kernels]


def _alone(kernel: Kernel, limits: Limits) -> Choice:
    template = loops if kernel.product is None else depthwise if depthwise.suits(kernel.product) else tiles
    return Choice((kernel,), template.schedules(kernel, limits))
