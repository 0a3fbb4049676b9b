import pytest

from benchmarks import language, language_bench
from tests.support.decoders import decoder
from tests.support.language import write_folder

SMALL = "--models tiny --peers onnxruntime --threads 1 --rounds 1 --prompt-tokens 8 --steps 3 --long-tokens 20"


@pytest.fixture
def arguments(tmp_path):
    """The model's two precisions are the same, and its peer is the one that the tests have."""
    for precision in ("int4", "fp32"):
        write_folder(tmp_path / f"tiny/onnx_{precision}", decoder("grouped"))
    return [str(tmp_path), *SMALL.split(), "--text-tokens", "40"]


def test_each_section_has_its_figures(arguments, capsys):
    assert language.main(arguments) == 0
    printed = capsys.readouterr().out
    rows = [line.split("|")[1:5] for line in printed.splitlines() if "`tiny`" in line]
    divergences = [float(ours) for label, _, ours, _ in rows if "," in label]
    assert divergences == pytest.approx([0, 0], abs=1e-5)
    assert [float(ours) > 0 and float(peer) > 0 for label, _, ours, peer in rows if "," not in label] == [True] * 7
    assert "3 greedy tokens equal ONNX Runtime's" in printed


@pytest.mark.parametrize("section", ["long", "run"])
def test_a_wrong_answer_fails_the_run(arguments, monkeypatch, capsys, section):
    monkeypatch.setattr(language_bench, "relative_error", lambda *_: float("nan"))
    assert language.main([*arguments, "--only", section]) == 1
    assert capsys.readouterr().out == ""
