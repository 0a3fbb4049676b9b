"""Schedules whose results and times a test decides, on a real device."""

import dataclasses
from dataclasses import dataclass, field

from tests.support.onnx import Net, floats
from ulna.backends.gpu_acc.codegen.source import KernelBuilder
from ulna.backends.gpu_acc.templates import choices
from ulna.backends.gpu_acc.templates.loops import Loops
from ulna.backends.gpu_acc.templates.schedules import Choice
from ulna.backends.gpu_acc.tuning import bench, search
from ulna.compiler.fusion.kernels import parts_of
from ulna.ir.labels import label
from ulna.ir.scalar import transform

X = floats(4, 8)


@dataclass(frozen=True)
class Fake:
    """Computes kernels without a product. A `flaw` spoils it."""

    microseconds: float
    flaw: str = ""

    def routines(self, context, *kernels):
        return [routine for kernel in kernels for routine in self._routines(context, kernel)]

    def _routines(self, context, kernel):
        if self.flaw == "wrong":
            kernel = dataclasses.replace(kernel, expr=kernel.expr + 1)
        elif self.flaw == "first element":
            origin = next(parts_of(kernel.expr, "index")) * 0
            expr = transform(kernel.expr, lambda part: origin if part.op == "index" else None)
            kernel = dataclasses.replace(kernel, expr=expr)
        if self.flaw in ("idle", "broken"):
            code = KernelBuilder(context.limits, kernel.target.buffer)
            code.begin(1)
            code.argument(kernel.target.buffer)
            code.do("not C;" if self.flaw == "broken" else ";")
            routine = code.routine(label(""), kernel)
        else:
            (routine,) = Loops().routines(context, kernel)
        grid = dataclasses.replace(routine.grid, width=2**20) if self.flaw == "unlaunchable" else routine.grid
        return [
            dataclasses.replace(routine, step=dataclasses.replace(routine.step, kernel=label("{}", self)), grid=grid)
        ]


@dataclass
class Stage:
    """What is on offer, and a clock on which each turn of a layer takes a second."""

    schedules: list = field(default_factory=lambda: [Fake(30), Fake(10), Fake(20)])
    fused: list = field(default_factory=list)
    """If there are any, a program's kernels are the parts of one choice."""
    now: float = 0
    timed: list = field(default_factory=list)
    interrupted_at: float | None = None

    def install(self, monkeypatch):
        monkeypatch.setattr(choices, "choices_for", self._choices)
        monkeypatch.setattr(search, "monotonic", lambda: self.now)
        monkeypatch.setattr(bench, "LAUNCH_SECONDS", 0)
        monkeypatch.setattr(bench.Bench, "_timed", self._timed)
        return self

    def _choices(self, program, limits):
        alone = [Choice((kernel,), self.schedules) for kernel in program.kernels]
        return [Choice(program.kernels, self.fused, alone)] if self.fused else alone

    def _timed(self, passed):
        if self.now == self.interrupted_at:
            raise KeyboardInterrupt
        self.now += 1
        self.timed.append([each.name for each in passed])
        times = {repr(each): each.microseconds * 1e-6 if each else 1 for each in (*self.schedules, *self.fused)}
        return [times[each.name] for each in passed]


def negations(*shapes, dtype="float32"):
    """A kernel for each shape."""
    net = Net()
    return net.build(**{f"y{i}": net.Neg(net.input(f"x{i}", shape, dtype)) for i, shape in enumerate(shapes)})
