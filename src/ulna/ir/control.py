"""Branches and loops. The runtime runs them itself, with a plan for each body, so no backend meets one.

A body is a graph of its own. Whatever it uses from outside comes in through its last inputs.
"""

from __future__ import annotations

from dataclasses import dataclass

from ulna.ir.graph import Graph
from ulna.ir.ops import Op
from ulna.ir.scalar.dtypes import BOOL
from ulna.ir.types import TensorType


@dataclass(frozen=True, eq=False)
class Control(Op):
    """Gives several tensors, which `Result` nodes pick out. Its own type means nothing."""

    bodies: tuple[Graph, ...]

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(BOOL, ())


@dataclass(frozen=True, eq=False)
class If(Control):
    """Runs the first body if the first input is true, and else the second. Then come each body's inputs in turn."""


@dataclass(frozen=True, eq=False)
class While(Control):
    """A loop. The inputs are the most rounds, whether to start, and then the body's own, from its second on.

    The body takes the round's number, then `carried` tensors. It gives whether to go on, the tensors to carry to
    the next round, and then any that are to be stacked. The results are the carried tensors and the stacks.
    """

    carried: int


@dataclass(frozen=True)
class Result(Op):
    """One result of a Control node; or, for sizes that only a run can tell, its shape."""

    position: int
    type: TensorType
    is_shape: bool = False

    def infer(self, *inputs: TensorType) -> TensorType:
        return self.type
