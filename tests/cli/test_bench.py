import argparse

import numpy as np
import pytest

from ulna import Quantization, TensorInfo
from ulna.cli.readers.inputs import made_up_feeds


def test_figures_are_consistent(command):
    figures = command("bench negate.onnx x.npy --runs 7 --threads 1 --backends CpuRef --json").json
    assert (figures["runs"], figures["threads"], figures["backends"]) == (7, 1, ["CpuRef"])
    assert not figures["made_up_inputs"]
    assert 0 < figures["median_ms"] <= figures["p90_ms"]
    assert figures["load_ms"] > 0
    assert figures["peak_memory_bytes"] > 1e7, "Python and NumPy alone take more"


def test_text_names_each_figure(command):
    text = command("bench negate.onnx --runs 2").text
    assert all(word in text for word in ("load", "median", "p90", "peak memory", "x [1, 3] (made up)"))


@pytest.mark.parametrize(
    "flags", ["--shape 2,5", "--shape a=2x5 --shape b=2,5", "--shape a=2,5 --shape b=2,5 --shape 9,9"]
)
def test_shape_sets_dynamic_sizes(command, flags):
    inputs = command(f"bench subtract.onnx --runs 1 --json {flags}").json["inputs"]
    assert [each["shape"] for each in inputs] == [[2, 5], [2, 5]]


def test_made_up_inputs_suit_their_types():
    infos = [
        TensorInfo("image", (None, 4096), np.dtype(np.int8), Quantization(0.5)),
        TensorInfo("ids", (4,), np.dtype(np.int64)),
        TensorInfo("gain", (), np.dtype(np.float16)),
    ]
    feeds = made_up_feeds(infos, argparse.Namespace(mean=None, std=None, sample_rate=None, shape=[]))
    assert [(each.shape, each.dtype) for each in feeds.values()] == [
        ((1, 4096), "int8"),
        ((4,), "int64"),
        ((), "float16"),
    ]
    assert (feeds["image"].min(), feeds["image"].max()) == (-128, 127)
    assert feeds["ids"].tolist() == [1, 1, 1, 1]
