"""What the operators say of subgraphs before any is lowered: which calls which, and which variables each changes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from ulna import limits
from ulna.errors import ModelError
from ulna.importers.flatbuffer import Integer, Numbers, String, item
from ulna.importers.tflite import schema
from ulna.importers.tflite.option_reading import options_of
from ulna.importers.tflite.options import Options
from ulna.importers.tflite.stablehlo_options import StablehloReduceWindowOptions, StablehloScatterOptions


class IfOptions(Options):
    TAG = 92
    then_subgraph_index = Integer(0)
    else_subgraph_index = Integer(1)


class WhileOptions(Options):
    TAG = 93
    cond_subgraph_index = Integer(0)
    body_subgraph_index = Integer(1)


class CallOnceOptions(Options):
    TAG = 103
    init_subgraph_index = Integer(0)


class VarHandleOptions(Options):
    TAG = 111
    container = String(0)
    shared_name = String(1)

    @property
    def resource(self) -> Resource:
        return Resource(self.container, self.shared_name)


class StableHLOCompositeOptions(Options):
    """A composite's options. The decomposition says all that the name and the attributes do."""

    TAG = schema.SECOND_UNION + 21
    name = String(0)
    decomposition_subgraph_index = Integer(1)
    composite_attributes = Numbers(2, "B")
    composite_attributes_format = Integer(3, "b")
    version = Integer(4)


@dataclass(frozen=True)
class Resource:
    """A variable that goes by a name. It is also the value of a tensor that holds the variable's handle."""

    container: str
    name: str

    def __str__(self) -> str:
        return f"variable {self.name!r}"


@dataclass(frozen=True)
class VariableTensor:
    """A tensor that a recurrent operator updates in place."""

    subgraph: int
    index: int

    def __str__(self) -> str:
        return f"variable tensor {self.index} of subgraph {self.subgraph}"


Variable: TypeAlias = Resource | VariableTensor


class Subgraphs:
    """The subgraphs that a run of subgraph `main` can reach."""

    def __init__(self, model: schema.Model, main: int) -> None:
        self.model = model
        self._reached: dict[int, frozenset[int]] = {}
        """For each subgraph, itself and all that it runs, less what they run only once."""
        self._heights: dict[int, int] = {}
        self._expanded_counts: dict[int, int] = {}
        self._assignments: dict[int, set[Resource | None]] = {}
        self._visit((main,))

    def __getitem__(self, number: int) -> schema.SubGraph:
        return item(self.model.subgraphs, number, "subgraph")

    @property
    def numbers(self) -> list[int]:
        return sorted(self._reached)

    def operators(self, number: int) -> Iterator[tuple[str, schema.Operator]]:
        for operator in self[number].operators:
            yield item(self.model.operator_codes, operator.opcode_index, "operator code").name, operator

    def state_tensors(self, number: int) -> frozenset[int]:
        """The variable tensors that outlive a run. One that is fed or computed starts afresh each time."""
        subgraph = self[number]
        return frozenset(
            index
            for index, tensor in enumerate(subgraph.tensors)
            if tensor.is_variable and index not in subgraph.computed and not self._has_data(tensor)
        )

    def _has_data(self, tensor: schema.Tensor) -> bool:
        buffer = item(self.model.buffers, tensor.buffer, "buffer")
        return bool(buffer.data.size or buffer.size)

    def variable_tensors(self, number: int) -> list[VariableTensor]:
        """The `state_tensors` of a subgraph and of all that it runs."""
        reached = sorted(self._reached[number])
        return [VariableTensor(each, index) for each in reached for index in sorted(self.state_tensors(each))]

    def may_change(self, number: int, variable: Variable) -> bool:
        """Whether running a subgraph may change a variable."""
        if isinstance(variable, VariableTensor):
            return variable.subgraph in self._reached[number]
        return any(not self._assigned(each).isdisjoint([variable, None]) for each in self._reached[number])

    def _assigned(self, number: int) -> set[Resource | None]:
        """Return the variables that a subgraph assigns.

        None stands for a handle that came from another subgraph, and so may be any variable's.
        """
        if number not in self._assignments:
            operators = list(self.operators(number))
            handles = {
                each.outputs: options_of(each, VarHandleOptions).resource
                for op, each in operators
                if op == "VAR_HANDLE"
            }
            self._assignments[number] = {
                handles.get(each.inputs[:1]) for op, each in operators if op == "ASSIGN_VARIABLE"
            }
        return self._assignments[number]

    def _visit(self, path: tuple[int, ...]) -> None:
        *callers, number = path
        if number in callers:
            raise ModelError(f"subgraph {number} calls itself: {' -> '.join(map(str, path))}")
        limits.require("nesting", len(callers) + self._heights.get(number, 0), "subgraphs are nested {} deep")
        if number in self._reached:
            return
        reached, height, count = {number}, 0, 0
        for op, operator in self.operators(number):
            for callee in _callees(op, operator):
                self._visit((*path, callee))
                height = max(height, 1 + self._heights[callee])
                if op != "CALL_ONCE":
                    reached |= self._reached[callee]
            counts = [self._expanded_counts[each] for each in _callees(op, operator) if op != "CALL_ONCE"]
            count += 1 + (min(counts) if op == "IF" else sum(counts))  # a constant condition lowers one branch
        limits.require("nodes", count, "a subgraph expands to {} layers")
        self._expanded_counts[number] = count
        self._reached[number], self._heights[number] = frozenset(reached), height


def _callees(op: str, operator: schema.Operator) -> tuple[int, ...]:
    match op:
        case "IF":
            branches = options_of(operator, IfOptions)
            return branches.then_subgraph_index, branches.else_subgraph_index
        case "WHILE":
            loop = options_of(operator, WhileOptions)
            return loop.cond_subgraph_index, loop.body_subgraph_index
        case "CALL_ONCE":
            return (options_of(operator, CallOnceOptions).init_subgraph_index,)
        case "STABLEHLO_COMPOSITE":
            return (options_of(operator, StableHLOCompositeOptions).decomposition_subgraph_index,)
        case "STABLEHLO_REDUCE_WINDOW":
            return (options_of(operator, StablehloReduceWindowOptions).body_subgraph_index,)
        case "STABLEHLO_SCATTER":
            return (options_of(operator, StablehloScatterOptions).update_computation_subgraph_index,)
    return ()
