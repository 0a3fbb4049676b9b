"""What Ulna uses of other packages' insides is still there, and still does what Ulna needs."""

import ctypes
import threading

import llvmlite.binding as llvm
import numpy as np

from tests.support.runtime import output_of
from ulna.native import internals


def test_an_array_holds_its_address_after_its_header():
    view = np.arange(10)[3:]
    assert ctypes.c_void_p.from_address(id(view) + internals.ARRAY_DATA_OFFSET).value == view.ctypes.data


def test_llvmlite_waits_for_its_lock_unless_the_caller_holds_it():
    caller = threading.Thread(target=llvm.get_process_triple)
    with internals.llvm_lock():
        llvm.get_process_triple()
        caller.start()
        caller.join(0.2)
        assert caller.is_alive()
    caller.join()


def test_machine_code_made_without_the_lock_is_what_llvmlite_would_give():
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine()
    module = llvm.parse_assembly("define i32 @five() { ret i32 5 }", llvm.create_context())
    assert internals.emit_object(machine, module) == machine.emit_object(module)


def test_an_exit_hook_runs_before_threads_are_waited_for():
    script = """
import threading
from ulna.native import internals
exiting = threading.Event()
threading.Thread(target=lambda: print(exiting.wait(30))).start()
internals.before_joining_threads(exiting.set)
"""
    assert output_of(script) == ["True"]


def test_what_is_never_freed_outlives_the_interpreter():
    script = """
import functools, os
from ulna.native import internals
def noisy(word):
    return type("Noisy", (), {"__del__": staticmethod(functools.partial(os.write, 1, word))})()
kept, freed = noisy(b"kept "), noisy(b"freed ")
internals.never_free(kept)
"""
    assert output_of(script) == ["freed"]
