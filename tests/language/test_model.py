import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ulna
from tests.support.decoders import TINY, decoder, reference_logits
from tests.support.language import END, EOS, START, TURN, chat_tokens, reciter, tokens_of, write_folder
from ulna.runtime.decoder import Decoder


def said(lm, prompt="?", **options):
    return "".join(lm.generate(prompt, **options))


@pytest.fixture(scope="module")
def lm(tmp_path_factory):
    """A model with random weights, which nothing but `max_tokens` stops."""
    files = {"config.json": {"max_position_embeddings": TINY.max_length}}
    return ulna.LanguageModel(write_folder(tmp_path_factory.mktemp("model"), decoder("grouped"), files))


@pytest.mark.parametrize("form", ["grouped", "plain", "merged"])
def test_greedy_tokens_are_onnx_runtimes(load, steps, form):
    model, tokens = decoder(form), chat_tokens(("user", "Hello"))
    said(load(model, {"config.json": None}), "Hello", temperature=0, max_tokens=9)
    for _ in range(8):
        tokens.append(int(reference_logits(model, tokens)[-1].argmax()))
    assert [token for _, fed in steps for token in fed] == tokens


def test_a_seed_repeats_a_reply(lm):
    first, again, other, last = (said(lm, max_tokens=40, temperature=2, top_p=0.9, seed=seed) for seed in (1, 1, 2, 1))
    assert first == again == last != other
    assert said(lm, max_tokens=40, temperature=2) != said(lm, max_tokens=40, temperature=2)


def test_text_comes_in_whole_characters(load):
    assert list(load(reciter("aé€😀", END)).generate("?")) == ["a", "é", "€", "😀"]


@pytest.mark.parametrize(("most", "text"), [(0, ""), (1, "a"), (2, "a"), (3, "a"), (4, "a€"), (np.int64(5), "a€a")])
def test_max_tokens_ends_a_reply_and_drops_half_a_character(load, most, text):
    assert said(load(reciter("a€")), max_tokens=most) == text


def test_bytes_that_are_no_text_hold_nothing_up(load):
    assert said(load(reciter("a", b"\xff", "b", END))) == "a\ufffdb"


def test_special_tokens_and_those_that_pad_the_vocabulary_are_not_shown(load):
    assert said(load(reciter("a", TURN, TINY.vocabulary - 1, "b", END))) == "ab"


def test_a_token_is_computed_only_when_it_is_asked_for(load, steps):
    reply = load(reciter("abc")).generate("?")
    assert not steps
    assert (next(reply), next(reply), len(steps)) == ("a", "b", 2)


@pytest.mark.parametrize(
    ("files", "text"),
    [
        ({}, "abc"),
        ({"generation_config.json": {"eos_token_id": TURN}}, "ab"),
        ({"generation_config.json": {"eos_token_id": [TURN, EOS]}}, "a"),
        ({"generation_config.json": {"eos_token_id": None}}, "abc"),
        ({"generation_config.json": {"eos_token_id": ord("d")}}, "abc"),
        ({"genai_config.json": {"model": {"eos_token_id": [EOS]}}, "generation_config.json": {"eos_token_id": 0}}, "a"),
        ({"tokenizer_config.json": {"eos_token": "<turn>"}}, "ab"),
        ({"special_tokens_map.json": {"eos_token": {"content": "<eos>"}}}, "a"),
        ({"config.json": {"text_config": {"eos_token_id": TURN}}}, "ab"),
    ],
)
def test_the_models_end_tokens_end_a_reply(load, files, text):
    assert said(load(reciter("a", EOS, "b", TURN, "c", END, "de"), files), max_tokens=20) == text


@pytest.mark.parametrize(
    ("stop", "text"),
    [("cd", "ab"), (["xy", "€f"], "abcde"), (["a"], ""), (["fx"], "abcde€f"), (["<turn>"], "abc"), ([], "abcde€f")],
)
def test_a_stop_string_ends_a_reply_and_is_left_out(load, stop, text):
    pieces = list(load(reciter("abc", TURN, "de€f", END)).generate("?", stop=stop))
    assert "".join(pieces) == text
    assert all(pieces)


def test_the_models_length_ends_a_reply_and_bounds_a_prompt(load):
    lm = load(reciter("abcdefgh"), {"config.json": {"n_positions": 6}})
    assert said(lm, "123", raw=True) == "abc"
    assert said(lm, "12345", raw=True) == "a"
    with pytest.raises(ulna.InputError, match="a prompt of 7 tokens would exceed the model's length, which is 6"):
        lm.generate("123456", raw=True)


@pytest.mark.parametrize(
    "options",
    [
        *({"max_tokens": each} for each in (-1, 2.0, "5", True)),
        *({"temperature": each} for each in (-0.1, float("nan"), float("inf"), "1", None)),
        *({"top_p": each} for each in (0, 1.1, float("nan"), None)),
        *({"seed": each} for each in (-1, 0.5, "1")),
        *({"stop": each} for each in ("", [""], [1], 5, b"a")),
    ],
    ids=repr,
)
def test_a_bad_option_is_refused_at_once(lm, options):
    with pytest.raises(ulna.Error, match=f"^{next(iter(options))} must be"):
        lm.generate("?", **options)


def test_a_conversation_feeds_only_what_is_new(load, steps):
    lm, first = load(reciter("Yes", END)), [{"role": "user", "content": "One"}]
    answer = {"role": "assistant", "content": said(lm, first)}
    steps.clear()
    assert said(lm, [*first, answer, {"role": "user", "content": "Two"}]) == "Yes"
    kept = len(chat_tokens(("user", "One"))) + len("Yes")
    assert steps[0] == (kept, chat_tokens(("user", "One"), ("assistant", "Yes"), ("user", "Two"))[kept:])


@pytest.mark.parametrize(
    ("second", "fed"), [("123", []), ("12", [(2, "2")]), ("1x3", [(2, "x3")]), ("123a", [(4, "a")])]
)
def test_a_prompt_goes_on_from_its_common_prefix(load, steps, second, fed):
    lm = load(reciter("abc"))
    said(lm, "123", raw=True, max_tokens=3)
    steps.clear()
    said(lm, second, raw=True, max_tokens=1)
    assert steps == [(length, tokens_of(text)) for length, text in fed]


def test_a_reused_prefix_changes_no_reply(lm, load):
    prompts = ["The same start, and one end", "The same start, and another", "The same", "The same start, and one end"]
    for prompt in prompts:
        fresh = load(decoder("grouped"), {"config.json": None})
        assert said(lm, prompt, max_tokens=12, seed=3) == said(fresh, prompt, max_tokens=12, seed=3)


def test_a_dropped_reply_gives_its_cache_back(load, steps):
    lm = load(reciter("abc"))
    assert next(lm.generate("12", raw=True)) == "a"
    assert said(lm, "123", raw=True, max_tokens=1) == "a"
    assert steps == [(0, tokens_of(START, "12")), (3, tokens_of("3"))]


def test_an_interrupted_reply_spoils_no_later_one(lm, monkeypatch):
    expected, step = said(lm, "Hello", max_tokens=9, seed=0), Decoder.step

    def interrupted(*arguments):
        step(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Decoder, "step", interrupted)
        said(lm, "Help me")
    assert said(lm, "Hello", max_tokens=9, seed=0) == expected


def test_replies_may_interleave_and_run_on_threads(lm):
    def reply(number):
        return lm.generate(f"Prompt {number}", max_tokens=25, seed=number)

    expected = [list(reply(number)) for number in range(8)]
    assert list(zip(reply(0), reply(1), strict=False)) == list(zip(*expected[:2], strict=False))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda number: list(reply(number)), range(8))) == expected


def test_few_caches_outlive_their_replies(load, monkeypatch):
    lm, made, new_context = load(reciter("abc")), weakref.WeakSet(), ulna.language.Context.__init__
    monkeypatch.setattr(
        ulna.language.Context, "__init__", lambda self, *rest: made.add(self) or new_context(self, *rest)
    )
    replies = [lm.generate("?") for _ in range(9)]
    assert [next(each) for each in replies] == ["a"] * len(made)
    del replies[1:]
    assert len(made) == 5
    lm.close()
    replies.clear()
    assert not made


def test_a_closed_model_refuses_everything(load):
    with load(reciter("abc")) as lm:
        context, reply = lm.context(), lm.generate("?")
        next(reply)
    lm.close()
    for use in (lm.context, lm.__enter__, lambda: lm.generate("?"), lambda: context.feed([1]), lambda: next(reply)):
        with pytest.raises(ulna.Error, match="closed"):
            use()


def test_a_dropped_model_is_freed_without_the_collector(load):
    lm = load(reciter("ab", END))
    said(lm)
    shared = weakref.ref(lm._shared)
    gc.disable()
    try:
        del lm
        assert shared() is None
    finally:
        gc.enable()


def test_the_options_are_those_of_load(load):
    with pytest.raises(ulna.Error, match="threads must be"):
        load(reciter("a"), threads=0)
    with pytest.raises(ulna.Error, match="its own outputs"):
        load(reciter("a"), outputs=["logits"])


def test_importing_ulna_imports_none_of_this():
    script = "import sys, ulna; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "ulna" in loaded
    assert "ulna.language" not in loaded
