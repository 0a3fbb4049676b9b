"""Fused kernels as text, for people."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping

from ulna import dump
from ulna.compiler.fusion.affine import Affine
from ulna.compiler.fusion.groups import Group
from ulna.compiler.fusion.kernels import Buffer, Fold, Kernel, Program, View
from ulna.ir import scalar
from ulna.ir.dims import Dim
from ulna.ir.graph import describe
from ulna.ir.scalar import Expr
from ulna.tables import escaped


def dump_program(program: Program, backend: str) -> None:
    """Write the kernels out if `ULNA_DUMP` is set."""
    if dump.is_on():
        dump.write("fused.txt", f"fused kernels for {backend}", format_program(program))


def format_program(program: Program) -> str:
    """List the kernels, then the buffers. `i0`, `i1`... are a kernel's coordinates, and `k0`... a fold's counters."""
    numbers = itertools.count()
    names: defaultdict[Buffer, str] = defaultdict(lambda: f"b{next(numbers)}")
    lines = [f"inputs {', '.join(names[each] for each in program.inputs)}"]
    for kernel in program.kernels:
        lines += ["", *_kernel_lines(kernel, names)]
    lines += ["", f"outputs {', '.join(names[each] for each in program.outputs)}"]
    lines += (f"{name}: {'const ' * (each.array is not None)}{each.dtype}[{each.size}]" for each, name in names.items())
    return "\n".join(map(escaped, lines))


def _kernel_lines(kernel: Kernel, names: Mapping[Buffer, str]) -> Iterator[str]:
    if isinstance(kernel, Group):
        yield "group"
        yield from (f"  {line}" for link in kernel.links for line in _kernel_lines(link, names))
        return

    def view(each: View) -> str:
        return f"{names[each.buffer]}[{_affine(each.address)}] as {list(each.shape)}"

    yield f"kernel over {list(kernel.shape)}  # {describe(kernel.sources)}"
    if product := kernel.product:
        yield from (f"  product: {product.op}", f"    of {view(product.left)}", f"    and {view(product.right)}")
    order = kernel.order
    values: dict[Expr, str] = {}
    numbers = itertools.count()
    for part in scalar.walk(kernel.expr, *([order.address] if order else [])):
        if part.op in ("literal", "index"):
            values[part] = str(part.value) if part.op == "literal" else _affine(part.data)
        else:
            values[part] = f"t{next(numbers)}"
            yield f"  {values[part]}: {part.dtype} = {_operation(part, [values[each] for each in part.args], names)}"
    store = f"{names[kernel.target.buffer]}[{values[order.address] if order else _affine(kernel.target.address)}]"
    yield f"  {store} = {values[kernel.expr]}" + (f", in order along the last {order.rank} axes" if order else "")


def _operation(part: Expr, operands: list[str], names: Mapping[Buffer, str]) -> str:
    match part.data:
        case Buffer():
            return f"{names[part.data]}[{operands[0]}]"
        case Fold(kind, extents):
            return f"fold {kind} of {operands[0]} over {list(extents)}"
    return f"{part.op}({', '.join(operands)})"


def _affine(affine: Affine) -> str:
    def term(stride: Dim, variable: str) -> str:
        return variable if stride == 1 else f"{f'({stride})' if ' ' in str(stride) else stride}*{variable}"

    axes = ("i", affine.strides), ("k", affine.inner)
    terms = [term(each, f"{letter}{n}") for letter, strides in axes for n, each in enumerate(strides) if each != 0]
    return " + ".join(terms + [str(affine.offset)] * (affine.offset != 0 or not terms))
