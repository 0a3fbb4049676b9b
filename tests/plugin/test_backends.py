"""Finding a plug-in's backend, running on it, and what comes of its mistakes."""

import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ulna
from tests.plugin.interpreter import Interpreter
from tests.support.onnx import Net, assert_close, floats

X, WEIGHTS = floats(2, 4), floats(4, 3)
EXPECTED = np.tanh(X @ WEIGHTS)


def dense(rows=2):
    net = Net()
    return net.build(y=net.Tanh(net.MatMul(net.input("x", [rows, 4]), WEIGHTS, name="dense"), name="squash"))


def with_(**members):
    return type("Backend", (Interpreter,), members)


def raising(error):
    def fail(*_):
        raise error

    return fail


def running(workload):
    return with_(compile=lambda *_: workload)


ONLY_PRODUCTS = with_(validate=lambda _, layer: None if layer.op == "matmul" else "it only multiplies")

# Finding it


def test_an_unknown_name_lists_the_installed_and_imports_none(lay_out):
    lay_out("acme", Npu="missing:Npu", Dsp="missing:Dsp")
    with pytest.raises(ulna.Error, match=r"no backend 'npu'; choose from GpuAcc, CpuAcc, CpuRef, Dsp, Npu$"):
        ulna.load(dense(), backends=["npu"])


def test_built_in_backends_need_no_search_and_no_plug_in_module(tmp_path):
    (tmp_path / "net.onnx").write_bytes(dense())
    script = "import sys, ulna; ulna.load('net.onnx', backends=['CpuRef']); print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert not {"ulna.plugin", "ulna.backends.discovery"} & set(result.stdout.split())


def test_a_failed_import_names_the_package(lay_out):
    lay_out("acme", Npu="missing:Npu")
    with pytest.raises(ulna.Error, match=r"importing backend 'Npu' \(missing:Npu of acme\) raised Module") as caught:
        ulna.load(dense(), backends=["Npu", "CpuRef"])
    assert isinstance(caught.value.__cause__, ImportError)


def test_two_packages_cannot_share_a_name(install):
    install(Interpreter)
    install(Interpreter)
    with pytest.raises(ulna.Error, match=r"more than one package has a backend 'Npu': .*vendor0 and .*vendor1"):
        ulna.load(dense(), backends=["Npu"])


def test_a_plug_in_cannot_take_a_name_of_ulnas(lay_out):
    lay_out("acme", CpuRef="missing:Npu", Python="missing:Npu")
    assert_close(ulna.load(dense(), backends=["CpuRef"]).run(X)["y"], EXPECTED)
    with pytest.raises(ulna.Error, match=r"'CpuRef' \(missing:Npu of acme\) cannot be used.*'Python' .* Ulna's own"):
        ulna.load(dense(), backends=["Python"])


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"api_version": (1, 1)}, "needs plug-in API 1.1, but this Ulna has 1.0; upgrade Ulna"),
        ({"api_version": (2, 0)}, "needs plug-in API 2.0, but this Ulna has 1.0; upgrade Ulna"),
        ({"api_version": (0, 0)}, "upgrade the plug-in"),
        ({"api_version": "1.0"}, r"api_version such as \(1, 0\), not '1.0'"),
        ({"compile": None}, "has no method compile"),
        ({"__init__": raising(OSError("no driver"))}, "opening backend 'Npu' .* raised OSError: no driver"),
        ({"validate": raising(KeyError("op"))}, "Npu.validate, given matmul of 'dense', raised KeyError"),
        ({"validate": lambda *_: True}, "gave True; it must give a reason, or None"),
        ({"validate": lambda *_: False}, "gave False; it must give a reason, or None"),
        ({"compile": raising(ValueError("full"))}, "Npu.compile, given MatMul 'dense', .* raised ValueError: full"),
        ({"compile": lambda *_: None}, "gave NoneType; it must give a function"),
    ],
)
def test_a_faulty_backend_fails_the_load_though_another_is_listed(install, members, message):
    install(with_(**members))
    with pytest.raises(ulna.Error, match=message):
        ulna.load(dense(), backends=["Npu", "CpuRef"])


def test_an_older_minor_version_is_taken(install, monkeypatch):
    install(Interpreter)
    monkeypatch.setattr("ulna.backends.discovery.API_VERSION", (1, 3))
    assert_close(ulna.load(dense(), backends=["Npu"]).run(X)["y"], EXPECTED)


def test_with_no_device_the_rest_of_the_list_takes_over(install):
    install(with_(__init__=raising(ulna.DeviceError("no card"))))
    with pytest.warns(RuntimeWarning, match="Npu will not be used: .* no card"):
        assert ulna.load(dense(), backends=["Npu", "CpuRef"]).placement[0].reason == "Npu: it has no usable device"
    with pytest.raises(ulna.DeviceError, match="no card"):
        ulna.load(dense(), backends=["Npu"])


# Among the other backends


def test_it_shows_in_placement_profile_and_dot(install, backend):
    install(ONLY_PRODUCTS)
    model = ulna.load(dense(), backends=["Npu", backend.backend])
    with model.profile() as profile:
        assert_close(model.run(X)["y"], EXPECTED)
    placed = [(each.backends, each.reason) for each in model.placement]
    assert placed == [(("Npu",), "first choice"), ((backend.backend,), "Npu: it only multiplies")]
    event = profile.events[0]
    assert (event.backend, event.kernel, event.operations, event.bytes) == ("Npu", "matmul", 48, 104)
    assert "MatMul on Npu" in model.to_dot()


def test_a_layer_can_be_pinned_to_it_and_the_model_pickled(install):
    install(Interpreter)
    model = pickle.loads(pickle.dumps(ulna.load(dense(), backends=["CpuRef", "Npu"], pin={"squash": "Npu"})))
    assert [each.backends for each in model.placement] == [("CpuRef",), ("Npu",)]
    assert_close(model.run(X)["y"], EXPECTED)


def test_a_partition_that_it_cannot_compile_goes_to_the_next_backend(install):
    install(with_(compile=raising(ulna.UnsupportedError("the weights do not fit"))))
    model = ulna.load(dense(), backends=["Npu", "CpuRef"])
    assert all("the weights do not fit" in each.reason for each in model.placement)
    assert_close(model.run(X)["y"], EXPECTED)


def test_it_can_refuse_dynamic_sizes(install):
    install(with_(validate=lambda _, layer: "it needs fixed sizes" if None in layer.output.shape else None))
    assert ulna.load(dense("rows"), backends=["Npu", "CpuRef"]).placement[0].reason == "Npu: it needs fixed sizes"


def test_it_can_refuse_the_sizes_of_one_run(install):
    install(with_(validate=lambda _, layer: "too many rows" if (layer.output.shape[0] or 0) > 2 else None))
    model = ulna.load(dense("rows"), backends=["Npu"])
    with pytest.raises(ulna.UnsupportedError, match=r"Npu cannot run .* shapes \[\[3, 4\]\]: too many rows"):
        model.run(floats(3, 4))
    assert_close(model.run(X)["y"], EXPECTED)


def test_runs_overlap_inside_it(install):
    together = threading.Barrier(4, timeout=30)
    install(running(lambda x: (together.wait(), np.tanh(x @ WEIGHTS))[1]))
    model, feeds = ulna.load(dense("rows"), backends=["Npu"]), [floats(1 + i % 3, 4, seed=i) for i in range(16)]
    with ThreadPoolExecutor(4) as pool:
        for x, results in zip(feeds, pool.map(model.run, feeds), strict=True):
            assert_close(results["y"], np.tanh(x @ WEIGHTS))


# Its workloads


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ([], "gave 0 results, but must give 1"),
        ((EXPECTED, EXPECTED), "gave 2 results, but must give 1"),
        (None, "gave NoneType as result 0, which must be a NumPy array"),
        (EXPECTED[:1], r"gave float32\[1, 3\] as result 0, which must be float32\[2, 3\]"),
        (EXPECTED.astype(np.float64), r"gave float64\[2, 3\]"),
    ],
)
def test_results_are_checked(install, returned, message):
    install(running(lambda x: returned))
    with pytest.raises(ulna.DeviceError, match=f"Npu's workload for MatMul 'dense', Tanh 'squash' {message}"):
        ulna.load(dense(), backends=["Npu"]).run(X)


@pytest.mark.parametrize(("raised", "kind"), [(OSError, ulna.DeviceError), (ulna.InputError, ulna.InputError)])
def test_its_exception_is_the_cause_of_ulnas(install, raised, kind):
    error = raised("stalled")
    install(running(raising(error)))
    with pytest.raises(kind, match=r"Npu's workload .* stalled") as caught:
        ulna.load(dense(), backends=["Npu"]).run(X)
    assert caught.value.__cause__ is error


def test_it_cannot_write_to_a_feed(install):
    install(running(lambda x: x.fill(0)))
    x = X.copy()
    with pytest.raises(ulna.DeviceError, match="read-only"):
        ulna.load(dense(), backends=["Npu"]).run(x)
    assert x.flags.writeable and np.array_equal(x, X)


def test_the_caller_never_gets_its_buffer(install):
    install(running(lambda x: EXPECTED))
    assert not np.shares_memory(ulna.load(dense(), backends=["Npu"]).run(X)["y"], EXPECTED)
