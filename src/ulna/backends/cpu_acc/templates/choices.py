"""Fuses a partition for CpuAcc, and chooses the template for each kernel."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from ulna import dump
from ulna.backend import Partition
from ulna.backends.cpu_acc.codegen.frame import Frame, Routine, Template
from ulna.backends.cpu_acc.codegen.structure import Structure
from ulna.backends.cpu_acc.target.isa import Isa
from ulna.backends.cpu_acc.templates.attention.splits import attention_routine, with_splits
from ulna.backends.cpu_acc.templates.depthwise.loops import depthwise_of
from ulna.backends.cpu_acc.templates.depthwise.taps import suits_depthwise
from ulna.backends.cpu_acc.templates.groups.bands import group_template
from ulna.backends.cpu_acc.templates.groups.choice import with_groups
from ulna.backends.cpu_acc.templates.loops import loop_routine
from ulna.backends.cpu_acc.templates.matmul.tiled import gemm_of
from ulna.backends.cpu_acc.templates.ordered import ordered_routine
from ulna.backends.cpu_acc.templates.packed.floats import float_routine
from ulna.backends.cpu_acc.templates.packed.integers import integer_routine
from ulna.backends.cpu_acc.templates.packed.rounding import Rounding, rounding_routine, with_roundings
from ulna.backends.cpu_acc.templates.random import draw_routine, philox_routine
from ulna.backends.cpu_acc.templates.selection.ranking import order_routine
from ulna.backends.cpu_acc.templates.selection.soft_suppression import soft_suppression_routine
from ulna.backends.cpu_acc.templates.selection.suppression import survivors_routine
from ulna.backends.cpu_acc.templates.thin_products import is_thin
from ulna.backends.cpu_acc.templates.winograd import best_filter, winograd_template
from ulna.compiler.fusion import fuse
from ulna.compiler.fusion.bfloats import with_bfloat_activations
from ulna.compiler.fusion.groups import Group
from ulna.compiler.fusion.host import HostKernel
from ulna.compiler.fusion.in_place import donated_inputs, with_updates_in_place
from ulna.compiler.fusion.kernels import Buffer, Kernel, Program
from ulna.compiler.fusion.merging import merge_into_copies
from ulna.compiler.fusion.online_attention import AttentionKernel
from ulna.compiler.fusion.partials import idles_threads, with_partial_folds
from ulna.compiler.fusion.printer import dump_program
from ulna.ir import ops
from ulna.ir.graph import describe
from ulna.native.jit import module_text

HOST_ROUTINES = {
    "ascending_order": order_routine,
    "descending_order": order_routine,
    "next_draw": draw_routine,
    "philox": philox_routine,
    "suppress_softly": soft_suppression_routine,
    "survivors": survivors_routine,
}
"""The Host operators that have a template."""


def program_of(partition: Partition, isa: Isa) -> Program:
    program = fuse(partition.inputs, partition.nodes, partition.outputs, is_thin=is_thin, carries_totals=True)
    donated = donated_inputs(partition.inputs, program)
    program = with_partial_folds(merge_into_copies(with_updates_in_place(program, donated)), idles_threads)
    if isa.bfloat_dot:
        program = with_bfloat_activations(program)
    return with_splits(with_roundings(with_groups(program, isa)))


def routines_of(program: Program, isa: Isa, *, has_variants: bool = False) -> Iterator[Routine]:
    """Write each kernel only when it is asked for, so that those before it can be compiled meanwhile.

    One that differs from an earlier kernel only in its addresses takes that kernel's code.
    """
    packed: dict[Hashable, Buffer] = {}
    written: dict[Hashable, tuple[Structure, Routine]] = {}
    dump_program(program, "CpuAcc")
    for kernel in program.kernels:
        choices, write = _template(Frame(isa, packed, has_variants=has_variants), kernel)
        structure = Structure(*choices)
        if structure.key not in written:
            written[structure.key] = structure, (routine := write())
            routine.code.finish()
        first, routine = written[structure.key]
        routine = routine.moved(dict(zip(first.addresses, structure.addresses, strict=True)))
        if dump.is_on():
            module = module_text({routine.code.text(): "kernel"}, [routine.code], isa)
            dump.write("kernel.ll", f"{routine.name}: {describe(kernel.sources)}", module)
        yield routine


def _template(code: Frame, kernel: Kernel) -> Template:
    product = kernel.product
    if isinstance(kernel, Group):
        return group_template(code, kernel)
    if product is None:
        return Template((kernel,), lambda: _routine_without_weights(code, kernel))
    if isinstance(product.op, ops.PackedMatMul):
        write = integer_routine if product.op.rounds else float_routine
        return Template((kernel,), lambda: write(code, kernel, product))
    if filter_ := best_filter(code.isa, product):
        return winograd_template(code, kernel, product, filter_)
    layer = (depthwise_of if suits_depthwise(product) else gemm_of)(code, kernel, product)
    return Template(layer.choices, layer.routine)


def _routine_without_weights(code: Frame, kernel: Kernel) -> Routine:
    if isinstance(kernel, AttentionKernel):
        return attention_routine(code, kernel)
    if isinstance(kernel, HostKernel):
        return HOST_ROUTINES[kernel.name](code, kernel)
    if isinstance(kernel, Rounding):
        return rounding_routine(code, kernel)
    return loop_routine(code, kernel) if kernel.order is None else ordered_routine(code, kernel, kernel.order)
