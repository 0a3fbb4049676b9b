"""Which kernels gain on CpuAcc by running as a group."""

from __future__ import annotations

import functools
import itertools

from ulna.backends.cpu_acc.codegen.frame import is_remote
from ulna.backends.cpu_acc.target.isa import Isa
from ulna.backends.cpu_acc.templates.depthwise.taps import suits_depthwise
from ulna.compiler.arena import typical
from ulna.compiler.fusion.attention import is_like_attention, with_fused_attention
from ulna.compiler.fusion.groups import Group, with_chains, with_siblings
from ulna.compiler.fusion.kernels import Kernel, Program, has_fold
from ulna.compiler.fusion.products import as_matrices, is_pointwise
from ulna.compiler.fusion.variation import shares_a_fold
from ulna.ir import dims, ops
from ulna.ir.dims import Dim

ATTENTION_ROWS = 48
"""A band of these pays for fetching the panels. With 512 keys, it fits a small second-level cache beside them."""

_SHORT_ROW_BYTES = (16, 512)

_LEAST_INNER_BYTES = 256 * 1024
"""A smaller tensor stays in the second-level cache as it is."""

_WEIGHTS_SHARE = 4
"""Every thread reads all of a chain's weights, so they may be only this part of what it keeps out of memory."""


def with_groups(program: Program, isa: Isa) -> Program:
    program = with_fused_attention(program, suits_attention)
    program = with_chains(program, functools.partial(_may_start, isa), functools.partial(suits_chain, isa))
    return with_siblings(program, _suits_siblings)


def suits_attention(attention: Group) -> bool:
    """Tell whether fused attention has rows enough. A few are better divided by their columns."""
    _, rows = as_matrices(attention.products[-1], attention.shape)
    return is_like_attention(attention) and dims.bounds(dims.product(rows))[1] > ATTENTION_ROWS


def _suits_siblings(kernel: Kernel) -> bool:
    """Tell whether it writes short pieces of a large tensor, whose gaps would pass through the cache."""
    if kernel.product or has_fold(kernel.expr) or not is_remote(kernel.target.buffer):
        return False
    target = kernel.coalesced().target
    size = dims.bounds(target.shape[-1] * target.buffer.dtype.itemsize)
    return target.address.strides[-1] == 1 and _SHORT_ROW_BYTES[0] <= size[0] <= size[1] <= _SHORT_ROW_BYTES[1]


def _may_start(isa: Isa, kernel: Kernel) -> bool:
    is_large = _expected(kernel.target.buffer.bytes, is_picture=len(kernel.shape) == 4) >= _LEAST_INNER_BYTES
    return is_large and _may_link(isa, kernel, is_first=True)


def _may_link(isa: Isa, kernel: Kernel, *, is_first: bool = False) -> bool:
    """Tell whether a kernel is as fast on a band as it is alone."""
    product = kernel.product
    if product is None:
        is_wide = bool(kernel.shape) and isinstance(kernel.shape[-1], int) and kernel.shape[-1] >= 2 * isa.lanes
        return is_wide and (not has_fold(kernel.expr) or shares_a_fold(kernel.expr))
    if suits_depthwise(product):
        return True
    if isinstance(product.op, ops.PackedMatMul) or product.right.array is None:
        return False
    is_stem = is_first and dims.bounds(product.left.shape[-1])[1] <= 4
    batches = as_matrices(product, kernel.shape)[0].shape[:-2]
    return dims.product(batches) == 1 and (is_pointwise(product) or is_stem)


def suits_chain(isa: Isa, group: Group) -> bool:
    """Tell whether a chain keeps large tensors out of memory, and is cut where they are small."""
    links, products = group.links, [link for link in group.links if link.product]
    is_depthwise = [suits_depthwise(product) for product in group.products]
    inner = [_expected(buffer.bytes, is_picture=any(is_depthwise)) for buffer in group.inner]
    if not (products and min(inner) >= _LEAST_INNER_BYTES and all(_may_link(isa, link) for link in links[1:])):
        return False
    if sum(is_depthwise) > 1 or (len(products) == 3 and not (is_depthwise[0] or is_depthwise[1])):
        return False
    pairs = itertools.pairwise(link for link, is_so in zip(products, is_depthwise, strict=True) if not is_so)
    if group.halo is None and any(typical(first.shape[-1]) < typical(second.shape[-1]) for first, second in pairs):
        return False
    weights = sum(typical(product.right.buffer.bytes) for product in group.products)
    return _WEIGHTS_SHARE * weights <= sum(inner)


def _expected(size: Dim, *, is_picture: bool) -> int:
    """Guess a size. A picture of dynamic height and width is taken to be large, and a batch or a sequence short."""
    symbols = dims.symbols_of(size)
    return typical(size) if is_picture and len(symbols) > 1 else dims.Sizes(dict.fromkeys(symbols, 1))(size)
