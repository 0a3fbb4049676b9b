"""Where the schedules of one choice stand. Equal layers share one tuning task."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

from ulna.backend import Trial, TunedLayer, TuningSizes
from ulna.backends.gpu_acc.templates.schedules import Choice, Schedule, likeliest
from ulna.backends.gpu_acc.tuning.keys import Structure
from ulna.backends.gpu_acc.tuning.logs import TrialLog
from ulna.compiler.fusion.kernels import Kernel
from ulna.ir import dims, ops
from ulna.ir.dims import Sizes
from ulna.ir.graph import Source

_NOISE = 0.03
"""The share of its time by which the default must be beaten."""

_OPERATIONS_PER_BYTE = 10
"""Roughly what a GPU computes while it moves a byte. It only orders the layers that have not been timed yet."""

_APART = repr(None)


class TuningTask:
    def __init__(self, choice: Choice, structure: Structure, sizes: TuningSizes, owner: str) -> None:
        self.choice, self.key, self.default = choice, structure.key, repr(likeliest(choice))
        self.parts: list[TuningTask] = []
        self.sources: set[Source] = set()
        self.uses = self.uses_as_part = 0
        self._log = TrialLog(owner, self.key, self.default)
        # A guess does not undo the tuning for sizes that the user once gave.
        symbols = structure.symbols
        values = self._log.sizes if symbols and not symbols.keys() <= sizes.given else None
        if values is None and symbols.keys() <= sizes.values.keys():
            values = [sizes.values[symbol] for symbol in symbols]
        self._log.restart_unless_for(values or [])
        self.sizes = Sizes(dict(zip(symbols, values or [], strict=False)))
        self.obstacle = "its dynamic sizes cannot be guessed" if values is None else self._obstacle()
        """Why no more can be tried."""

    def _obstacle(self) -> str | None:
        if any(kernel.target.buffer in kernel.reads for kernel in self.choice.kernels):
            return "it reads its own result"
        if any(size <= 0 for kernel in self.choice.kernels for size in self.sizes.of(kernel.shape)):
            return "it has no elements at these sizes"
        return None

    @property
    def untried(self) -> list[Schedule | None]:
        return [each for each in self.choice.schedules if repr(each) not in self._log.trials]

    @property
    def is_open(self) -> bool:
        return self.obstacle is None and bool(self.untried)

    @property
    def is_timed(self) -> bool:
        return self.default in self._log.trials

    @property
    def urgency(self) -> tuple[bool, float]:
        """The rank of its next turn.

        Every layer has a first turn, the largest first. Each further try is less likely to gain than the last.
        """
        uses = self.uses + self.uses_as_part
        if self.is_timed:
            return False, uses * self._seconds()[self.best] / len(self._log.trials)
        work: dims.Dim = sum(each.operations + _OPERATIONS_PER_BYTE * each.bytes for each in self.choice.kernels)
        return True, uses * self.sizes(work)

    @property
    def best(self) -> str:
        seconds = self._seconds()
        fastest = min(seconds, key=seconds.__getitem__, default=self.default)
        return fastest if self.is_timed and seconds[fastest] < (1 - _NOISE) * seconds[self.default] else self.default

    def _seconds(self) -> dict[str, float]:
        return {each.schedule: each.seconds for each in self._trials() if each.seconds is not None}

    def _trials(self) -> list[Trial]:
        """List the trials of the schedules on offer. The parts apart take as long as their own best schedules do."""
        trials = dict(self._log.trials)
        if _APART in trials and trials[_APART].seconds is not None and all(part.is_timed for part in self.parts):
            trials[_APART] = replace(trials[_APART], seconds=math.fsum(p._seconds()[p.best] for p in self.parts))
        return [trials[name] for name in map(repr, self.choice.schedules) if name in trials]

    def record(self, trials: Iterable[Trial]) -> None:
        """Log a turn's trials.

        The default is timed in every turn, before the others. They are scaled to the speed of its first turn.
        """
        scale = 1.0
        try:
            for trial in trials:
                if trial.schedule == self.default:
                    first = self._log.trials.setdefault(self.default, trial)
                    scale = first.seconds / trial.seconds if first.seconds and trial.seconds else 1.0
                else:
                    self._log.trials[trial.schedule] = replace(trial, seconds=trial.seconds and trial.seconds * scale)
        finally:
            self._log.save()

    def report(self) -> TunedLayer:
        before = self._log.trials[self.default].seconds if self.is_timed else None
        if self.default == _APART and before is not None and all(part.is_timed for part in self.parts):
            before = math.fsum(part._seconds()[part.default] for part in self.parts)
        return TunedLayer(
            key=self.key,
            kernel=" + ".join(_label(kernel, self.sizes) for kernel in self.choice.kernels),
            sources=tuple(sorted(self.sources)),
            uses=self.uses,
            parts=tuple(part.key for part in self.parts),
            sizes=tuple((symbol.name, value) for symbol, value in self.sizes.values.items()),
            seconds_before=before,
            seconds_after=self._seconds().get(self.best),
            winner=self.best,
            trials=tuple(self._trials()),
            untried=tuple(map(repr, self.untried)),
            obstacle=self.obstacle,
        )


def _label(kernel: Kernel, sizes: Sizes) -> str:
    def shown(shape: dims.Shape) -> list[dims.Dim]:
        return [sizes(size) if dims.symbols_of(size) <= sizes.values.keys() else size for size in shape]

    if kernel.product is None:
        return str(kernel.label)
    op, left = kernel.product.op, kernel.product.left
    name = "matmul"
    if isinstance(op, ops.Conv):
        name = f"{'conv' if op.groups == 1 else 'grouped conv'} {'x'.join(map(str, op.window.size))}"
    return f"{name} {left.buffer.dtype}{shown(left.shape)} -> {shown(kernel.shape)}"
