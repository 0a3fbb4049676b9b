"""The primitives. Each says what type its result has; `ulna.ir.reference` says what its elements are.

`infer` trusts its operands. The functions of `ulna.layers` check what a model supplies before they emit a primitive.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeAlias, TypeVar

from ulna.ir.dims import Dim, Formula, Shape, bounds, simplest
from ulna.ir.packing import Layout
from ulna.ir.scalar import Expr
from ulna.ir.scalar.dtypes import BYTES, FLOAT32, INT16, INT32, INT64, Array, DType
from ulna.ir.types import Quantization, TensorType

Reduction: TypeAlias = Literal["add", "mul", "min", "max"]
"""The scalar operation that combines two elements."""


@dataclass(frozen=True, eq=False)
class Op:
    def infer(self, *inputs: TensorType) -> TensorType:
        raise NotImplementedError


# Sources


@dataclass(frozen=True, eq=False)
class Input(Op):
    type: TensorType
    is_donated: bool = False
    """Whether a run may overwrite it. Its one reader is then a Scatter, whose result may take its place."""

    def infer(self, *inputs: TensorType) -> TensorType:
        return self.type


@dataclass(frozen=True, eq=False)
class Const(Op):
    array: Array

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(self.array.dtype, self.array.shape)


@dataclass(frozen=True)
class Iota(Op):
    """0, 1, ..., count - 1, as int64."""

    count: Dim

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(INT64, (self.count,))


@dataclass(frozen=True)
class DimValue(Op):
    """A small integer tensor whose elements are sizes, in row-major order."""

    values: tuple[Dim, ...]
    shape: tuple[int, ...]
    dtype: DType

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(self.dtype, self.shape)


# Elementwise work


def broadcast_shape(*shapes: Shape) -> Shape:
    """The common shape of operands of one rank. Only an axis of constant size 1 is broadcast: see `Broadcast`."""
    if len(set(shapes)) == 1:
        return shapes[0]
    return tuple(simplest([dim for dim in dims if dim != 1] or [1]) for dims in zip(*shapes, strict=True))


@dataclass(frozen=True)
class Map(Op):
    """`expr` of each element. The inputs have one rank, and broadcast as `broadcast_shape` says."""

    expr: Expr

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(self.expr.dtype, broadcast_shape(*(each.shape for each in inputs)))


# Movement, which copies bits


@dataclass(frozen=True)
class Reshape(Op):
    shape: Shape

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(inputs[0].dtype, self.shape)


@dataclass(frozen=True)
class Transpose(Op):
    """Axis `i` of the result is axis `order[i]` of the input."""

    order: tuple[int, ...]

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(inputs[0].dtype, tuple(inputs[0].shape[axis] for axis in self.order))


@dataclass(frozen=True)
class Broadcast(Op):
    """Repeats the axes of size 1, and those of a dynamic size in the runs where that is 1. The rank stays."""

    shape: Shape

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(inputs[0].dtype, self.shape)


@dataclass(frozen=True)
class Slice(Op):
    """Position `i` of an axis is the input's `start + i * step`, which is always in range."""

    starts: Shape
    steps: Shape
    shape: Shape

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(inputs[0].dtype, self.shape)


@dataclass(frozen=True)
class Pad(Op):
    """Surrounds the first input with the second, a scalar. No amount is negative."""

    before: Shape
    after: Shape

    def infer(self, *inputs: TensorType) -> TensorType:
        x = inputs[0]
        return TensorType(x.dtype, tuple(a + n + b for a, n, b in zip(self.before, x.shape, self.after, strict=True)))


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    def infer(self, *inputs: TensorType) -> TensorType:
        columns = zip(*(each.shape for each in inputs), strict=True)
        shape = tuple(sum(dims) if axis == self.axis else simplest(dims) for axis, dims in enumerate(columns))
        return TensorType(inputs[0].dtype, shape)


@dataclass(frozen=True)
class Gather(Op):
    """Picks from the first input, at coordinates given by the others: one integer tensor for each indexed axis.

    With data `[batch..., outer..., indexed..., inner...]` and coordinates that are all `[batch..., picks...]`, the
    result is `[batch..., outer..., picks..., inner...]`. `axis` is the first indexed axis. A negative coordinate
    counts from the end, and one out of range is an `InputError`.
    """

    axis: int
    batch_rank: int = 0

    def infer(self, *inputs: TensorType) -> TensorType:
        data, *coordinates = inputs
        picks = coordinates[0].shape[self.batch_rank :]
        return TensorType(data.dtype, data.shape[: self.axis] + picks + data.shape[self.axis + len(coordinates) :])


@dataclass(frozen=True)
class Scatter(Op):
    """The first input, with the second's elements where a Gather by the remaining inputs would read them.

    They are written in order, each replacing what is there or combined with it by `kind`. The batch axes of the
    updates may be shorter than the data's.
    """

    kind: Reduction | None
    axis: int
    batch_rank: int
    is_distinct: bool = False
    """Whether no place is named twice, so that the order does not matter."""

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(inputs[0].dtype, inputs[0].shape)


# Sums and products


@dataclass(frozen=True)
class Cumulate(Op):
    """Each element combined, in order, with all before it along `axis`."""

    kind: Reduction
    axis: int

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(inputs[0].dtype, inputs[0].shape)


@dataclass(frozen=True)
class Reduce(Op):
    """Combines along `axes`, which are sorted and stay in the result with size 1."""

    kind: Reduction
    axes: tuple[int, ...]

    def infer(self, *inputs: TensorType) -> TensorType:
        x = inputs[0]
        return TensorType(x.dtype, tuple(1 if axis in self.axes else dim for axis, dim in enumerate(x.shape)))


@dataclass(frozen=True)
class Window:
    """A window that slides over the spatial axes of `[batch, spatial..., channels]`.

    Along each axis, tap `t` of output `i` lies at `i * stride + t * dilation - before`. Taps outside the input
    count for nothing, so `output` alone says how far the padding reaches at the end.
    """

    size: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    output: Shape

    def reach(self, axis: int) -> Dim:
        """How many positions of the padded input the windows span."""
        return (self.output[axis] - 1) * self.strides[axis] + (self.size[axis] - 1) * self.dilations[axis] + 1

    def may_overhang(self, axis: int, length: Dim) -> bool:
        """Whether some tap might lie outside an input of this length."""
        return self.before[axis] != 0 or bounds(self.reach(axis) - length)[1] > 0


@dataclass(frozen=True)
class Pool(Op):
    kind: Reduction
    window: Window

    def infer(self, *inputs: TensorType) -> TensorType:
        x = inputs[0]
        return TensorType(x.dtype, (x.shape[0], *self.window.output, x.shape[-1]))


def _sum_type(x: DType) -> DType:
    return INT32 if x in BYTES else INT64 if x == INT16 else x


@dataclass(frozen=True)
class MatMul(Op):
    """`(a - zero_point) @ b`. The inputs have one rank, and their batch axes broadcast as a Map's do.

    An 8-bit `a` takes an int8 or int16 `b`, and sums in int32; an int16 `a` sums in int64.
    """

    zero_point: int = 0

    def infer(self, *inputs: TensorType) -> TensorType:
        a, b = inputs
        return TensorType(_sum_type(a.dtype), (*broadcast_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))


@dataclass(frozen=True)
class Conv(Op):
    """Convolves `x - zero_point` with weights `[window..., channels / groups, outputs]`. Types are as for MatMul."""

    window: Window
    groups: int = 1
    zero_point: int = 0

    def infer(self, *inputs: TensorType) -> TensorType:
        x, weights = inputs
        return TensorType(_sum_type(x.dtype), (x.shape[0], *self.window.output, weights.shape[-1]))


@dataclass(frozen=True)
class PackedMatMul(Op):
    """Multiplies float32 `[rows, depth]` by weights that the second input holds as `layout` says.

    If it `rounds`, the rows go through `RoundBlocks` first, and the products are made on the integers.
    """

    layout: Layout
    rounds: bool
    zero_point: ClassVar[int] = 0

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(FLOAT32, (inputs[0].shape[0], self.layout.columns))


Product: TypeAlias = Conv | MatMul | PackedMatMul


@dataclass(frozen=True)
class Attention(Op):
    """For each query, the mean of the values under a softmax of its scores: `[batch, queries, heads, features]`.

    The inputs are queries `[batch, heads, queries, features]`; keys and values `[batch, groups, keys, features]`, where
    neighbouring heads share a group, and which may be half floats;
    `first`, `stop` and `sinks`, with a number for each query; and further operands.
    Those last four kinds broadcast against `[batch, heads, queries, keys]`.

    A query sees the keys from `first` up to `stop`, and gives zeros if there are none. Its sink is one more score, with
    no value. The first backend's `Traits` say whether this, or a PackedMatMul, is left whole.
    """

    score: Expr
    """Of the dot product of a query and a key, and then of the operands' elements."""
    drops_nan: bool = False
    """Whether a query whose softmax is NaN gives zeros."""

    def infer(self, *inputs: TensorType) -> TensorType:
        batch, heads, steps, _ = inputs[0].shape
        return TensorType(inputs[0].dtype, (batch, steps, heads, inputs[2].shape[3]))


@dataclass(frozen=True, eq=False)
class Host(Op):
    """Work such as sorting, by its name in `reference.host.OPERATORS`. CpuRef takes any, and CpuAcc some."""

    name: str
    type: TensorType
    attributes: Mapping[str, Any] = field(default_factory=dict)

    def infer(self, *inputs: TensorType) -> TensorType:
        return self.type


@dataclass(frozen=True, eq=False)
class Custom(Host):
    """A call of the user's own operator. It runs in Python whatever the backends are, and none of them meets it."""

    function: Callable[..., Array] = field(kw_only=True)


@dataclass(frozen=True, eq=False)
class CustomResult(Custom):
    """One of the arrays that its input, a Custom node, holds; or that array's shape."""


# Composites: passes recognise them, then expand them, so no backend meets one


@dataclass(frozen=True)
class Quantize(Op):
    """The nearest integers to a float32 tensor, ties to even, saturated."""

    dtype: DType
    quantization: Quantization

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(self.dtype, inputs[0].shape, self.quantization)


@dataclass(frozen=True)
class Dequantize(Op):
    quantization: Quantization

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(FLOAT32, inputs[0].shape)


@dataclass(frozen=True)
class Softmax(Op):
    axis: int

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(inputs[0].dtype, inputs[0].shape)


@dataclass(frozen=True)
class Unpack(Op):
    """Float32 weights of `[columns, depth]`, from three constants that folding leaves as they are.

    The first is `[columns, blocks, bytes]` of unsigned codes, lowest bits first. The others are each block's scale and
    zero point, as float32. The last block may reach beyond the depth.
    """

    bits: int
    depth: int

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(FLOAT32, (inputs[0].shape[0], self.depth))


@dataclass(frozen=True)
class RoundBlocks(Op):
    """Rounds each block along the last axis to multiples of its largest magnitude over 127, ties to even."""

    block: int

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(FLOAT32, inputs[0].shape)


@dataclass(frozen=True)
class Append(Op):
    """The next cache of keys or values, `[batch, groups, room, features]`, from the past, the new rows and `starts`.

    Each sequence has its first `starts` rows of the past, then the new rows, and then zeros. `starts` is `[batch, 1]`.
    """

    room: Dim

    def infer(self, *inputs: TensorType) -> TensorType:
        batch, groups, _, features = inputs[1].shape
        return TensorType(inputs[1].dtype, (batch, groups, self.room, features))


Composite: TypeAlias = Quantize | Dequantize | Softmax | Unpack | RoundBlocks | Append

_Part = TypeVar("_Part")


def map_formulas(part: _Part, function: Callable[[Formula], Dim]) -> _Part:
    """An op, or a part of one, with `function` applied to each symbolic size in it."""
    result: Any = part
    if isinstance(part, Formula):
        result = part if (mapped := function(part)) == part else mapped
    elif isinstance(part, tuple):
        items = tuple(map_formulas(item, function) for item in part)
        result = part if all(new is old for new, old in zip(items, part, strict=True)) else items
    elif isinstance(part, Op | Window | TensorType):
        fields = {name: map_formulas(value, function) for name, value in vars(part).items()}
        if any(value is not getattr(part, name) for name, value in fields.items()):
            result = dataclasses.replace(part, **fields)
    return result  # type: ignore[no-any-return]
