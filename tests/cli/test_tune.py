import sys
from pathlib import Path

import pytest

from tests.support.tuning import Fake, Stage, negations


@pytest.fixture
def stage(gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("ULNA_CACHE_DIR", str(tmp_path / "cache"))
    return Stage([Fake(30), Fake(1, "wrong"), Fake(10)]).install(monkeypatch)


def test_the_table_has_each_layers_times_and_winner(command, stage):
    Path("three.onnx").write_bytes(negations([40], [40], [4]))
    outcome = command("tune three.onnx --seconds 1")
    assert outcome.text.splitlines() == [
        "kernel           uses  before, us  after, us  tried  winner",
        f"map float32[40]     2        30.0       10.0    3/3  {Fake(10)}",
        "map float32[4]      1           -          -    0/3  not tuned: time ran out",
        "",
        "these layers took 0.060 ms, and now 0.020",
        "schedules rejected: 1; --json says why",
        "schedules left untried: 3; tune again to go on",
    ]
    assert outcome.err == ""


def test_json_has_every_trial(command, stage):
    (layer,) = command("tune negate.onnx --json").json["layers"]
    assert (layer["names"], layer["winner"], layer["untried"]) == (["neg0"], repr(Fake(10)), [])
    assert [trial["schedule"] for trial in layer["trials"]] == list(map(repr, stage.schedules))
    assert [trial["us"] for trial in layer["trials"]] == pytest.approx([30, None, 10])
    assert "relative error" in layer["trials"][1]["rejected"]


@pytest.mark.parametrize(("words", "size"), [("", 64), ("--shape 5,3", 5), ("x.npy", 1)])
def test_inputs_say_which_sizes_to_tune_for(command, stage, words, size):
    (layer,) = command(f"tune negate.onnx --json {words}").json["layers"]
    assert [each["size"] for each in layer["sizes"]] == [size]


def test_an_input_with_no_rank_needs_a_shape(command, stage):
    Path("shapeless.onnx").write_bytes(negations(None))
    assert "--shape" in command("tune shapeless.onnx").complaint
    assert repr(Fake(10)) in command("tune shapeless.onnx --shape 2,3").text


def test_a_model_with_no_choices_says_so(command, stage):
    stage.schedules = [Fake(30)]
    assert "no layer" in command("tune negate.onnx").text


def test_a_terminal_gets_a_progress_bar(command, stage, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    *_, full, erased, end = command("tune negate.onnx").err.split("\r")
    assert full == f"tuning [{'#' * 30}] 100%"
    assert (erased.strip(), end) == ("", "")


def test_ctrl_c_ends_it_quietly(command, stage):
    stage.interrupted_at = 0
    outcome = command("tune negate.onnx")
    assert (outcome.status, outcome.out, outcome.err) == (130, "", "")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        *((f"--seconds {text}", "not a number of seconds") for text in ("0", "-1", "nan", "inf", "soon")),
        ("--backends CpuAcc", "unrecognized"),
        ("--precision float8", "invalid choice"),
        ("--shape 2,4", "does not fit"),
        ("--opencl-device absent", "no usable OpenCL device"),
    ],
)
def test_bad_options(command, stage, words, complaint):
    assert complaint in command(f"tune negate.onnx {words}").complaint


def test_it_does_not_start_if_the_winners_would_be_lost(command, monkeypatch):
    monkeypatch.setenv("ULNA_CACHE_DIR", "x.npy/cache")
    assert "x.npy is not a folder" in command("tune negate.onnx").complaint


def test_it_needs_the_cache(command, monkeypatch):
    monkeypatch.setenv("ULNA_CACHE_MB", "0")
    assert "ULNA_CACHE_MB" in command("tune negate.onnx").complaint
