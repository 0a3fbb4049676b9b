"""A warm start gives what a cold one does, and is never stale."""

import logging
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
import onnx
import pytest

import ulna
from benchmarks.models import stored_feeds
from tests.models.folder import model_path
from tests.support.model_cache import cache_models
from tests.support.onnx import Net, assert_same_bits, body, floats
from tests.support.onnx_cases import cases
from tests.support.tflite import constant, feed, op
from tests.support.tflite_programs import Program, assign, handle, initializer, read
from ulna.compiled import store
from ulna.importers.model_file import ModelFile
from ulna.runtime.model import time_steps

X, WEIGHTS = floats(3, 128), floats(128, 128, seed=1)


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("ULNA_CACHE_DIR", str(tmp_path / "cache"))
    cache_models(monkeypatch)
    return lambda: list(tmp_path.glob("cache/models/*.ulna"))


@pytest.fixture
def path(tmp_path):
    (tmp_path / "dense.onnx").write_bytes(dense())
    return tmp_path / "dense.onnx"


def dense(weights=WEIGHTS):
    net = Net()
    return net.build(y=net.MatMul(net.input("x", ["batch", 128]), weights))


def load_warm(model, **options):
    with mock.patch.object(ModelFile, "read", side_effect=AssertionError("it was imported again")):
        return ulna.load(model, **options)


def assert_multiplies_by(model, weights):
    np.testing.assert_allclose(model.run(X)["y"], X @ weights, atol=1e-4)


def assert_same_answers(warm, cold, *runs):
    assert (warm.inputs, warm.outputs, warm.placement) == (cold.inputs, cold.outputs, cold.placement)
    for feeds in runs:
        for found, expected in zip(warm.run(feeds).values(), cold.run(feeds).values(), strict=True):
            assert_same_bits(found, expected)


def branch():
    net = Net()
    net.input("x", ["rows", 128])
    product = body("then", {}, lambda net: [net.MatMul("x", WEIGHTS)])
    doubled = body("else", {}, lambda net: [net.Concat("x", "x", axis=0)])
    return net.build(y=net.If(net.input("flag", [], bool), then_branch=product, else_branch=doubled))


def loop():
    net = Net()
    ports = {"round": (np.int64, []), "goes": (bool, []), "h": (np.float32, [3, 128])}
    step = body("step", ports, lambda net, _, goes, h: [goes, net.Tanh(net.MatMul(h, WEIGHTS)), h])
    last, stack = net.Loop(net.input("rounds", [], np.int64), True, net.input("x", [3, 128]), body=step, outputs=2)
    return net.build(last=last, stack=stack)


def measured():
    net = Net()
    x = net.input("x", [None])
    return net.build(y=net.Neg(net.Slice(x, [0], net.ArgMax(x))), shape=net.Shape(x), fixed=net.Identity([1.0, 2.0]))


def of_halves():
    net = Net()
    x = net.input("x", [2], ml_dtypes.bfloat16)
    return net.build(y=net.Add(x, np.array([1, 2], ml_dtypes.bfloat16)))


def broadcast():
    net = Net()
    return net.build(y=net.Add(net.input("a", [None]), net.input("b", [None])))


def unranked():
    net = Net()
    return net.build(y=net.Softmax(net.input("x", None)))


@cases(
    {
        "dynamic batch": (dense, X, X[:1], X[:0]),
        "branch": (branch, {"x": X, "flag": True}, {"x": X, "flag": False}),
        "loop": (loop, {"x": X, "rounds": 3}, {"x": X, "rounds": 0}),
        "measured sizes": (measured, floats(9), floats(40)),
        "bfloat16": (of_halves, [0.5, 3.0]),
        "a dynamic size of 1": (broadcast, {"a": floats(1), "b": floats(5)}),
    }
)
def test_a_warm_start_gives_the_same_bits(row):
    build, *runs = row
    cold = ulna.load(build())
    assert_same_answers(load_warm(build()), cold, *runs)


@pytest.mark.parametrize("name", ["kws_int8", "lstm", "silero_vad"])
def test_a_published_model_starts_warm(name):
    cold = ulna.load(model_path(name))
    assert_same_answers(load_warm(model_path(name)), cold, stored_feeds(model_path(name)))


def test_each_rank_of_an_unranked_input_has_its_entry(entries):
    for x in (X, X[0], X):
        np.testing.assert_allclose(ulna.load(unranked()).run(x)["y"].sum(-1), 1, atol=1e-5)
    assert len(entries()) == 2


def test_a_warm_model_has_its_state_and_its_checks():
    item, variable = feed([0], name="item"), handle("total")
    total = op("ADD", read(variable), op("GATHER", constant(np.float32([1, 10])), item), name="total")
    content = Program(
        [item], [total], [initializer(total=constant(np.float32([0.5]))), assign(variable, total)]
    ).content
    ulna.load(content)
    stream = load_warm(content).stream()
    assert [stream.run([each])["total"].item() for each in (1, 0)] == [10.5, 11.5]
    with pytest.raises(ulna.InputError, match=r"GATHER.*index 7"):
        stream.run([7])


def test_a_warm_model_words_its_errors_and_its_profile_alike():
    def observed(model):
        with pytest.raises(ulna.InputError) as caught:
            model.run({"a": floats(2), "b": floats(3)})
        steps = time_steps(model, {"a": floats(2), "b": floats(2)})
        return str(caught.value), [(str(each.step.kernel), each.step.sources, each.operations) for each in steps]

    assert observed(ulna.load(broadcast())) == observed(load_warm(broadcast()))


def rewrite_unseen(path, content):
    before = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def test_a_file_rewritten_with_the_same_size_and_time_is_noticed(path):
    ulna.load(path)
    rewrite_unseen(path, dense(-WEIGHTS))
    assert_multiplies_by(ulna.load(path), -WEIGHTS)
    assert_multiplies_by(load_warm(dense()), WEIGHTS)


def test_a_file_rewritten_during_a_load_spoils_no_entry(path, entries, monkeypatch):
    monkeypatch.setattr(store.Entry, "recall", lambda *_: rewrite_unseen(path, dense(-WEIGHTS)))
    with pytest.raises(ulna.ModelError, match="has changed"):
        ulna.load(path)
    assert not entries()


def with_external_data(folder, weights):
    folder.mkdir(exist_ok=True)
    model = onnx.load_from_string(dense(weights))
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights")
    return folder / "model.onnx"


def test_external_data_is_part_of_the_model(tmp_path):
    first, second = with_external_data(tmp_path / "a", WEIGHTS), with_external_data(tmp_path / "b", 2 * WEIGHTS)
    assert first.read_bytes() == second.read_bytes()
    ulna.load(first)
    assert_multiplies_by(load_warm(first), WEIGHTS)
    rewrite_unseen(first.with_name("weights"), (-WEIGHTS).tobytes())
    assert_multiplies_by(ulna.load(first), -WEIGHTS)
    assert_multiplies_by(ulna.load(second), 2 * WEIGHTS)


def test_the_cache_does_not_stand_in_for_external_data_that_may_not_be_read(tmp_path):
    model = with_external_data(tmp_path / "a", WEIGHTS)
    ulna.load(model)
    with pytest.raises(ulna.ModelError, match="by its path"):
        ulna.load(model.read_bytes())
    moved = model.with_name("weights").rename(tmp_path / "outside")
    with pytest.raises(ulna.ModelError, match="no file"):
        ulna.load(model)
    model.with_name("weights").symlink_to(moved)
    with pytest.raises(ulna.ModelError, match="outside"):
        ulna.load(model)


@cases(
    {
        "backends": ({"backends": ["CpuAcc"]}, {}),
        "CPU": ({}, {"llvmlite.binding.get_host_cpu_name": lambda: "generic"}),
        "packages": ({}, {"ulna.compiled.store._versions": lambda: ("later",)}),
    }
)
def test_other_circumstances_have_another_entry(row, path, entries, monkeypatch):
    options, patches = row
    ulna.load(path, threads=1)
    for name, value in patches.items():
        monkeypatch.setattr(name, value)
    assert_multiplies_by(ulna.load(path, **{"threads": 1, **options}), WEIGHTS)
    assert len(entries()) == 2


def test_one_entry_serves_any_number_of_threads(entries):
    x = floats(700, 128)
    expected = ulna.load(dense(), threads=2).run(x)["y"]
    for threads in (1, 3, 16):
        assert_same_bits(load_warm(dense(), threads=threads).run(x)["y"], expected)
    assert len(entries()) == 1


@pytest.mark.parametrize("backends", [["CpuAcc", "CpuRef"], ["CpuRef"]], ids="+".join)
def test_a_model_is_cached_whatever_its_placement(backends):
    net = Net()
    best, places = net.TopK(net.MatMul(net.input("x", ["batch", 128]), WEIGHTS), [3], outputs=2)
    content = net.build(best=net.Neg(best), places=places, noise=net.RandomNormal(shape=[3], seed=1.0))
    cold = ulna.load(content, backends=backends)
    assert_same_answers(load_warm(content, backends=backends), cold, X, X[:1])


def test_a_network_is_cached_by_its_calls_and_its_weights(entries):
    def network(weights):
        net = ulna.Network()
        net.output("y", net.fully_connected(net.input("x", ["batch", 128]), weights))
        return net

    for weights, count in ((WEIGHTS, 1), (-WEIGHTS, 2), (WEIGHTS.copy(), 2)):
        assert_multiplies_by(ulna.load(network(weights)), weights)
        assert len(entries()) == count


def test_the_log_has_each_hit_and_the_reason_for_each_miss(tmp_path, entries, caplog, monkeypatch):
    def said(**options):
        caplog.clear()
        ulna.load(path, **options)
        return next(message for message in caplog.messages if "cache" in message)

    caplog.set_level(logging.INFO, "ulna")
    path = with_external_data(tmp_path / "a", WEIGHTS)
    assert said() == "model cache miss: there is no entry"
    assert said() == "model cache hit"
    rewrite_unseen(path.with_name("weights"), (-WEIGHTS).tobytes())
    assert said() == "model cache miss: the model's external data has changed"
    entries()[0].write_bytes(b"cut short")
    assert said().endswith("is damaged")
    monkeypatch.setenv("ULNA_CACHE_MB", "0")
    assert said() == "the model is not cached: the cache is off"


def test_each_instruction_set_has_its_entry(path, entries, monkeypatch):
    from ulna.backends.cpu_acc.target.isa import runnable_isas

    for name in runnable_isas():
        monkeypatch.setenv("ULNA_CPU_ISA", name)
        ulna.load(path)
    assert len(entries()) == len(runnable_isas())


def test_a_signature_is_not_overlooked(path):
    ulna.load(path)
    with pytest.raises(ulna.Error, match="signature is for TFLite"):
        ulna.load(path, signature="serve")


def test_a_model_that_warns_does_so_each_time(path, monkeypatch):
    monkeypatch.setattr("ulna.backends.cpu_acc.CpuAcc.validate", lambda self, node: "not today")
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="will run slowly"):
            ulna.load(path)


def flipped(content, position):
    return content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]


@cases(
    {
        "cut short": lambda content: content[:-5000],
        "a bit of the index": lambda content: flipped(content, 0),
        "a bit of the plan": lambda content: flipped(content, 500),
        "a bit of the weights": lambda content: flipped(content, len(content) - 5000),
    }
)
def test_a_damaged_entry_is_rebuilt(row, path, entries):
    ulna.load(path)
    (entry,) = entries()
    entry.write_bytes(row(entry.read_bytes()))
    with pytest.raises(AssertionError, match="imported again"):
        load_warm(path)
    assert_multiplies_by(ulna.load(path), WEIGHTS)
    assert_multiplies_by(load_warm(path), WEIGHTS)


def test_a_loaded_model_outlives_the_cache(path, tmp_path):
    ulna.load(path)
    model = load_warm(path)
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").write_text("a file is in the way")
    assert_multiplies_by(ulna.load(path), WEIGHTS)
    assert_multiplies_by(model, WEIGHTS)


def in_new_process(path, prelude="", **environment):
    script = f"""
import os, resource, signal, sys
import numpy as np, ulna
{prelude}
print(ulna.load(sys.argv[1]).run(np.ones((1, 128)))["y"].sum(), *sys.modules)
"""
    command = [sys.executable, "-B", "-c", script, path]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def modules_of(process):
    """Once its answer has been checked."""
    assert process.returncode == 0, process.stderr
    total, *modules = process.stdout.split()
    assert float(total) == pytest.approx(WEIGHTS.sum(), abs=1e-2)
    return set(modules)


def test_a_warm_process_imports_no_importer_and_no_pass(path):
    ulna.load(path)
    heavy = {
        "onnx",
        "ml_dtypes",
        "ulna.importers.onnx",
        "ulna.importers.tflite",
        "ulna.compiler",
        "ulna.layers.builder",
        "ulna.backends.cpu_acc.templates",
    }
    assert not heavy & modules_of(in_new_process(path))


def test_an_edit_to_the_compiler_makes_entries_stale_and_one_to_a_command_does_not(path, tmp_path):
    ulna.load(path)
    copy = shutil.copytree(Path(ulna.__file__).parent, tmp_path / "source/ulna")
    (copy / "cli/run.py").write_text("")
    assert "ulna.importers.onnx" not in modules_of(in_new_process(path, PYTHONPATH=str(copy.parent)))
    edited = copy / "compiler/passes/tables.py"
    rewrite_unseen(edited, edited.read_bytes().replace(b"the", b"THE", 1))
    assert "ulna.importers.onnx" in modules_of(in_new_process(path, PYTHONPATH=str(copy.parent)))


NO_ROOM_FOR_WEIGHTS = f"resource.setrlimit(resource.RLIMIT_FSIZE, [{WEIGHTS.nbytes}] * 2)"


def test_a_write_that_runs_out_of_room_only_costs_time(path, tmp_path):
    assert "ulna.importers.onnx" in modules_of(in_new_process(path, NO_ROOM_FOR_WEIGHTS))
    assert not list((tmp_path / "cache/models").iterdir())


def test_a_process_killed_during_a_write_leaves_no_entry(path, tmp_path, entries):
    fatal = "resource.setrlimit(resource.RLIMIT_CORE, [0, 0]); signal.signal(signal.SIGXFSZ, signal.SIG_DFL)"
    assert in_new_process(path, f"{fatal}; {NO_ROOM_FOR_WEIGHTS}").returncode == -signal.SIGXFSZ
    assert list((tmp_path / "cache/models").iterdir())
    assert not entries()
    assert_multiplies_by(ulna.load(path), WEIGHTS)
