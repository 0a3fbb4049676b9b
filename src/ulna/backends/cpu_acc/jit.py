"""From functions as text to addresses that can be called, by way of the disk cache."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Mapping, Sequence

import llvmlite.binding as llvm

from ulna import cache
from ulna.backends.cpu_acc.assembler import Function
from ulna.backends.cpu_acc.isa import Isa

_library_numbers = itertools.count()
_lock = threading.Lock()


class Library:
    """Machine code, which stays loaded while this object lives. Equal functions share one address."""

    def __init__(self, functions: Sequence[Function], isa: Isa, imports: Mapping[str, int] | None = None) -> None:
        texts = [function.text() for function in functions]
        names = {text: f"kernel{i}" for i, text in enumerate(dict.fromkeys(texts))}
        source = module_text(names, functions, isa)
        key = f"{llvm.llvm_version_info} {llvm.get_process_triple()} {source}"
        builder = llvm.JITLibraryBuilder().add_object_img(cache.fetch("cpu", key, lambda: compile_module(source)))
        builder.add_current_process()
        for name, address in (imports or {}).items():
            builder.import_symbol(name, address)
        for name in names.values():
            builder.export_symbol(name)
        with _lock:
            self._linker = _linker()
            self._code = builder.link(self._linker, f"ulna{next(_library_numbers)}")
        self.addresses: list[int] = [self._code[names[text]] for text in texts]


def module_text(names: Mapping[str, str], functions: Sequence[Function], isa: Isa) -> str:
    """`names` has the name to give to each distinct text."""
    features = ",".join(f"+{feature}" for feature in isa.features)
    tuning = f'"tune-cpu"="{llvm.get_host_cpu_name()}"' if isa.features else ""
    width = f'"prefer-vector-width"="{32 * isa.lanes}" "min-legal-vector-width"="{32 * isa.lanes}"'
    return "\n".join(
        [
            *sorted(set().union(*(function.declarations for function in functions))),
            *(text.replace("@", f"@{name}", 1) for text, name in names.items()),
            f'attributes #0 = {{ nounwind "target-features"="{features}" {tuning} {width} }}',
        ]
    )


def compile_module(source: str, *, as_assembly: bool = False) -> bytes:
    """Templates write their own vectors and schedules, so LLVM only tidies them and picks the instructions."""
    with _lock:
        machine = _machine()
        context = llvm.create_context()
        with llvm.parse_assembly(source, context) as module:
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            module.verify()
            passes = llvm.create_new_module_pass_manager()
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
            passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2)))
            return bytes(machine.emit_assembly(module).encode() if as_assembly else machine.emit_object(module))


@functools.cache
def _machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(opt=2, reloc="pic", codemodel="small")


@functools.cache
def _linker() -> llvm.LLJIT:
    _machine()
    return llvm.create_lljit_compiler()
