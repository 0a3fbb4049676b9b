import base64
import gc
import pickle
import weakref

import numpy as np
import onnx
import pytest

import ulna
from tests.support.onnx import Net, assert_close, floats
from tests.support.runtime import dense, dense_of, output_of
from tests.support.sampling import IS_FULL

X = floats(2, 16)


@pytest.mark.parametrize(
    "use",
    [
        lambda model, _: model.run(X),
        lambda model, _: model.submit(X),
        lambda model, _: model.stream(),
        lambda model, _: model.profile(),
        lambda model, _: model.to_dot(),
        lambda model, _: model.__enter__(),
        lambda model, _: pickle.dumps(model),
        lambda _, stream: stream.run(X),
    ],
    ids=["run", "submit", "stream", "profile", "dot", "with", "pickle", "an earlier stream"],
)
def test_a_closed_model_refuses(use):
    with ulna.load(dense(), backends=["CpuRef"]) as model:
        stream = model.stream()
    model.close()
    with pytest.raises(ulna.Error, match="closed"):
        use(model, stream)
    assert [model.inputs[0].name, model.outputs[0].name, model.placement[0].name] == ["x", "y", "dense"]


def test_closing_frees_the_workloads_at_once(backend):
    model = backend.load(dense())
    model.run(X)
    model.submit(X)
    (workload,) = map(weakref.ref, model._linked.executor.workloads())
    gc.disable()
    try:
        model.close()
        assert workload() is None
    finally:
        gc.enable()


GROWTH = """
import gc, os, sys, numpy, ulna
from pathlib import Path

path, backend, cycles, runs = sys.argv[1:]
x = numpy.ones((2, 16), "float32")

def held():
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    files, threads = (len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task"))
    return numpy.array([pages * os.sysconf("SC_PAGE_SIZE"), files, threads])

def growth(step, count):
    for _ in range(count // 5):
        step()
    before = held()
    for _ in range(count):
        step()
    print(*held() - before)

def cycle():
    with ulna.load(path, backends=[backend]) as model:
        model.run(x)

growth(cycle, int(cycles))
model = ulna.load(path, backends=[backend])
growth(lambda: model.run(x), int(runs))
"""


def test_memory_stays_flat_over_many_loads_and_runs(backend, tmp_path):
    """Under 2 MB is under 2 kB a load, and 20 bytes a run. The default run gives the slower backends a tenth."""
    (tmp_path / "model.onnx").write_bytes(dense())
    counts = (1000, 100_000) if IS_FULL or backend.backend == "CpuAcc" else (100, 10_000)
    figures = np.int64(output_of(GROWTH, tmp_path / "model.onnx", backend.backend, *counts)).reshape(2, 3)
    assert (figures <= [2 * 2**20, 0, 0]).all(), figures


FORK = """
import os, sys, threading, numpy, ulna
model, x = ulna.load(sys.argv[1], backends=sys.argv[2:], threads=2), numpy.ones((9000, 16), "float32")
expected, done = model.submit(x).result()["y"], threading.Event()

def keep_running():
    while not done.is_set():
        model.run(x)

for _ in range(5):
    threading.Thread(target=keep_running).start()
for _ in range(8):
    if os.fork() == 0:
        with model:
            results = model.run(x), model.submit(x).result(), model.stream().run(x)
        os._exit(not all((each["y"] == expected).all() for each in results))
    print(os.wait()[1])
done.set()
"""


@pytest.mark.parametrize("name", ["CpuAcc", "CpuRef"])
def test_a_child_that_is_forked_amid_other_runs_can_use_the_model(tmp_path, name):
    (tmp_path / "model.onnx").write_bytes(dense())
    assert output_of(FORK, tmp_path / "model.onnx", name) == ["0"] * 8


FORK_AT = """
import os, signal, sys, threading, time, numpy, ulna
from pathlib import Path

content, x, has_arrived = Path(sys.argv[1]).read_bytes(), numpy.ones((2, 16), "float32"), threading.Event()

def linger(frame, event, _):
    if event == "call" and frame.f_code.co_qualname == sys.argv[2] and not has_arrived.is_set():
        has_arrived.set()
        time.sleep(0.1)

def use():
    streams.append(ulna.load(content).stream())
    streams[0].run(x)

streams = []
threading.setprofile(linger)
threading.Thread(target=use).start()
assert has_arrived.wait(60)
if os.fork() == 0:
    signal.alarm(30)
    use()
    os._exit(0)
print(os.wait()[1])
"""


@pytest.mark.parametrize("function", ["Pool._forget_workers", "JITLibraryBuilder.link", "Model._advance"])
def test_a_child_does_not_wait_for_a_lock_that_another_thread_held(tmp_path, function):
    (tmp_path / "model.onnx").write_bytes(dense())
    assert output_of(FORK_AT, tmp_path / "model.onnx", function) == ["0"]


def test_a_pickle_has_the_model_and_its_options(backend, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(dense())
    model = backend.load(path, outputs=["y", "dense:0"], threads=1)
    content = pickle.dumps(model)
    path.unlink()
    twin = pickle.loads(content)
    assert (twin.outputs, twin.placement) == (model.outputs, model.placement)
    assert_close(twin.run(X)["y"], dense_of(X))


def test_a_pickle_has_the_external_data(tmp_path):
    onnx.save(onnx.load_from_string(dense()), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    content = pickle.dumps(ulna.load(tmp_path / "m.onnx"))
    for path in tmp_path.iterdir():
        path.unlink()
    assert_close(pickle.loads(pickle.dumps(pickle.loads(content))).run(X)["y"], dense_of(X))


def test_a_model_whose_file_has_changed_does_not_pickle_as_another(tmp_path):
    (tmp_path / "model.onnx").write_bytes(dense())
    model, net = ulna.load(tmp_path / "model.onnx"), Net()
    (tmp_path / "model.onnx").write_bytes(net.build(y=net.Neg(net.input("x", [2]))))
    with pytest.raises(ulna.ModelError, match="has changed"):
        pickle.dumps(model)


STORED = """
gASV0wAAAAAAAACMFHVsbmEucnVudGltZS5sb2FkaW5nlIwIdW5waWNrbGWUk5QoQ1YICjpMChYKAXgSBm5lZzA6MBoEbmVnMCIDTmVnChYKBm5lZzA6
MBIBeRoEYWJzMSIDQWJzEgR0ZXN0Wg8KAXgSCgoICAESBAoCCAJiAwoBeUIECgAQFZR9lE59lCiMCGJhY2tlbmRzlF2UKIwGQ3B1QWNjlIwGQ3B1UmVm
lGWMB291dHB1dHOUXZSMBm5lZzA6MJRhjANwaW6UfZSMBG5lZzCUaAlzdXSUUpQu
"""
"""Written by version 0.1.0. It must open in every later one."""


def test_a_stored_pickle_opens():
    model = pickle.loads(base64.b64decode(STORED))
    assert model.placement[0].backends == ("CpuRef",)
    np.testing.assert_array_equal(model.run(np.float32([1, -2]))["neg0:0"], [-1, 2])
