import ctypes
import threading

import pytest

from ulna.native import jit
from ulna.native.cpu import Baseline
from ulna.native.ir_builder import Function


@pytest.fixture(autouse=True)
def _nothing_is_remembered(monkeypatch):
    monkeypatch.setenv("ULNA_CACHE_MB", "0")
    monkeypatch.setattr(jit, "_compiled_ahead", {})


def summing(factor, *, is_hand_tuned=False):
    """`i64 f(i64 n)`, the sum of `factor * i` for every third `i` below `n`."""
    code = Function(["i64"])
    code.is_hand_tuned = is_hand_tuned
    total = [code.constant(0, "i64")]
    with code.loop(0, code.parameters[0], 3, carry=total) as i:
        total[0] = total[0] + i * factor
    code.result = total[0]
    return code


def results_of(code, n):
    library = jit.Library(code)
    return [ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(address)(n) for address in library.addresses]


@pytest.mark.parametrize("n", [-1, 0, 1, 3, 100])
def test_hand_tuned_functions_share_a_module_with_others_and_agree_with_them(n):
    code = jit.object_code([summing(5), summing(5, is_hand_tuned=True)], Baseline())
    assert (len(code.objects), len(set(code.names))) == (1, 2)
    assert results_of(code, n) == [5 * sum(range(0, n, 3))] * 2


def test_the_objects_do_not_depend_on_the_number_of_threads(monkeypatch):
    monkeypatch.setattr(jit, "_MODULE_CHARACTERS", 1000)
    alone, shared = (jit.object_code(map(summing, range(2, 40)), Baseline(), threads) for threads in (1, 3))
    assert alone == shared
    assert len(alone.objects) > 5
    assert results_of(shared, 4) == [3 * factor for factor in range(2, 40)]


def test_what_was_compiled_ahead_is_not_compiled_again(monkeypatch):
    with jit.compiling_ahead([summing(7)], Baseline()):
        pass
    monkeypatch.delattr(jit, "emit_object")
    assert results_of(jit.object_code([summing(7)], Baseline()), 4) == [21]


def test_an_error_in_the_block_leaves_no_thread():
    with pytest.raises(KeyError), jit.compiling_ahead([summing(7)], Baseline()):
        raise KeyError
    assert "ulna-compiler" not in [thread.name for thread in threading.enumerate()]


def test_with_no_thread_to_spare_nothing_is_compiled_ahead(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with jit.compiling_ahead([summing(7)], Baseline()):
        pass
    assert results_of(jit.object_code([summing(7)], Baseline()), 4) == [21]


def test_a_later_call_compiles_only_the_functions_that_are_new():
    earlier = jit.CompiledFunctions()
    first = jit.object_code(map(summing, [2, 3]), Baseline(), 1, earlier)
    second = jit.object_code(map(summing, [4, 3, 4]), Baseline(), 1, earlier)
    third = jit.object_code(map(summing, [2, 4]), Baseline(), 1, earlier)
    assert second.names[1] == first.names[1]
    assert set(third.objects) == {*first.objects, *second.objects}
    assert [results_of(each, 4) for each in (first, second, third)] == [[6, 9], [12, 9, 12], [6, 12]]
