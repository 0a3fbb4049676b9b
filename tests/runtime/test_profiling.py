import itertools
import json
import re
import time

import pytest

import ulna
from tests.support.onnx import Net, assert_close, floats
from tests.support.runtime import counter, dense, dense_of

X = floats(5, 16)


def test_events_say_what_ran_where_and_when(backend):
    model, start = backend.load(dense()), time.perf_counter()
    model.run(X)
    with model.profile() as profile:
        assert_close(model.run(X)["y"], dense_of(X))
        model.submit(X).result()
    elapsed = time.perf_counter() - start
    model.run(X)
    events = profile.events
    assert {event.run for event in events} == {0, 1}
    assert len({event.thread for event in events}) == 2
    assert {event.backend for event in events} == {backend.backend}
    assert {layer for event in events for layer in event.layers} == {"dense", "shift", "relu"}
    (product,) = (event for event in events if event.run == 0 and "dense" in event.layers)
    assert product.operations == 2 * 5 * 16 * 8
    assert product.bytes >= 4 * (5 * 16 + 16 * 8 + 5 * 8)
    moments = [0, *(moment for event in events for moment in (event.start, event.start + event.seconds)), elapsed]
    assert moments == sorted(moments)
    assert all(event.seconds > 0 for event in events)


def test_a_kernel_that_is_not_launched_has_no_event(gpu):
    model = gpu.load(dense())
    with model.profile() as profile:
        model.run(X[:0])
    assert profile.events == ()


def test_nothing_is_timed_once_the_block_has_ended(monkeypatch):
    model = ulna.load(dense())
    with model.profile():
        model.run(X)
    monkeypatch.setattr("ulna.runtime.model.perf_counter", None)
    monkeypatch.setattr("ulna.backends.cpu_acc.execution.workload.CpuMemory.time_steps", None)
    assert_close(model.run(X)["y"], dense_of(X))


def test_profiles_may_nest_and_leave_out_a_run_that_fails():
    model = ulna.load(dense())
    with model.profile() as outer:
        model.run(X)
        with model.profile() as inner, pytest.raises(ulna.InputError):
            model.stream().run(X)
            model.run(X[0])
    assert [len({event.run for event in each.events}) for each in (outer, inner)] == [2, 1]


def test_each_round_of_a_loop_has_events_and_the_table_adds_them_up():
    model = ulna.load(counter(), backends=["CpuRef"])
    with model.profile() as profile:
        model.run(3)
        model.run(5)
    assert sum(event.layers == ("loop/add0",) for event in profile.events) == 8
    assert re.search(r"%\s+4\s.*CpuRef\s+Map.*loop/add0$", profile.to_table(), re.MULTILINE)


@pytest.fixture(scope="module")
def profile():
    net = Net()
    model = ulna.load(net.build(y=net.Neg(net.Abs(net.input("x", [5, 16]), name='a"\x1b[2J'))), backends=["CpuRef"])
    with model.profile() as profile:
        for _ in range(3):
            model.run(X)
    return profile


def test_the_table_keeps_names_from_steering_the_terminal(profile):
    header, first, _, footer = profile.to_table().splitlines()
    assert header.split() == ["ms", "share", "calls", "GOP/s", "GB/s", "backend", "kernel", "layers"]
    assert first.endswith(r'a"\x1b[2J')
    assert footer.startswith("mean of 3: ")


def test_the_trace_nests_kernels_in_their_runs(profile):
    slices = json.loads(profile.to_chrome_trace())["traceEvents"]
    assert [(each["ph"], each["cat"]) for each in slices] == [("X", "Ulna"), ("X", "CpuRef"), ("X", "CpuRef")] * 3
    run, first, second = slices[3:6]
    assert run["ts"] <= first["ts"] < second["ts"] + second["dur"] <= run["ts"] + run["dur"]
    assert (first["args"]["layers"], first["dur"]) == (['a"\x1b[2J'], profile.events[2].seconds * 1e6)


def children(event, kind):
    return {key.rpartition("_#")[0]: each for key, each in event.items() if key != "type" and each["type"] == kind}


def test_arm_nns_shape_has_a_sample_for_each_run(profile):
    (root,) = children(json.loads(profile.to_armnn_json())["ArmNN"], "Event").items()
    phases = children(root[1], "Event")
    assert [root[0], *phases] == ["inference_measurements", "PrepareInputs", "PrepareOutputs", "Execute"]
    workloads = [each for key, each in phases["Execute"].items() if re.fullmatch(r"CpuRef_.*_Execute_#\d+", key)]
    assert len(workloads) == 2
    for event in itertools.chain([root[1]], phases.values(), workloads):
        measurements = children(event, "Measurement")
        assert list(measurements) == ["Wall clock time", "Wall clock time (Start)", "Wall clock time (Stop)"]
        assert all(
            each["unit"] == "us" and len(each["raw"]) == 3 and min(each["raw"]) >= 0 for each in measurements.values()
        )


def test_an_empty_profile_has_reports():
    profile = ulna.load(dense()).profile()
    assert (profile.events, profile.to_table()) == ((), "no run was profiled")
    assert json.loads(profile.to_chrome_trace())["traceEvents"] == []
    assert json.loads(profile.to_armnn_json()) == {"ArmNN": {}}


def test_names_have_the_sizes_of_the_run_and_a_report_their_range(backend):
    net = Net()
    model = backend.load(net.build(y=net.Relu(net.MatMul(net.input("x", ["rows", 16]), floats(16, 8)))))
    with model.profile() as profile:
        for rows in (37, 101):
            model.run(floats(rows, 16))
    for run, rows in enumerate(("37", "101")):
        names = [event.kernel for event in profile.events if event.run == run]
        assert f"[{rows}, " in names[0]
        assert not any("rows" in name for name in names)
    assert "[37..101, " in profile.to_table()
    assert "[37..101, " in profile.to_armnn_json()
