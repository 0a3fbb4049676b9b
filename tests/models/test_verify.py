"""`ulna verify` raises no false alarm on a published model."""

import pytest

from tests.models.folder import model_path
from tests.models.table import MODELS
from tests.support.sampling import IS_FULL
from ulna.cli import main


@pytest.mark.parametrize("name", MODELS if IS_FULL else ["silero_vad"])
def test_a_published_model_passes(name, capsys):
    path = model_path(name)
    assert main(["verify", str(path), str(path.with_suffix(".npz"))]) == 0
    assert "CpuAcc matches CpuRef" in capsys.readouterr().out
