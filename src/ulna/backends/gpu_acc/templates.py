"""Which templates can compute each kernel of a program."""

from __future__ import annotations

from ulna.backends.gpu_acc import chains, depthwise, loops, tiles
from ulna.backends.gpu_acc.device import Limits
from ulna.backends.gpu_acc.schedules import Choice
from ulna.fusion.chains import Chain, with_chains
from ulna.fusion.kernels import Kernel, Program


def choices_for(program: Program, limits: Limits) -> list[Choice]:
    kernels = with_chains(program, lambda chain: bool(chains.fitting(chain, limits))).kernels
    return [_chained(each, limits) if isinstance(each, Chain) else _alone(each, limits) for each in kernels]


def _chained(chain: Chain, limits: Limits) -> Choice:
    parts = [_alone(link, limits) for link in chain.links]
    return Choice(chain.links, chains.schedules(chain, parts, limits), parts)


def _alone(kernel: Kernel, limits: Limits) -> Choice:
    template = loops if kernel.product is None else depthwise if depthwise.suits(kernel.product) else tiles
    return Choice((kernel,), template.schedules(kernel, limits))
