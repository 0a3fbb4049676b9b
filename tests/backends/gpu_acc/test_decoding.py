"""A language model keeps its cache on the device, and a token takes few launches and nothing else."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import ulna
from tests.support.decoders import TINY, decoder, first_feeds, in_blocks, reference_logits
from tests.support.gpu_calls import FINISH, KINDS, LAUNCH, watch_driver
from tests.support.language import write_folder
from tests.support.onnx import assert_close
from tests.support.sampling import IS_FULL
from tests.support.targets import require_opencl
from ulna.backends import gpu_acc
from ulna.backends.gpu_acc.execution.calls import Calls
from ulna.backends.gpu_acc.execution.device_tensors import GpuSpace
from ulna.backends.gpu_acc.opencl.driver import ClKernel, DriverError
from ulna.runtime import decoder as runtime_decoder

TOKENS = np.random.default_rng(0).integers(0, TINY.vocabulary, TINY.max_length).tolist()
TOLERANCE = 1e-4

full_only = pytest.mark.skipif(not IS_FULL, reason="it builds a whole decoder's kernels")


def opened(folder, model, **options):
    """Load on a device that claims to be a discrete one, with local memory."""
    require_opencl()
    device = gpu_acc.open_device(None)
    limits = dataclasses.replace(device.limits, has_local_memory=True, compute_units=8, **KINDS["staged"])
    with mock.patch.object(gpu_acc, "open_device", return_value=dataclasses.replace(device, limits=limits)):
        return ulna.LanguageModel(write_folder(folder, model), **{"backends": ["GpuAcc"], **options})


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    model = in_blocks(decoder("grouped"))
    with opened(tmp_path_factory.mktemp("model"), model) as lm:
        yield lm, reference_logits(model, TOKENS)


def assert_follows(context, expected, counts, tolerance=TOLERANCE):
    for count in counts:
        end = context.length + count
        assert_close(context.feed(TOKENS[context.length : end]), expected[end - 1], tolerance)


def test_the_cache_keeps_its_rows_as_it_grows(loaded):
    lm, expected = loaded
    context = lm.context()
    assert_follows(context, expected, [5, 1, 3, 501, 1, 1, 1, 1, 100, 1])
    assert all(each.opencl_device for each in context._cache.tensors.values())
    context.rewind(7)
    assert_follows(context, expected, [1, 1, 9])


def test_a_token_takes_few_launches_and_only_the_logits_come_back(loaded, monkeypatch):
    lm, expected = loaded
    assert_follows(context := lm.context(), expected, [70, 1, 1])
    log, set_argument = watch_driver(monkeypatch), ClKernel.set_argument
    monkeypatch.setattr(ClKernel, "set_argument", lambda *given: log.append("set") or set_argument(*given))
    assert_follows(context, expected, [1] * 20)
    counts = {name: log.count(name) / 20 for name in log}
    assert counts.pop(LAUNCH) <= 8 * TINY.layers + 8  # this model's queries, keys and values have a product each
    assert counts.pop("set") <= TINY.layers + 1
    # The token and the mask go out. The logits come back, with the words that would tell of a bad index.
    assert counts == {"memmove": 3, "clEnqueueWriteBuffer": 2, "clEnqueueReadBuffer": 2, FINISH: 1}


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (DriverError(FINISH, -5), ulna.DeviceError)],
    ids=["interrupted", "failed"],
)
def test_a_step_that_is_cut_short_leaves_the_context_as_it_was(loaded, monkeypatch, failure, raised):
    (lm, expected), make_range = loaded, Calls._make_range
    assert_follows(context := lm.context(), expected, [6, 1])

    def cut_short(self, start, stop):
        make_range(self, start, (start + stop) // 2)
        raise failure

    with monkeypatch.context() as patch, pytest.raises(raised):
        patch.setattr(Calls, "_make_range", cut_short)
        context.feed([9])
    assert_follows(context, expected, [1, 1, 5])


def test_growth_that_is_cut_short_leaves_the_context_as_it_was(loaded, monkeypatch):
    (lm, expected), grown, calls = loaded, GpuSpace.grown, []
    monkeypatch.setattr(runtime_decoder, "_DEVICE_ROWS", 8)
    assert_follows(context := lm.context(), expected, [6])

    def interrupted(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return grown(*arguments)

    monkeypatch.setattr(GpuSpace, "grown", interrupted)
    with pytest.raises(KeyboardInterrupt):
        context.feed([9] * 5)
    assert_follows(context, expected, [1, 1, 5, 1])


def test_contexts_run_at_once_and_in_turns(loaded):
    lm, expected = loaded
    contexts = [lm.context() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: assert_follows(contexts[i], expected, [5 + 9 * i, *[1] * 10]), range(4)))
    for context in contexts * 2:
        assert_follows(context, expected, [1])


@pytest.mark.parametrize("kind", KINDS)
def test_a_cache_that_stays_on_the_host_is_copied_back(tmp_path, monkeypatch, gpu, kind):
    """That is where it is when another backend reads it too."""
    monkeypatch.setattr(runtime_decoder, "spaces_in_place", lambda model: {})
    monkeypatch.setitem(KINDS, "staged", KINDS[kind])
    model = in_blocks(decoder("grouped"))
    assert_follows(opened(tmp_path, model).context(), reference_logits(model, TOKENS[:9]), [5, 1, 1, 1])


@full_only
@pytest.mark.parametrize(
    ("form", "options", "precision", "tolerance"),
    [
        ("plain", {"positions": True}, "float32", TOLERANCE),
        ("merged", {"positions": True}, "float32", TOLERANCE),
        ("grouped", {"cache_type": np.float16}, "float32", 1e-2),
        ("plain", {"cache_type": np.float16}, "float32", 1e-2),
        ("grouped", {}, "float16", 1e-2),
    ],
)
def test_each_export_agrees_with_onnx_runtime(tmp_path, form, options, precision, tolerance):
    model = decoder(form, **options)
    context = opened(tmp_path, model, precision=precision).context()
    assert_follows(context, reference_logits(model, TOKENS[:20]), [7, 1, 1, 5, 1], tolerance)


@full_only
def test_a_plain_run_changes_no_past_that_is_on_the_device(gpu):
    model = in_blocks(decoder("grouped"))
    loaded, feeds = gpu.load(model.SerializeToString()), first_feeds(model, TOKENS[:5])
    presents = {name: each for name, each in loaded.run(feeds, on_device=True).items() if name != "logits"}
    before = {name: each.numpy() for name, each in presents.items()}
    feeds = {name.replace("present", "past_key_values"): each for name, each in presents.items()}
    found = loaded.run(feeds | {"input_ids": [TOKENS[5:6]], "attention_mask": [[1] * 6]})["logits"]
    assert_close(found[0, 0], reference_logits(model, TOKENS[:6])[-1], TOLERANCE)
    assert all(np.array_equal(each.numpy(), before[name]) for name, each in presents.items())
