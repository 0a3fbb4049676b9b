"""A depthwise convolution as the left operand of the pointwise one after it, so that the two are one launch."""

from __future__ import annotations

from collections.abc import Sequence

from ulna.backends.gpu_acc.codegen.dots import Dot
from ulna.backends.gpu_acc.codegen.elements import Epilogue, Lanes
from ulna.backends.gpu_acc.codegen.source import Index, KernelBuilder
from ulna.backends.gpu_acc.templates import depthwise
from ulna.backends.gpu_acc.templates.matmul.rows import Place, Row, Rows
from ulna.backends.gpu_acc.templates.schedules import BuildContext
from ulna.compiler.fusion.kernels import Kernel, Product, parts_of
from ulna.compiler.fusion.products import is_pointwise
from ulna.ir import dims, ops, scalar
from ulna.ir.dims import Shape

_MOST_TAPS = 25
_LARGEST_EPILOGUE = 40
"""The most operations in the epilogue. They and the taps are written out for each number that a work-item fetches."""


def can_fuse(first: Kernel, second: Kernel) -> bool:
    """Say whether two kernels can be one launch, provided that nothing else reads what the first one stores."""
    inner, outer = first.product, second.product
    if inner is None or outer is None or not depthwise.suits(inner) or not isinstance(outer.op, ops.Conv):
        return False
    is_small = dims.bounds(inner.depth)[1] <= _MOST_TAPS and len(list(scalar.walk(first.expr))) <= _LARGEST_EPILOGUE
    is_plain = outer.op.groups == 1 and is_pointwise(outer) and outer.right.array is not None
    is_only_operand = all(part.data is not first.target.buffer for part in parts_of(second.expr, "load"))
    is_fed = outer.left == first.target and first.target.is_whole and is_only_operand
    return is_small and is_plain and is_fed and depthwise.lane_counts(inner)[0] == 4


class DepthwiseRows(Rows):
    def __init__(
        self,
        first: Kernel,
        context: BuildContext,
        code: KernelBuilder,
        product: Product,
        dot: Dot,
        batch_shape: Shape,
        shape: Shape,
    ) -> None:
        super().__init__(context, code, product, dot, batch_shape, shape)
        assert first.product is not None
        self._inner, self._epilogue = first.product, Epilogue(code, first)
        self._unit = max(depthwise.lane_counts(first.product))

    def row(self, batch: Index, row: Index) -> Row:
        """Locate a row. Nothing is stored for it, so `start` holds its index and `corner` its pixel's coordinates."""
        return Row(self._code.named(row), [self._code.named(each) for each in self._code.unravel(row, self._shape)])

    def words(self, row: Row, places: Sequence[Place]) -> Lanes:
        code, elements = self._code, list[str]()
        for place in places:
            sums = depthwise.Depthwise(1, 1, place.count).sums(code, self._inner, [*row.corner, place.offset])[0, 0]
            values, _ = self._epilogue.results(sums, row.start, place.offset)
            for each in values * (place.count // len(values)):
                value = f"{place.is_real} ? {each} : {self._product.op.zero_point}" if place.is_real else each
                elements.append(code.let(code.type_of(self._dtype), value))
        return self._as_words(elements)
