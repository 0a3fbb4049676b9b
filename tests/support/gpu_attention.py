"""Forces each template for attention on ragged sizes. Run it to check them all on one device."""

import contextlib
import sys
from unittest import mock

import numpy as np

from tests.support.attention_ranges import feeds_for, graph_of, in_float64
from tests.support.gpu_templates import gpu_with
from tests.support.imitations import imitated_if_missing
from tests.support.onnx import assert_close
from tests.support.targets import model_on
from ulna.backends.gpu_acc import open_device
from ulna.backends.gpu_acc.templates.attention import schedules
from ulna.backends.gpu_acc.templates.attention.split import Split
from ulna.backends.gpu_acc.templates.attention.streamed import Streamed
from ulna.backends.gpu_acc.templates.attention.tiled import Tiled
from ulna.backends.gpu_acc.templates.attention.warps import Warps
from ulna.ir.scalar.dtypes import FLOAT16, FLOAT32, bfloat16

SMALL_SIZES = [(1, 1), (9, 37), (3, 0)]

FORCED = {
    f"{schedule}, {form}, {cache}": (schedule, form, cache)
    for schedule, form, cache in [
        (Streamed(2, 4), (2, 1, 8, 16), FLOAT32),
        (Streamed(2, 8), (2, 2, 9, 11), FLOAT16),
        (Tiled(2, 4, 2, 4), (2, 1, 8, 16), FLOAT32),
        (Tiled(1, 8, 4, 4), (2, 2, 9, 19), bfloat16()),
        (Tiled(2, 4, 4, 8), (1, 1, 4, 36), FLOAT16),
        (Warps(2, 16, 2), (2, 1, 32, 32), FLOAT32),
        (Warps(4, 32, 1), (1, 1, 40, 8), FLOAT32),
        (Warps(2, 16, 1), (1, 1, 8, 40), FLOAT32),
        (Split(2, 2), (2, 2, 9, 11), FLOAT16),
        (Split(4, 1, 2, 3), (2, 1, 8, 16), FLOAT32),
        (Split(2, 3, 1, 2), (1, 1, 4, 20), bfloat16()),
    ]
}


def check(schedule, form, cache, sizes=SMALL_SIZES):
    """Tensor cores get operands that halves hold exactly, so that only the weights are rounded."""
    is_half = isinstance(schedule, Warps)
    with (
        mock.patch.object(schedules, "schedules", return_value=[schedule]) as asked,
        imitated_if_missing() if is_half else contextlib.nullcontext(),
    ):
        gpu = gpu_with("float16" if is_half else "float32", compute_units=132)
        model = model_on(graph_of(*form, cache=cache, is_inside=is_half), [gpu])
    assert asked.called
    for feeds in (feeds_for(*form, *each) for each in sizes):
        feeds |= {name: feeds[name].astype(cache) for name in "kv"}
        if is_half:
            feeds |= {name: np.float32(np.float16(abs(feeds[name]))) for name in "qkv"}
        assert_close(model.run(feeds)["y"], in_float64(**feeds), 5e-4 if is_half else 3e-6)


if __name__ == "__main__":
    for name in sys.argv[1:] or FORCED:
        check(*FORCED[name])
    print(open_device(None).name)
