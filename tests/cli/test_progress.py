"""The log, and the phase of a long compile, on standard error."""

import logging
import sys
import threading
from pathlib import Path

import pytest

from ulna import cache, log
from ulna.cli import progress
from ulna.cli.terminal import progress_bar, show_status


@pytest.mark.parametrize(("flag", "kinds"), [("", set()), ("-v", {"info"}), ("-vv", {"info", "debug"})])
def test_verbose_prints_the_log_beside_the_results(command, flag, kinds):
    outcome = command(f"run negate.onnx x.npy --json {flag}")
    assert outcome.json
    assert {line.split(": ")[1] for line in outcome.err.splitlines()} == kinds
    assert ("optimizing the graph took" in outcome.err) == bool(flag)
    assert "\r" not in outcome.err
    assert (log.logger.handlers, log.logger.level) == ([], logging.NOTSET)


def test_a_refused_cache_is_one_warning(command, monkeypatch):
    monkeypatch.setattr(cache, "_warnings", {})
    monkeypatch.setenv("ULNA_CACHE_DIR", "x.npy")
    outcome = command("run negate.onnx x.npy")
    (line,) = outcome.err.splitlines()
    assert outcome.text and line.startswith("ulna: warning: ") and "x.npy is not a folder" in line


def test_a_job_resumes_with_or_without_the_log(command):
    Path("in").mkdir()
    Path("x.npy").rename("in/x.npy")
    assert command("batch negate.onnx in --output out.jsonl --json").json["computed"] == 1
    assert command("batch negate.onnx in --output out.jsonl --json -v").json["resumed"] == 1


def test_a_terminal_shows_the_innermost_phase_and_then_the_bar_again(monkeypatch, capsys):
    is_shown = threading.Event()
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(progress, "_TICK_SECONDS", 0.001)
    monkeypatch.setattr(progress, "show_status", lambda text: (show_status(text), "fusing" in text and is_shown.set()))
    with progress.showing_log(0), progress_bar("timing"):
        with log.phase("compiling"), log.phase("fusing"):
            assert is_shown.wait(60)
        assert "ulna-progress" not in [thread.name for thread in threading.enumerate()]
    *earlier, bar, erased, end = capsys.readouterr().err.split("\r")
    assert any(each.startswith("fusing (") for each in earlier)
    assert (bar[:8], erased.strip(), end) == ("timing [", "", "")
