"""The simpler form that an elementwise kernel takes in the runs that broadcast no dynamic size."""

from __future__ import annotations

from dataclasses import replace

from ulna.compiler.fusion.affine import Affine, row_major
from ulna.compiler.fusion.kernels import Kernel, has_fold, map_indices, parts_of
from ulna.ir import dims
from ulna.ir.dims import Dim


def dense_form(kernel: Kernel) -> tuple[Kernel, Dim] | None:
    """The kernel over fewer axes, and a size that is 0 in the runs where that does the same. None if there is none.

    Strides that may be 0 keep axes from merging, and the rows may then be too short for a vector.
    """
    if has_fold(kernel.expr) or not any(map(dims.has_broadcast, kernel.shape)):
        return None
    dense = row_major(kernel.shape)
    addresses = dict.fromkeys(part.data for part in parts_of(kernel.expr, "index"))
    doubtful = [each for each in addresses if _may_be(each, dense)]
    if not doubtful:
        return None
    merged = replace(
        kernel, expr=map_indices(kernel.expr, lambda each: dense if each in doubtful else each)
    ).coalesced()
    if merged.shape[-1] == kernel.shape[-1]:
        return None
    # The stride of an axis of size 1 is never used.
    gaps = (
        dims.maximum(stride - usual, usual - stride) * dims.clamp(size - 1, 0, 1)
        for each in doubtful
        for stride, usual, size in zip(each.strides, dense.strides, kernel.shape, strict=True)
    )
    return merged, dims.maximum(sum(gaps), 0)


def _may_be(address: Affine, dense: Affine) -> bool:
    """Whether the two are alike when all sizes are equal, and above 1."""

    def at_equal_sizes(affine: Affine) -> list[int]:
        return [dims.Sizes(dict.fromkeys(dims.symbols_of(each), 64))(each) for each in affine.strides]

    return address != dense and address.offset == 0 and at_equal_sizes(address) == at_equal_sizes(dense)
