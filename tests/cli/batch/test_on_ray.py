"""Ray looks for cloud services as it starts, so it is started only in a network namespace with nothing but loopback."""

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

from tests.support.batch import ULNA
from tests.support.sampling import IS_FULL
from tests.support.targets import lacking
from ulna.cli import batch
from ulna.cli.batch.job import Outcome
from ulna.cli.batch.on_ray import _Worker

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
        yield lambda line: subprocess.run(
            [*ISOLATED, *ULNA, *line.split(), "--ray", "--workers", "2"],
            env=environment,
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


def test_a_local_ray_has_no_dashboard_and_reports_no_usage(command, arrays, monkeypatch):
    """Ray itself is not started."""

    def init(address, **options):
        asked.append(
            (address, options["include_dashboard"], options["num_cpus"], os.environ["RAY_USAGE_STATS_ENABLED"])
        )
        raise ConnectionError("refused")

    asked, ray = [], mock.MagicMock(init=init)
    ray.exceptions.RayError = ArithmeticError
    for name in ("ray", "ray.data"):
        monkeypatch.setitem(sys.modules, name, ray)
    monkeypatch.setattr(os, "environ", {**os.environ, "RAY_ADDRESS": "", "RAY_USAGE_STATS_ENABLED": "1"})
    monkeypatch.setattr("ulna.cli.batch.on_ray.default_threads", lambda: 7)
    arrays(4)
    assert command("batch negate.onnx in --ray --workers 3").complaint.endswith("Ray failed: refused")
    assert asked == [("local", False, 6, "0")]


def test_a_worker_gives_the_lines_of_a_job_without_ray(command, arrays, monkeypatch):
    """Ray itself is not started."""

    def on_one_worker(job, paths):
        worker = _Worker(job.options, job.labels, job.identity, os.getcwd())
        for row in worker({"json": [json.dumps(path) for path in paths]}):
            yield Outcome(*json.loads(row["json"][0]))

    arrays(3)
    monkeypatch.setattr(batch, "require_ray", lambda: None)
    monkeypatch.setattr(batch, "outcomes_on_ray", on_one_worker)
    assert command("batch negate.onnx in --ray").text == command("batch negate.onnx in").text
