"""What ULNA_DUMP writes."""

import dataclasses
import re

import pytest

import ulna
from tests.support.model_cache import cache_models
from tests.support.onnx import Net, assert_close, floats
from tests.support.runtime import counter, dense, dense_of
from ulna.backend import Traits
from ulna.backends.gpu_acc import GpuAcc
from ulna.compiler import pipeline
from ulna.ir import ops
from ulna.native.jit import compile_module

TRAITS = {"CpuRef": Traits.NONE, "CpuAcc": Traits.ALL, "GpuAcc": GpuAcc.traits}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ULNA_DUMP", str(tmp_path / "dump"))
    return tmp_path / "dump"


def texts(folder, pattern):
    return [path.read_text() for path in sorted(folder.glob(pattern))]


def test_each_stage_is_written_in_order(backend, folder):
    assert_close(backend.load(dense()).run(floats(5, 16))["y"], dense_of(floats(5, 16)))
    passes = pipeline.passes(TRAITS[backend.backend])
    graphs = [f"graph-{stage}.txt" for stage in ("import", *(each.__name__ for each in passes))]
    kernels = {"CpuAcc": ["fused.txt", "kernel.ll"], "GpuAcc": ["fused.txt", "kernel.cl"], "CpuRef": []}
    assert [*dict.fromkeys(path.name[5:] for path in sorted(folder.iterdir()))] == graphs + kernels[backend.backend]
    assert all("MatMul 'dense'" in text for text in texts(folder, "*"))


def test_a_fused_kernel_reads_as_its_formula_and_its_code_compiles(folder):
    net = Net()
    model = net.build(y=net.ReduceSum(net.Neg(net.input("x", [3, 50])), [1], keepdims=0))
    ulna.load(model)
    (fused,), (code,) = texts(folder, "*fused.txt"), texts(folder, "*.ll")
    assert re.findall(r"= (.*)", fused) == ["b0[50*i0 + k0]", "neg(t0)", "fold add of t1 over [50]", "t2"]
    assert compile_module(code)


def test_bodies_are_written_in_their_graph_and_by_themselves(folder):
    ulna.load(counter(), backends=["CpuRef"])
    assert "\n  body\n    input" in texts(folder, "*graph-import.txt")[0]
    assert len(texts(folder, "*body-*")) == 1 + len(pipeline.passes(Traits.NONE))


def test_a_cached_model_is_compiled_again_and_nothing_is_overwritten(folder, monkeypatch):
    cache_models(monkeypatch)
    monkeypatch.setenv("ULNA_CACHE_DIR", str(folder.parent / "cache"))
    with monkeypatch.context() as patch:
        patch.delenv("ULNA_DUMP")
        ulna.load(dense())
    assert any(folder.parent.glob("cache/models/*"))
    folder.mkdir()
    (folder / "0007-notes").write_text("the user's")
    for _ in range(2):
        ulna.load(dense())
    assert texts(folder, "*")[0] == "the user's"
    assert len(texts(folder, "*.ll")) == 2


def test_a_models_names_stay_text(folder):
    net, name = Net(), "../\x1b[2J\n@name{}"
    ulna.load(net.build(**{f"{name}y": net.Neg(net.input(name, [name, 3]), name=name)}))
    assert [*folder.parent.iterdir()] == [folder]
    assert all(re.fullmatch(r"\d{4}-[a-z_-]+\.(txt|ll)", path.name) for path in folder.iterdir())
    assert not any("\x1b" in text or "\n@name" in text for text in texts(folder, "*"))


def test_a_faulty_pass_is_the_last_one_written(folder, monkeypatch):
    def faulty(graph):
        (port,) = graph.outputs
        node = dataclasses.replace(port.node, op=ops.Transpose((0, 0)), inputs=(port.node,))
        return dataclasses.replace(graph, outputs=(dataclasses.replace(port, node=node),))

    monkeypatch.setattr(pipeline, "passes", lambda _: [faulty])
    with pytest.raises(AssertionError, match="cannot take"):
        ulna.load(dense())
    assert max(folder.iterdir()).name == "0002-graph-faulty.txt"


def test_composites_pass_the_verifier_until_they_are_expanded(folder):
    net = Net()
    ulna.load(net.build(y=net.Softmax(net.input("x", [2, 3]))), backends=["CpuRef"])
    before, after = texts(folder, "*import.txt") + texts(folder, "*expand_composites.txt")
    assert "= Softmax(" in before and "= Softmax(" not in after


def test_a_folder_that_cannot_be_written_is_an_error(folder):
    folder.write_text("a file is in the way")
    with pytest.raises(ulna.Error, match="ULNA_DUMP"):
        ulna.load(dense())
