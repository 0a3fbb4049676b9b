"""Reading the results of `ulna batch`."""

import json
import sys
from pathlib import Path

ULNA = [sys.executable, "-m", "ulna"]
JOB = "batch negate.onnx in --output out.jsonl"


def records_in(text):
    assert text.endswith("\n")
    return [json.loads(line) for line in text.splitlines()]


def stored(name="out.jsonl"):
    return records_in(Path(name).read_text())


def paths_of(records):
    return [record["path"] for record in records]


def counts(outcome):
    summary = json.loads(outcome.out)
    assert summary.pop("seconds") > 0
    return summary
