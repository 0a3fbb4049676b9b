import pytest

import ulna
from tests.support.language import write_folder
from ulna.runtime.decoder import Decoder


@pytest.fixture
def load(tmp_path):
    """Writes a decoder's folder, and opens it."""
    return lambda model, files=None, **options: ulna.LanguageModel(write_folder(tmp_path, model, files), **options)


@pytest.fixture
def steps(monkeypatch):
    """For each step of any decoder, the cache's length and the tokens that were fed."""
    seen, step = [], Decoder.step

    def recorded(self, feeds, cache, length, count):
        seen.append((length, feeds["input_ids"][0].tolist()))
        return step(self, feeds, cache, length, count)

    monkeypatch.setattr(Decoder, "step", recorded)
    return seen
