import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ulna
from tests.support.decoders import TINY, decoder, reference_logits
from tests.support.language import reciter, write_folder
from tests.support.onnx import assert_close
from ulna.runtime.decoder import Decoder

TOKENS = np.random.default_rng(0).integers(0, TINY.vocabulary, TINY.max_length).tolist()
TOLERANCE = 1e-4


@pytest.fixture(scope="module", params=["grouped", "plain"])
def loaded(request, tmp_path_factory):
    """A model, and ONNX Runtime's logits after each of `TOKENS`."""
    model = decoder(request.param)
    with ulna.LanguageModel(write_folder(tmp_path_factory.mktemp("model"), model)) as lm:
        yield lm, reference_logits(model, TOKENS)


def assert_follows(context, expected, counts, tolerance=TOLERANCE):
    for count in counts:
        end = context.length + count
        assert_close(context.feed(TOKENS[context.length : end]), expected[end - 1], tolerance)
        assert context.length == end


@pytest.mark.parametrize(
    ("form", "options", "tolerance"),
    [
        ("plain", {"positions": True}, TOLERANCE),
        ("merged", {"positions": True}, TOLERANCE),
        ("grouped", {"cache_type": np.float16}, 1e-2),
        ("plain", {"cache_type": np.float16}, 1e-2),
    ],
)
def test_each_export_agrees_with_onnx_runtime(load, form, options, tolerance):
    model = decoder(form, **options)
    assert_follows(load(model).context(), reference_logits(model, TOKENS[:20]), [7, 1, 1, 5, 1], tolerance)


@pytest.mark.parametrize("form", ["grouped", "plain"])
def test_every_backend_agrees_with_onnx_runtime(load, backend, form):
    model = decoder(form)
    assert_follows(load(model, backends=[backend.backend]).context(), reference_logits(model, TOKENS[:9]), [5, 1, 3])


def test_a_model_that_takes_one_token_is_fed_one_at_a_time(load, steps):
    context = load(decoder("plain", positions=True, steps=1)).context()
    assert_follows(context, reference_logits(decoder("plain"), TOKENS[:4]), [3, 1])
    assert steps == [(length, [TOKENS[length]]) for length in range(4)]


def test_a_long_prompt_goes_in_chunks(loaded, steps):
    lm, expected = loaded
    assert_follows(lm.context(), expected, [600, 1, 39])
    assert [(length, len(fed)) for length, fed in steps] == [(0, 256), (256, 256), (512, 88), (600, 1), (601, 39)]


@pytest.mark.parametrize("kept", [0, 4, 10])
def test_rewinding_forgets_the_later_tokens(loaded, kept):
    lm, expected = loaded
    context = lm.context()
    context.feed([*TOKENS[:kept], 1, 2, 3])
    context.rewind(kept)
    assert_follows(context, expected, [1, 6])


@pytest.mark.parametrize("length", [-1, 4, 1.0, True, None])
def test_a_context_is_not_rewound_to_a_length_that_it_never_had(loaded, length):
    context = loaded[0].context()
    context.feed(TOKENS[:3])
    with pytest.raises(ulna.InputError, match="from 0 to 3"):
        context.rewind(length)
    assert context.length == 3


def test_the_logits_are_the_callers_own(loaded):
    lm, expected = loaded
    context = lm.context()
    first = context.feed(TOKENS[:3])
    context.feed(TOKENS[3:4]).fill(0)
    assert_close(first, expected[2], TOLERANCE)


@pytest.mark.parametrize("tokens", [(5, 6), range(5, 7), np.uint8([5, 6]), np.int32([5, 0, 6])[::2]], ids=repr)
def test_tokens_may_be_any_sequence_of_integers(loaded, tokens):
    np.testing.assert_array_equal(loaded[0].context().feed(tokens), loaded[0].context().feed([5, 6]))


@pytest.mark.parametrize(
    ("tokens", "words"),
    [
        ([], "no tokens"),
        ([1, -1], "token id -1 is not in the model's vocabulary, whose ids are from 0 to 263"),
        ([TINY.vocabulary], "token id 264"),
        ([2**63], "token id 9223372036854775808"),
        *((each, "list of token ids") for each in ([2**70], [1.0], [True], "text", 5, None, [[1]], [1, [2]])),
        ([0] * 638, "638 more after 3 tokens would exceed the model's length, which is 640 tokens"),
    ],
    ids=lambda each: repr(each)[:20],
)
def test_bad_tokens_are_refused_and_change_nothing(loaded, tokens, words):
    lm, expected = loaded
    context = lm.context()
    context.feed(TOKENS[:3])
    with pytest.raises(ulna.InputError, match=words):
        context.feed(tokens)
    assert context.length == 3
    assert_follows(context, expected, [2])


@pytest.mark.parametrize("token", [-1, TINY.vocabulary])
def test_a_bad_token_is_refused_though_nothing_declares_the_vocabulary(load, token):
    with pytest.raises(ulna.InputError):
        load(reciter("ab"), {"config.json": None}).context().feed([token])


def test_an_interrupted_feed_leaves_the_context_as_it_was(loaded, monkeypatch):
    (lm, expected), step = loaded, Decoder.step
    context = lm.context()
    context.feed(TOKENS[:3])

    def interrupted(self, feeds, cache, length, count):
        logits = step(self, feeds, cache, length, count)
        if length > 256:
            raise KeyboardInterrupt
        return logits

    monkeypatch.setattr(Decoder, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        context.feed([7] * 400)
    assert context.length == 3
    assert_follows(context, expected, [1, 4])


def test_contexts_run_at_once(loaded):
    lm, expected = loaded
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda first: assert_follows(lm.context(), expected, [first, *[1] * 20]), range(1, 9)))


def test_threads_that_share_a_context_take_turns(loaded):
    lm = loaded[0]
    context = lm.context()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(context.feed, [[1, 2]] * 16))
    assert_close(context.feed([3]), lm.context().feed([1, 2] * 16 + [3]), TOLERANCE)


def test_a_warm_start_that_feeds_tokens_imports_no_parser_and_no_extra(tmp_path):
    write_folder(tmp_path, decoder("grouped"), {"tokenizer.json": None})
    script = "import sys, ulna; ulna.LanguageModel(sys.argv[1]).context().feed([1, 2]); print(*sys.modules)"
    cold, warm = (
        set(subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).split()) for _ in range(2)
    )
    assert not {"tokenizers", "jinja2", "huggingface_hub"} & cold
    assert "ulna.language" in warm
    assert not {"onnx", "google.protobuf", "ulna.importers.onnx"} & warm
