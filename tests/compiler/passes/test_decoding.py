import logging

import numpy as np
import pytest

import ulna
from tests.support.decoders import TINY, decoder, first_feeds, reference_logits
from tests.support.language import write_folder
from tests.support.onnx import assert_close
from ulna.runtime.model import time_steps

CACHE_ROW_BYTES = 4 * TINY.cache_heads * TINY.head_size
FORMS = pytest.mark.parametrize("form", ["grouped", "plain"])


def steps_of(model, context, tokens):
    with model._shared.opened()._model.profile() as profile:
        context.feed(tokens)
    return profile.events


@FORMS
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_step_writes_its_rows_into_the_cache_where_it_lies(tmp_path, form, dtype):
    model = ulna.LanguageModel(write_folder(tmp_path, decoder(form, positions=True, cache_type=dtype)))
    context = model.context()
    context.feed(np.arange(200))
    before = dict(context._cache.tensors)
    events = steps_of(model, context, [7])
    assert all(context._cache.tensors[name] is each for name, each in before.items())
    moved = [event.bytes for event in events if not event.kernel.startswith(("matmul", "attention"))]
    assert max(moved) < 200 * CACHE_ROW_BYTES / 4


@FORMS
def test_the_cache_keeps_its_rows_as_it_grows(tmp_path, form, target):
    content, tokens = decoder(form, positions=True), np.random.default_rng(0).integers(0, 264, 140)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ULNA_CPU_ISA", target.isa)
        context = ulna.LanguageModel(write_folder(tmp_path, content), backends=[target.backend]).context()
    expected, stops = reference_logits(content, tokens), (62, 63, 64, 65, 70, 139, 140)
    for start, stop in zip((0, *stops), stops, strict=False):
        assert_close(context.feed(tokens[start:stop]), expected[stop - 1])


@FORMS
def test_only_the_last_position_gets_logits(tmp_path, form):
    model = ulna.LanguageModel(write_folder(tmp_path, decoder(form, positions=True)))
    products = [event.kernel for event in steps_of(model, model.context(), np.arange(30)) if "matmul" in event.kernel]
    # So do the last layer's three products for its feed-forward part, and the one after its attention.
    assert ["[1, " in each for each in products[-6:]] == [False, *[True] * 5]


def test_a_cache_that_cannot_grow_in_place_is_logged(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "ulna"):
        ulna.LanguageModel(write_folder(tmp_path, decoder("merged")))
    assert "the key-value cache is copied at each step" in caplog.text


@FORMS
def test_a_plain_run_copies_the_cache_once_and_changes_no_feed(form):
    content, length = decoder(form, positions=True), 500
    feeds = first_feeds(content, [3]) | {"attention_mask": np.ones((1, length + 1), np.int64)}
    pasts = {
        name: np.ones((1, TINY.cache_heads, length, TINY.head_size), np.float32) for name in feeds if "past" in name
    }
    steps = time_steps(ulna.load(content.SerializeToString()), feeds | pasts)
    moved = sum(each.bytes for each in steps if not str(each.step.kernel).startswith(("matmul", "attention")))
    assert 2 <= moved / (len(pasts) * length * CACHE_ROW_BYTES) < 2.3
    assert all((each == 1).all() for each in pasts.values())
