"""A sound that is longer than a fixed input is run piece by piece."""

import os
import shutil
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

from tests.support.batch import records_in
from tests.support.onnx import Net
from ulna.cli import outputs

SAMPLES = np.float32(np.arange(1, 11) / 16)
PIECES = np.pad(SAMPLES, (0, 2)).reshape(3, 4)
SPANS = [{"start": 0, "end": 0.004}, {"start": 0.004, "end": 0.008}, {"start": 0.008, "end": 0.01}]
FLAGS = "--sample-rate 1000 --backends CpuRef"


def model(shape, operator="Neg"):
    net = Net()
    Path("m.onnx").write_bytes(net.build(y=getattr(net, operator)(net.input("x", shape))))


@pytest.fixture(autouse=True)
def sound(command):
    soundfile.write("long.wav", SAMPLES, 1000)


@pytest.mark.parametrize(
    ("shape", "flags", "joined"),
    [
        ([1, 4], "", (3, 4)),
        ([4], "", (3, 4)),
        (["batch", 4], "", (3, 4)),
        ([1, 1, 4], "", (3, 1, 4)),
        ([4, 1], "", (3, 4, 1)),
        ([1, "samples"], "--shape 1,4", (3, 4)),
    ],
)
def test_every_piece_is_run_and_joined_as_a_batch(command, shape, flags, joined):
    model(shape)
    report = command(f"run m.onnx long.wav {FLAGS} {flags} --json").json
    assert report["pieces"] == SPANS
    assert report["outputs"][0]["shape"] == list(joined)
    np.testing.assert_array_equal(report["outputs"][0]["values"], -PIECES.reshape(joined))
    assert command(f"run m.onnx long.wav {FLAGS} {flags} --json --output out.npz").json["pieces"] == SPANS
    with np.load("out.npz") as saved:
        np.testing.assert_array_equal(saved["y"], -PIECES.reshape(joined), strict=True)


def test_a_sound_that_just_fits_has_no_pieces(command):
    model([1, 10])
    outcome = command(f"run m.onnx long.wav {FLAGS} --json")
    assert (list(outcome.json), outcome.err) == (["outputs"], "")


def test_each_piece_is_printed_under_its_time(command):
    model([1, 4])
    Path("labels.txt").write_text("ant\nbee\ncat\ndog")
    blocks = [
        each.splitlines() for each in command(f"run m.onnx long.wav {FLAGS} --labels labels.txt").text.split("\n\n")
    ]
    assert [(lines[0], lines[1].split()[-1]) for lines in blocks] == [
        ("0.000 to 0.004 s", "ant"),
        ("0.004 to 0.008 s", "ant"),
        ("0.008 to 0.010 s", "cat"),
    ]


def test_a_batch_records_every_piece(command):
    model([1, 4])
    Path("labels.txt").write_text("ant\nbee\ncat\ndog")
    os.mkdir("in")
    shutil.copy("long.wav", "in")
    (record,) = records_in(command(f"batch m.onnx in {FLAGS} --labels labels.txt").text)
    assert (record["pieces"], record["outputs"][0]["values"]) == (SPANS, (-PIECES).tolist())
    assert [row[0]["label"] for row in record["outputs"][0]["top"]] == ["ant", "ant", "cat"]


def test_an_output_may_have_another_shape_for_each_piece(command):
    model([4], "NonZero")
    (record,) = command(f"run m.onnx long.wav {FLAGS} --json").json["outputs"]
    assert (record["shape"], record["values"]) == ([3, None], [[0, 1, 2, 3], [0, 1, 2, 3], [0, 1]])
    assert command(f"run m.onnx long.wav {FLAGS} --output out.npz").text
    with np.load("out.npz") as saved:
        assert [saved[f"y/{number}"].tolist() for number in range(3)] == record["values"]


@pytest.mark.parametrize(
    ("other", "expected"), [(SAMPLES[:9], np.pad(SAMPLES[:9], (0, 3)).reshape(3, 4)), (SAMPLES[:4], PIECES[0])]
)
def test_long_sounds_go_in_step_and_a_short_one_is_repeated(command, other, expected):
    soundfile.write("other.wav", other, 1000)
    report = command(f"run subtract.onnx other.wav long.wav --shape 1,4 {FLAGS} --json").json
    assert (report["pieces"], report["outputs"][0]["values"]) == (SPANS, (expected - PIECES).tolist())


def test_long_sounds_of_different_lengths_are_refused(command):
    soundfile.write("other.wav", SAMPLES[:7], 1000)
    assert "do not pair up" in command(f"run subtract.onnx long.wav other.wav --shape 1,4 {FLAGS} --json").complaint


def test_resampled_pieces_leave_no_seam_and_no_end_out(command):
    model([1, 2, 3000])
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, (100_000, 2)).astype(np.float32)
    soundfile.write("long.wav", samples, 44100, "FLOAT")
    assert command("run m.onnx long.wav --backends CpuRef --output out.npz").text
    whole = soxr.resample(samples, 44100, 16000)
    with np.load("out.npz") as saved:
        found = -saved["y"].transpose(0, 2, 1).reshape(-1, 2)
    np.testing.assert_allclose(found, np.pad(whole, ((0, -len(whole) % 3000), (0, 0))), atol=1e-6)


def test_damage_in_a_later_piece_leaves_no_partial_answer(command):
    model([1, 1000])
    soundfile.write("long.wav", np.float32([0] * 5000 + [np.nan]), 1000, "FLOAT")
    assert "NaN" in command(f"run m.onnx long.wav {FLAGS}").complaint


def test_memory_does_not_grow_with_the_sound(command, monkeypatch):
    monkeypatch.setattr(outputs, "_MOST_IN_MEMORY", 1 << 16)
    model([1, 16000])
    line = "run m.onnx long.wav --backends CpuRef --output out.npz"
    assert command(line).text  # for the imports
    soundfile.write("long.wav", np.zeros(4_000_000, np.int16), 16000)
    tracemalloc.start()
    try:
        assert command(line).text
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < os.path.getsize("long.wav") / 3


def test_a_temporary_folder_that_fails_is_no_fault_of_the_file(command, monkeypatch):
    monkeypatch.setattr(outputs, "_MOST_IN_MEMORY", 1)
    monkeypatch.setattr(tempfile, "tempdir", "absent")
    model([1, 4])
    os.mkdir("in")
    shutil.copy("long.wav", "in")
    assert "cannot keep the outputs in absent" in command(f"batch m.onnx in {FLAGS}").complaint


@pytest.mark.parametrize(
    ("batch", "shape", "note"), [(1, [1, 4], "0.000 to 0.004 s of long.wav alone"), ("n", [3, 4], "cut into a batch")]
)
def test_a_command_that_studies_one_run_says_what_it_took(command, batch, shape, note):
    model([batch, 4])
    outcome = command(f"bench m.onnx long.wav {FLAGS} --runs 1 --json")
    assert outcome.json["inputs"][0]["shape"] == shape
    assert note in outcome.err
