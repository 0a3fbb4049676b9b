"""Ray looks for cloud services as it starts, so it is started only in a network namespace with nothing but loopback."""

import collections
import contextlib
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from PIL import Image

import ulna
from tests.support.batch import JOB, ULNA, paths_of, records_in, stored
from tests.support.sampling import IS_FULL
from tests.support.targets import lacking
from ulna.cli.batch.on_ray import _Attempts

ISOLATED = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@pytest.fixture
def on_ray():
    if not IS_FULL:
        pytest.skip("starts Ray; run make test-full")
    if importlib.util.find_spec("ray") is None:
        lacking("Ray", "pip install '.[ray]'")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        lacking("a network namespace", "install util-linux and iproute2, and allow user namespaces")
    # The path of a socket must be short, and pytest's folders are not.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        environment = {**os.environ, "RAY_USAGE_STATS_ENABLED": "0", "RAY_ADDRESS": "local", "RAY_TMPDIR": scratch}
        environment["HOME"] = scratch
        yield lambda line, **variables: subprocess.run(
            [*ISOLATED, *ULNA, *line.split(), "--ray", "--workers", "2"],
            env=environment | variables,
            capture_output=True,
            text=True,
            timeout=600,
        )


@pytest.fixture
def alone(command):
    """The outcome of a job without Ray, on pictures of which one is bad."""
    os.makedirs("in/sub")
    for number, name in enumerate(["a\nb", "caf\udce9", "café", *(f"sub/{each}" for each in range(40))]):
        Image.new("RGB", (2, 2), (number, 0, 0)).save(f"in/{name}", "PNG")
    Path("in/sub/30").write_text("words")
    return command("batch picture.onnx in")


def messages(text):
    return [re.sub(r"in [\d.]+ s$", "", line) for line in text.splitlines() if line.startswith("ulna: ")]


def test_ray_prints_the_same_records_and_messages(on_ray, alone):
    result = on_ray("batch picture.onnx in")
    assert (result.returncode, result.stdout) == (1, alone.out), result.stderr
    assert messages(result.stderr) == messages(alone.err)


def test_ray_resumes_a_job_that_began_without_it(on_ray, alone):
    lines = alone.out.splitlines(keepends=True)
    Path("out.jsonl").write_text("".join(lines[:5])[:-20])
    result = on_ray("batch picture.onnx in --output out.jsonl --json")
    assert Path("out.jsonl").read_text() == alone.out, result.stderr
    assert json.loads(result.stdout).items() >= {"files": 43, "computed": 38, "resumed": 4, "failed": 1}.items()


def test_more_gpu_workers_than_gpus_all_run(on_ray, alone):
    """Ray is told that there is a GPU. The workers find none of that name, and go on with the CPU."""
    line = "batch picture.onnx in --backends GpuAcc,CpuAcc --opencl-device 99"
    result = on_ray(line, RAY_OVERRIDE_RESOURCES='{"GPU": 1}')
    assert [each.get("outputs") for each in records_in(result.stdout)] == [
        each.get("outputs") for each in records_in(alone.out)
    ], result.stderr


CRASHING = """
import os, signal, sys
def crash(event, arguments):
    if event == "open" and str(arguments[0]).endswith("sub/17"):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(crash)
"""


def test_a_file_that_kills_its_worker_fails_alone(on_ray, alone):
    Path("sitecustomize.py").write_text(CRASHING)
    result = on_ray("batch picture.onnx in", PYTHONPATH=os.pathsep.join([os.getcwd(), *sys.path]))
    found, expected = records_in(result.stdout), records_in(alone.out)
    place = paths_of(expected).index("sub/17")
    assert "workers died on it" in found.pop(place)["error"], result.stderr
    assert found == expected[:place] + expected[place + 1 :]


class Death(BaseException):
    """Stands for the end of a worker's process."""


@pytest.fixture
def ray(monkeypatch):
    """A stand-in with one block and one worker, which is replaced when it dies. Ray itself is not started."""

    def run_blocks(**options):
        (worker_class,), asked = rows.map_batches.call_args
        paths = [path for item in ray.data.from_items.call_args.args[0] for path in json.loads(item["json"])]
        for _ in range(100):
            with contextlib.suppress(Death):
                return list(worker_class(*asked["fn_constructor_args"])({"json": [json.dumps(paths)]}))
        pytest.fail("the block is retried for ever")

    ray, attempts = mock.MagicMock(get=lambda value: value), _Attempts()
    ray.exceptions.RayError = ArithmeticError
    actor = ray.remote.return_value.return_value.remote.return_value
    actor.begin.remote, actor.finish.remote = attempts.begin, attempts.finish
    rows = ray.data.from_items.return_value
    rows.map_batches.return_value.iter_batches = run_blocks
    for name in ("ray", "ray.data"):
        monkeypatch.setitem(sys.modules, name, ray)
    monkeypatch.setattr(os, "environ", {**os.environ, "RAY_ADDRESS": "", "RAY_USAGE_STATS_ENABLED": "1"})
    return ray


def test_a_local_ray_has_no_dashboard_and_reports_no_usage(command, arrays, ray, monkeypatch):
    ray.init.side_effect = ConnectionError("refused")
    monkeypatch.setattr("ulna.cli.batch.on_ray.default_threads", lambda: 7)
    arrays(4)
    assert command("batch negate.onnx in --ray --workers 3").complaint.endswith("Ray failed: refused")
    (address,), options = ray.init.call_args
    assert (address, options["include_dashboard"], options["num_cpus"]) == ("local", False, 6)
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"


def test_a_worker_gives_the_lines_of_a_job_without_ray(command, arrays, ray):
    arrays(3)
    assert command("batch negate.onnx in --ray").text == command("batch negate.onnx in").text


@pytest.mark.parametrize(("lives", "failed"), [({1: 99}, [1]), ({0: 99, 3: 99}, [0, 3]), ({2: 2}, [])])
def test_only_a_file_that_keeps_killing_is_given_up(command, arrays, ray, monkeypatch, lives, failed):
    def dying(model, feeds):
        if deaths[number := int(feeds["x"][0, 0])] < lives.get(number, 0):
            deaths[number] += 1
            raise Death
        return run(model, feeds)

    names, run, deaths = arrays(4), ulna.Model.run, collections.Counter()
    monkeypatch.setattr(ulna.Model, "run", dying)
    for _ in range(2):
        assert command(JOB, "--ray").status == bool(failed)
        assert [(each["path"], "outputs" in each) for each in stored()] == [
            (name, number not in failed) for number, name in enumerate(names)
        ]
    assert deaths.total() <= 1 + 2 * len(lives)


def test_a_model_that_kills_its_workers_ends_the_job(command, arrays, ray, monkeypatch):
    monkeypatch.setattr("ulna.cli.batch.on_ray.load_model", mock.Mock(side_effect=Death))
    arrays(2)
    assert "keep dying as they load negate.onnx" in command("batch negate.onnx in --ray").complaint


@pytest.mark.parametrize(
    ("backends", "is_cpu", "resources", "share"),
    [
        ("GpuAcc,CpuRef", False, {"CPU": 8, "GPU": 4}, 1),
        ("GpuAcc,CpuRef", False, {"CPU": 8, "GPU": 2}, 1 / 2),
        ("GpuAcc,CpuRef", False, {"CPU": 8, "GPU": 1}, 1 / 3),
        ("GpuAcc,CpuRef", False, {"CPU": 8}, None),
        ("GpuAcc,CpuRef", False, {"CPU": 1, "GPU": 4}, None),
        ("GpuAcc,CpuRef", True, {"CPU": 8, "GPU": 4}, None),
        ("CpuRef", False, {"CPU": 8, "GPU": 4}, None),
    ],
)
@pytest.mark.filterwarnings("default:GpuAcc will not be used")
def test_gpu_workers_ask_for_what_the_cluster_has(
    command, arrays, ray, monkeypatch, backends, is_cpu, resources, share
):
    ray.nodes.return_value = [
        {"Alive": True, "Resources": resources},
        {"Alive": False, "Resources": {"CPU": 8, "GPU": 8}},
    ]
    monkeypatch.setattr("ulna.cli.batch.on_ray._is_cpu", lambda device: is_cpu)
    monkeypatch.setitem(os.environ, "ULNA_OPENCL_DEVICE", "absent")
    arrays(3)
    assert command(f"batch negate.onnx in --ray --workers 3 --threads 2 --backends {backends}").text
    assert ray.data.from_items.return_value.map_batches.call_args.kwargs.get("num_gpus") == share
