"""The arithmetic of a depthwise convolution, and the choice of it for a layer.

| Taps | A 32-bit lane of a staged row holds | For |
|---|---|---|
| `DotTaps` | Two or four columns of a channel | Integers, where a dot instruction takes several taps at once |
| `WideningTaps` | Two channels | Other integers on Arm |
| `FloatTaps` | One channel | Floats, and the remaining integers |
"""

from __future__ import annotations

from ulna.backends.cpu_acc.codegen.frame import Frame
from ulna.backends.cpu_acc.templates.depthwise.taps.base import InputRow, RowShape, Taps
from ulna.backends.cpu_acc.templates.depthwise.taps.dotted import DotTaps, best_cover
from ulna.backends.cpu_acc.templates.depthwise.taps.plain import FloatTaps, WideningTaps, is_exact_in_floats
from ulna.compiler.fusion.kernels import Kernel, Product
from ulna.compiler.fusion.products import is_depthwise
from ulna.ir.scalar.dtypes import FLOAT32, is_float

__all__ = ["LARGEST_WINDOW", "InputRow", "RowShape", "Taps", "choose_taps", "suits_depthwise"]

LARGEST_WINDOW = 11 * 11


def suits_depthwise(product: Product) -> bool:
    weights = product.right.array if is_depthwise(product) else None
    if weights is None:
        return False
    return weights[..., 0].size <= LARGEST_WINDOW and (weights.dtype == FLOAT32 or is_exact_in_floats(weights))


def choose_taps(code: Frame, kernel: Kernel, product: Product) -> Taps:
    if is_float(product.left.buffer.dtype):
        return FloatTaps(code, kernel, product)
    if cover := best_cover(code.isa, product):
        return DotTaps(code, kernel, product, cover)
    return (WideningTaps if code.isa.is_neon else FloatTaps)(code, kernel, product)
