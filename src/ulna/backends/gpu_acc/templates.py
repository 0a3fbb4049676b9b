"""Which templates can compute each kernel of a program."""

from __future__ import annotations

from collections import Counter

from ulna.backends.gpu_acc import chains, depthwise, loops, products, separable
from ulna.backends.gpu_acc.device import Limits
from ulna.backends.gpu_acc.schedules import Choice
from ulna.fusion.chains import Chain, with_chains
from ulna.fusion.kernels import Kernel, Program


def choices_for(program: Program, limits: Limits) -> list[Choice]:
    kernels = with_chains(program, lambda chain: bool(chains.fitting(chain, limits))).kernels
    readers = Counter([*program.outputs, *(buffer for kernel in kernels for buffer in kernel.reads)])
    choices: list[Choice] = []
    for before, kernel in zip((None, *kernels), kernels, strict=False):
        choice = _chained(kernel, limits) if isinstance(kernel, Chain) else _alone(kernel, limits)
        if before and readers[before.target.buffer] == 1 and separable.can_fuse(before, kernel):
            choice = Choice((before, kernel), products.pair_schedules(before, kernel, limits), [choices.pop(), choice])
        choices.append(choice)
    return choices


def _chained(chain: Chain, limits: Limits) -> Choice:
    parts = [_alone(link, limits) for link in chain.links]
    return Choice(chain.links, chains.schedules(chain, parts, limits), parts)


def _alone(kernel: Kernel, limits: Limits) -> Choice:
    template = loops if kernel.product is None else depthwise if depthwise.suits(kernel.product) else products
    return Choice((kernel,), template.schedules(kernel, limits))
