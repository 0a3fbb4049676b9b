"""Einstein summation, as transposes, sums and matrix products."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ulna.errors import ModelError
from ulna.ir import dims
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import INT32, is_integer
from ulna.layers.builder import require_equal
from ulna.layers.nn.linear import matmul
from ulna.layers.tensor.elementwise import cast, multiply, widened
from ulna.layers.tensor.movement import as_broadcast_operand, common_shape, reshape, take_ranges, transpose
from ulna.layers.tensor.reduction import reduce

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Factor(NamedTuple):
    """A tensor with a label for each axis: a letter, or for an axis of the ellipsis its distance from the end."""

    node: Node
    labels: Sequence[str]

    def sizes(self, labels: Sequence[str]) -> dims.Shape:
        return tuple(self.node.shape[self.labels.index(label)] for label in labels)

    def grouped(self, *groups: Sequence[str]) -> Node:
        """Return the tensor with one axis for each group of labels."""
        moved = transpose(self.node, [self.labels.index(label) for group in groups for label in group])
        return reshape(moved, [dims.product(self.sizes(group)) for group in groups])


def einsum(equation: str, operands: Sequence[Node]) -> Node:
    """Contract operands as `numpy.einsum` does, from left to right."""
    if len({each.dtype for each in operands}) != 1:
        raise ModelError(f"operands must have one type, not {', '.join(str(each.dtype) for each in operands)}")
    terms, output = _parsed(equation, [each.rank for each in operands])
    factors = [_diagonal(_Factor(_summable(node), labels)) for node, labels in zip(operands, terms, strict=True)]
    sizes = {
        label: common_shape(*(each.sizes([label]) for each in factors if label in each.labels))[0]
        for term in terms
        for label in term
    }
    result, *rest = (_without_broadcast_axes(each, sizes) for each in factors)
    while rest:
        factor = rest.pop(0)
        result = _contracted(result, factor, {*output, *(label for each in rest for label in each.labels)})
    return cast(_summed(result, output).grouped(*([label] for label in output)), operands[0].dtype)


def _parsed(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand, and of the result."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    if left.count(",") + 1 != len(ranks):
        raise ModelError(f"equation {equation!r} does not suit {len(ranks)} operands")
    terms = []
    for text, rank in zip(left.split(","), ranks, strict=True):
        terms.append(_labels(text, rank - len(text.replace("...", ""))))
        if len(terms[-1]) != rank:
            raise ModelError(f"term {text!r} does not suit a tensor of rank {rank}")
    labels = [label for term in terms for label in term]
    once = "".join(sorted(label for label in labels if label.isalpha() and labels.count(label) == 1))
    output = _labels(right if arrow else f"...{once}", len({label for label in labels if label.isdigit()}))
    if len(set(output)) < len(output) or not set(output) <= set(labels):
        raise ModelError(f"the result of {equation!r} repeats a letter, or has one that no operand has")
    return terms, output


def _labels(term: str, ellipsis_rank: int) -> list[str]:
    match = _TERM.fullmatch(term)
    if match is None:
        raise ModelError(f"{term!r} is no term of an equation")
    before, ellipsis, after = match.groups()
    return [*before, *map(str, range(ellipsis_rank if ellipsis else 0, 0, -1)), *after]


def _summable(x: Node) -> Node:
    """Widen narrow integers to int32, which a matrix product takes. They wrap to the same result."""
    return cast(x, INT32) if is_integer(x.dtype) and x.dtype.itemsize < 4 else widened(x)


def _diagonal(factor: _Factor) -> _Factor:
    """Take the diagonal of the axes that share a label.

    Two axes of size `n` are flattened into one, of which every `n + 1`th element is kept.
    """
    x, labels = factor
    for second, label in enumerate(labels):
        first = labels.index(label)
        if first < second:
            size = require_equal(x.shape[first], x.shape[second], f"axes {label!r} have sizes {{}} and {{}}")
            others = [axis for axis in range(x.rank) if axis not in (first, second)]
            outer = [x.shape[axis] for axis in others]
            flat = reshape(transpose(x, [*others, first, second]), [*outer, size * size])
            picked = take_ranges(flat, [0] * flat.rank, [*[1] * len(outer), size + 1], [*outer, size])
            return _diagonal(_Factor(picked, [*(labels[axis] for axis in others), label]))
    return factor


def _without_broadcast_axes(factor: _Factor, sizes: dict[str, dims.Dim]) -> _Factor:
    """Drop the axes along which an operand is broadcast, since it does not depend on their labels."""
    labels = [label for label in factor.labels if factor.sizes([label]) != (1,) or sizes[label] == 1]
    kept = reshape(factor.node, factor.sizes(labels))
    return _Factor(as_broadcast_operand(kept, tuple(map(sizes.__getitem__, labels))), labels)


def _summed(factor: _Factor, needed: Collection[str]) -> _Factor:
    axes = [axis for axis, label in enumerate(factor.labels) if label not in needed]
    total = reduce("add", factor.node, axes, keep_axes=False)
    return _Factor(total, [label for label in factor.labels if label in needed])


def _contracted(a: _Factor, b: _Factor, needed: set[str]) -> _Factor:
    """The product of two factors, summed over every label that is not needed later."""
    a, b = _summed(a, needed.union(b.labels)), _summed(b, needed.union(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    outer = [[label] for label in batch]
    product = (matmul if inner else multiply)(a.grouped(*outer, rows, inner), b.grouped(*outer, inner, columns))
    return _Factor(reshape(product, product.shape[:-2] + a.sizes(rows) + b.sizes(columns)), batch + rows + columns)
