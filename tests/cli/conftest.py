import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from tests.support.onnx import Net
from ulna.cli import main


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str

    @property
    def text(self):
        assert self.status == 0, self.err
        return self.out

    @property
    def json(self):
        return json.loads(self.text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))

    @property
    def complaint(self):
        assert self.status != 0
        assert self.out == ""
        (line,) = self.err.splitlines()
        assert line.startswith("ulna: error: ")
        return line


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that has some small models and arrays."""
    monkeypatch.chdir(tmp_path)
    net = Net()
    Path("negate.onnx").write_bytes(net.build(y=net.Neg(net.input("x", ["batch", 3]))))
    net = Net()
    a, b = (net.input(name, ["batch", "length"]) for name in "ab")
    Path("subtract.onnx").write_bytes(net.build(file=net.Sub(a, b)))
    net = Net()
    Path("picture.onnx").write_bytes(net.build(y=net.Neg(net.input("image", [1, 3, "height", "width"]))))
    np.save("x.npy", np.float32([[1, 2, 3]]))
    np.save("tens.npy", np.float32([[10, 10, 10]]))

    def run(line, *more):
        try:
            status = main([*line.split(), *more])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run
