"""From functions as text to addresses that can be called, by way of the disk cache."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import llvmlite.binding as llvm

from ulna import cache
from ulna.native import cpu, forks
from ulna.native.cpu import Target
from ulna.native.executable import require_executable_memory
from ulna.native.internals import emit_object, llvm_lock
from ulna.native.ir_builder import Function
from ulna.native.threads import compile_all

_MODULE_CHARACTERS = 100_000
"""Functions are compiled in modules of about this much text: enough that setting LLVM up for each costs little."""

_LIBRARIES_A_LINKER = 16
"""A linker takes 110 kB, and keeps 8 kB for each library that it ever had. It goes when its last library does."""

_library_numbers = itertools.count()

_lock = llvm_lock()
"""llvmlite holds it round every call. A fork waits for it, or else the child could neither link nor free any code."""
forks.wait_for(_lock)


class ObjectCode(NamedTuple):
    """Compiled functions. `names` has a symbol for each, which equal ones share."""

    objects: tuple[bytes, ...]
    names: tuple[str, ...]


def object_code(functions: Iterable[Function], target: Target, threads: int = 1) -> ObjectCode:
    """Compile functions on so many threads. If they are lazy, the first are compiled while later ones are written."""
    every: list[str] = []

    def modules() -> Iterator[str]:
        names: dict[str, str] = {}
        batch: dict[str, Function] = {}

        def module() -> str:
            return module_text({text: names[text] for text in batch}, [*batch.values()], target)

        for function in functions:
            text = function.text()
            if text not in names:
                names[text], batch[text] = f"kernel{len(names)}", function
            every.append(names[text])
            if sum(map(len, batch)) >= _MODULE_CHARACTERS:
                yield module()
                batch.clear()
        if batch or not names:
            yield module()

    return ObjectCode(tuple(compile_all(_object_for, modules(), threads)), tuple(every))


class Library:
    """Machine code that is linked into this process, and stays loaded while this object lives."""

    def __init__(self, code: ObjectCode, imports: Mapping[str, int] | None = None) -> None:
        require_executable_memory()
        builder = llvm.JITLibraryBuilder()
        for each in code.objects:
            builder.add_object_img(each)
        builder.add_current_process()
        for name, address in (imports or {}).items():
            builder.import_symbol(name, address)
        for name in code.names:
            builder.export_symbol(name)
        with _lock:
            number = next(_library_numbers)
            self._linker = _linker(number // _LIBRARIES_A_LINKER)
            self._code = builder.link(self._linker, f"ulna{number}")
        self.addresses: list[int] = [self._code[name] for name in code.names]


def compiler_fingerprint() -> str:
    return f"{llvm.llvm_version_info} {llvm.get_process_triple()} {llvm.get_host_cpu_name()}"


def _object_for(source: str) -> bytes:
    return cache.fetch("cpu", f"{compiler_fingerprint()} {source}", lambda: compile_module(source))


def module_text(names: Mapping[str, str], functions: Sequence[Function], target: Target) -> str:
    """Put functions together as a module of LLVM IR.

    `names` has the name to give to each distinct text. Code for another architecture can be compiled, to be read.
    """
    is_native = target.architecture == cpu.architecture()
    features = ",".join(f"+{feature}" for feature in target.features)
    tuned_for = target.tuning or (llvm.get_host_cpu_name() if is_native else "generic")
    tuning = f'"tune-cpu"="{tuned_for}"' if target.features else ""
    width = f'"prefer-vector-width"="{32 * target.lanes}" "min-legal-vector-width"="{32 * target.lanes}"'
    return "\n".join(
        [
            *([] if is_native else [f'target triple = "{target.architecture}-unknown-linux-gnu"']),
            *sorted({each for function in functions for each in function.declarations.values()}),
            *(text.replace("@", f"@{name}", 1) for text, name in names.items()),
            f'attributes #0 = {{ nounwind "target-features"="{features}" {tuning} {width} }}',
        ]
    )


def compile_module(source: str, *, as_assembly: bool = False) -> bytes:
    """Compile LLVM IR to object code, or to assembly.

    Templates write their own vectors and schedules, so LLVM only tidies them and picks the instructions.
    """
    context = llvm.create_context()
    with llvm.parse_assembly(source, context) as module, _machine(module.triple) as machine:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2)))
        return bytes(machine.emit_assembly(module).encode() if as_assembly else emit_object(machine, module))


def _machine(triple: str = "") -> llvm.TargetMachine:
    """Make a target machine, by default for this process."""
    if triple:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    target = llvm.Target.from_triple(triple or llvm.get_process_triple())
    return target.create_target_machine(opt=2, reloc="pic", codemodel="small")


@functools.lru_cache(1)
def _linker(generation: int) -> llvm.LLJIT:
    """Make a JITLink linker, which maps each object in one piece.

    The default maps code and constants apart, and aborts the process if they land too far apart for an instruction.
    """
    _machine()
    return llvm.create_lljit_compiler(use_jit_link=True)
