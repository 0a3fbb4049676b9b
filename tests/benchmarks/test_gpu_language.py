import pytest

from benchmarks import gpu_language
from tests.support.decoders import bigram_decoder
from tests.support.language import write_folder
from tests.support.onnx import floats


@pytest.fixture
def arguments(tmp_path, monkeypatch, gpu):
    write_folder(tmp_path / "tiny/onnx_int4", bigram_decoder(floats(264, 264)))
    monkeypatch.setattr(gpu_language, "in_own_process", lambda function, *given: function(*given))
    return [str(tmp_path), "--models", "tiny", "--prompt-tokens", "8", "--steps", "3", "--without-pytorch"]


def test_it_gives_the_rates(arguments, capsys):
    assert gpu_language.main(arguments) == 0
    (row,) = (line.split("|") for line in capsys.readouterr().out.splitlines() if "`tiny`" in line)
    assert float(row[3]) > 0 and float(row[4]) > 0


def test_a_wrong_answer_fails_the_run(arguments, monkeypatch, capsys):
    monkeypatch.setattr(gpu_language, "_expected", lambda *_: floats(2, 264, seed=5))
    assert gpu_language.main(arguments) == 1
    assert capsys.readouterr().out == ""


def test_a_missing_file_is_named(arguments, capsys):
    with pytest.raises(SystemExit):
        gpu_language.main(arguments[:-1])
    assert "config.json is missing" in capsys.readouterr().err
