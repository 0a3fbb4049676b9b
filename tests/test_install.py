"""Ulna as a user gets it: installed into a new environment, and run away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.models.folder import input_path, model_path
from tests.support.language import END, reciter, write_folder
from tests.support.sampling import IS_FULL

pytestmark = pytest.mark.skipif(not IS_FULL, reason="downloads every dependency; run make test-full")

CHECKOUT = Path(__file__).resolve().parents[1]


def output_of(*command, folder):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def wheel(folder):
    output_of(sys.executable, "-m", "build", "--wheel", "--outdir", folder, CHECKOUT, folder=folder)
    (built,) = folder.glob("ulna-*-py3-none-any.whl")
    return built


def git_url(folder):
    """This installs the last commit, not the working tree."""
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_a_plain_install_classifies_a_photo(source, tmp_path):
    files = [model_path("mobilenet_v2_int8"), input_path("parrot.jpg"), "--labels", input_path("imagenet_labels.txt")]
    scripts = tmp_path / "venv" / "bin"
    output_of(sys.executable, "-m", "venv", scripts.parent, folder=tmp_path)
    output_of(scripts / "pip", "install", source(tmp_path), folder=tmp_path)

    assert "macaw" in output_of(scripts / "ulna", "run", *files, folder=tmp_path).splitlines()[0]
    for data in ("py.typed", "cli/profile/page.css", "cli/profile/page.js"):
        assert list(scripts.parent.glob(f"lib/*/site-packages/ulna/{data}")), data
    installed = output_of(scripts / "pip", "freeze", folder=tmp_path).lower()
    assert not [peer for peer in ("litert", "onnxruntime", "openvino") if peer in installed]


def test_the_extra_generates_text(tmp_path):
    scripts, model = tmp_path / "venv" / "bin", write_folder(tmp_path / "model", reciter("Paris", END))
    output_of(sys.executable, "-m", "venv", scripts.parent, folder=tmp_path)
    output_of(scripts / "pip", "install", f"{wheel(tmp_path)}[generate]", folder=tmp_path)
    assert output_of(scripts / "ulna", "generate", model, "Where?", folder=tmp_path) == "Paris\n"
