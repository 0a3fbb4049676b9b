"""Forces the fused template on each form of attention. Run it to check them all on one device."""

import sys
from unittest import mock

import numpy as np

import ulna
from tests.support import attention
from tests.support.attention import feeds_of, model_of, scores_of, shapes
from tests.support.gpu_templates import gpu_with, load_on
from tests.support.onnx import assert_close
from ulna.backend import Traits
from ulna.backends.gpu_acc import open_device
from ulna.backends.gpu_acc.templates.fused_products import schedules as fused_schedules
from ulna.backends.gpu_acc.templates.fused_products.template import FusedProducts
from ulna.runtime.model import time_steps


def through_halves(net, q, k, v):
    """Its operands are small whole numbers, so that halves hold them and the scores exactly."""
    q, k, v = (net.Round(each) for each in (q, k, v))
    scores = scores_of(net, q, k)
    return net.MatMul(net.Sub(scores, net.ReduceMax(scores, [-1])), v)


def with_reversed_scores(net, q, k, v):
    scores = net.Tanh(scores_of(net, q, k))
    return net.MatMul(net.Sub(net.Slice(scores, [-1], [-999], [3], [-1]), net.ReduceMax(scores, [-1])), v)


def with_part_of_the_scores(net, q, k, v):
    weights = net.Slice(net.Softmax(scores_of(net, q, k)), [1], [999], [3])
    return net.MatMul(weights, net.Slice(v, [1], [999], [2]))


def aligned(queries, keys):
    return {"q": (1, 2, queries, 8), "k": (1, 2, keys, 8), "v": (1, 2, keys, attention.COLUMNS)}


def masked(mask, *sizes):
    return {**shapes(*sizes), "mask": mask}


FORMS = [*attention.FORMS, through_halves, with_reversed_scores, with_part_of_the_scores]
SIZES = [(2, 5, 7), (1, 1, 16), (1, 3, 1), (1, 2, 17), (0, 5, 5), (1, 0, 5), (1, 3, 0)]
"""Of the batch, the queries and the keys, of which `UP_TO_16` has room for all but one."""
UP_TO_16 = FusedProducts(4, 4, 2, 16)

FORCED = (
    {f"{form.__name__}, ragged": (form, shapes(1, 5, 11), [], FusedProducts(4, 4, 2)) for form in FORMS}
    | {f"{form.__name__}, aligned": (form, aligned(8, 12), [], FusedProducts(8, 4, 4)) for form in FORMS}
    | {
        f"{form.__name__}, dynamic": (form, shapes(), [shapes(*each) for each in SIZES], UP_TO_16)
        for form in (attention.plain, attention.quantized, through_halves)
    }
    | {
        f"mask {mask}": (attention.masked, masked(mask, 2, 3, 8), [], FusedProducts(2, 8, 1))
        for mask in [(8,), (3, 1), (2, 1, 1, 8), (2, 3, 8)]
    }
    | {
        "dynamic mask": (
            attention.masked,
            masked(("batch", 1, "queries", "keys")),
            [masked((each[0], 1, *each[1:]), *each) for each in SIZES],
            UP_TO_16,
        ),
        "shared keys": (attention.plain, shapes(1, 3, 6, key_heads=1), [], FusedProducts(4, 2, 4)),
        "one query, many split-K lanes": (attention.plain, aligned(1, 140), [], FusedProducts(1, 32, 1)),
        "no split-K lanes": (attention.plain, {**aligned(3, 8), "v": (1, 2, 8, 8)}, [], FusedProducts(4, 1, 1)),
    }
)


def spelling_out(gpu):
    """The backend, made to take attention as two products, as it does where a layer is pinned."""
    gpu.traits = Traits.NONE
    return gpu


def kernels_that_agree(model, content, input_shapes):
    """The names of those that ran."""
    feeds = feeds_of(input_shapes)
    found = model.run(feeds)
    with np.errstate(all="ignore"):
        for name, expected in ulna.load(content, backends=["CpuRef"]).run(feeds).items():
            assert_close(found[name], expected)
    return [str(each.step.kernel) for each in time_steps(model, feeds) if each.seconds]


def check(form, declared, runs, schedule):
    content, offered = model_of(form, declared), fused_schedules.fitting
    gpu = gpu_with("float16" if form is through_halves else "float32", compute_units=132, has_local_memory=True)
    with mock.patch.object(fused_schedules, "fitting", lambda *arguments: [schedule] if offered(*arguments) else []):
        model = load_on(content, spelling_out(gpu))
    for each in runs or [declared]:
        is_fused = any(repr(schedule) in name for name in kernels_that_agree(model, content, each))
        assert is_fused == (0 not in each["q"] and (not schedule.longest or each["k"][2] <= schedule.longest))


if __name__ == "__main__":
    for name in sys.argv[1:] or FORCED:
        check(*FORCED[name])
    print(open_device(None).name)
