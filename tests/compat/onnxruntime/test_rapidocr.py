"""The `rapidocr-onnxruntime` package, as it is published, with its three models."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from tests.support.sampling import IS_FULL
from tests.support.targets import lacking, require_opencl

LINES = ["Kernels", "MobileNet-224", "Upside down"]


@pytest.fixture(scope="module")
def picture(tmp_path_factory):
    """The last line is turned over, so that the text depends on the model that finds a line's direction too."""
    page = Image.new("RGB", (400, 240), "white")
    for row, line in enumerate(LINES):
        strip = Image.new("RGB", (400, 80), "white")
        ImageDraw.Draw(strip).text((200, 40), line, "black", ImageFont.load_default(36), anchor="mm")
        page.paste(strip.rotate(180 if line is LINES[-1] else 0), (0, 80 * row))
    path = tmp_path_factory.mktemp("ocr") / "page.png"
    page.save(path)
    return path


def read(picture, *launcher, **environment):
    command = [sys.executable, *launcher, Path(__file__).with_name("read_text.py"), picture]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if "ImportError: lib" in done.stderr:
        lacking(f"a library of OpenCV's ({done.stderr.splitlines()[-1]})", "make opencv")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def expected(picture):
    if importlib.util.find_spec("rapidocr_onnxruntime") is None:
        lacking("rapidocr-onnxruntime", "install the test extra, on Python 3.11 or 3.12")
    report = read(picture)
    assert (report["texts"], report["backends"], report["has_native_module"]) == (LINES, [], True)
    return report


@pytest.mark.parametrize("backend", ["CpuAcc", "CpuRef", "GpuAcc"] if IS_FULL else ["CpuAcc"])
def test_it_reads_the_same_text_on_ulna(picture, expected, backend):
    if backend == "GpuAcc":
        require_opencl()
    found = read(picture, "-m", "ulna.compat", ULNA_BACKENDS="" if backend == "CpuAcc" else backend)
    assert found["texts"] == expected["texts"]
    assert found["boxes"] == expected["boxes"]
    np.testing.assert_allclose(found["scores"], expected["scores"], atol=1e-4)
    assert found["backends"] == [[backend]] * 3
    assert not found["has_native_module"]
