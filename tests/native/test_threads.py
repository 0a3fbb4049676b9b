import threading

import pytest

import ulna
from tests.support.onnx import Net, assert_same_bits, floats
from ulna.native import jit
from ulna.native.threads import compile_all

SOURCES = [str(number) for number in range(20)]


@pytest.mark.parametrize("threads", [1, 2, 40])
def test_objects_come_in_the_order_of_their_sources(threads):
    assert compile_all(str.encode, iter(SOURCES), threads) == [source.encode() for source in SOURCES]


def test_the_caller_does_it_all_if_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert compile_all(str.encode, SOURCES, 4) == [source.encode() for source in SOURCES]


@pytest.mark.parametrize("stage", ["writing", "compiling"])
def test_an_error_reaches_the_caller_and_leaves_no_thread(stage):
    def step(name, source):
        if (name, source) == (stage, "9"):
            raise ValueError(stage)
        return source

    with pytest.raises(ValueError, match=stage):
        compile_all(lambda source: step("compiling", source), (step("writing", each) for each in SOURCES), 3)
    assert "ulna-compiler" not in [thread.name for thread in threading.enumerate()]


def test_a_model_in_many_modules_gives_the_same_bits(monkeypatch):
    net = Net()
    x = net.input("x", [5, 8])
    for width in range(8, 16):
        x = net.Tanh(net.MatMul(x, floats(width, width + 1)))
    content = net.build(y=x)
    monkeypatch.setenv("ULNA_CACHE_MB", "0")
    answers = []
    for characters in (10**9, 1):
        monkeypatch.setattr(jit, "_MODULE_CHARACTERS", characters)
        answers.append(ulna.load(content, threads=4).run(floats(5, 8))["y"])
    assert_same_bits(*answers)
