import numpy as np
import pytest

import ulna
from tests.support.cpu import kernels_that_agree
from tests.support.onnx import Constant, Net, feeds_for, floats, integers, one_node
from ulna.backends.cpu_acc.codegen import non_temporal

PICKS = np.random.default_rng(0).integers(-50, 50, 333)


@pytest.fixture(autouse=True)
def small_results_are_streamed(monkeypatch):
    monkeypatch.setattr(non_temporal, "_STREAMED_BYTES", 256)


CASES = {
    "a ragged row": ("Floor", floats(1003)),
    "booleans": ("Less", floats(1000), floats(1000, seed=1)),
    "rows": ("Gather", floats(50, 68), PICKS),
    "short rows": ("Gather", floats(50, 64), PICKS),
    "rows of bytes": ("Gather", integers(np.int8, 50, 48), PICKS),
    "elements": ("Gather", integers(np.int64, 50), PICKS),
    "every other row": ("Slice", floats(99, 36), *map(Constant, ([1], [99], [0], [2]))),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_results_are_the_same_at_any_alignment(isa, case, dynamic):
    op, *operands = CASES[case]
    assert kernels_that_agree(isa, one_node(op, *operands, dynamic=dynamic), feeds_for(*operands))


@pytest.mark.parametrize("data", [floats(50, 68), floats(50, 64), floats(50)], ids=["rows", "short rows", "elements"])
def test_looking_ahead_does_not_hide_a_bad_index(data):
    picks = np.insert(PICKS, 200, 50)
    with pytest.raises(ulna.InputError, match="50"):
        ulna.load(one_node("Gather", data, picks), backends=["CpuAcc"]).run(feeds_for(data, picks))


@pytest.mark.parametrize(("channels", "steps"), [(24, 1), (20, 1), (8, 2)])
@pytest.mark.parametrize("size", [(5, 7), ("height", "width")], ids=["static", "dynamic"])
def test_work_on_shuffled_pixels_is_done_within_the_copy_if_rows_are_long_enough(isa, size, channels, steps):
    net = Net()
    blocks = net.Transpose(net.input("x", [*size, 2, 2 * channels]), perm=[0, 2, 1, 3])
    model = net.build(y=net.Relu(net.Add(net.Reshape(blocks, [-1, channels]), floats(channels))))
    assert len(kernels_that_agree(isa, model, {"x": floats(5, 7, 2, 2 * channels)}).split(" | ")) == steps
