import sys
import time

import pytest

import ulna
from tests.support.language import (
    END,
    START,
    TEMPLATE,
    byte_tokenizer,
    chat_tokens,
    reciter,
    tokenizer_json,
    tokens_of,
    write_folder,
)
from ulna.language.folder import open_folder
from ulna.language.tokenizer import Tokenizer

NO_TEMPLATE = {"tokenizer_config.json": {}}
HELLO = [{"role": "user", "content": "Hi"}]


@pytest.fixture
def encode(tmp_path):
    def encoded(prompt, files=None, raw=False):
        return Tokenizer(open_folder(write_folder(tmp_path, reciter("a"), files))).encode(prompt, raw=raw)

    return encoded


def test_a_string_is_one_users_message(encode):
    assert encode("Hé") == chat_tokens(("user", "Hé"))


def test_a_list_is_a_conversation(encode):
    turns = ("system", "Be brief"), ("user", "{{ 1 + 1 }}"), ("assistant", ""), ("user", "Hi")
    assert encode([{"role": role, "content": content} for role, content in turns]) == chat_tokens(*turns)


@pytest.mark.parametrize(("files", "raw"), [(NO_TEMPLATE, False), (None, True), ({"chat_template.jinja": "{%"}, True)])
def test_text_to_continue_gets_only_the_tokenizers_own_start(encode, files, raw):
    assert encode("Hi", files, raw) == tokens_of(START, "Hi")


@pytest.mark.parametrize(
    "files",
    [
        {"chat_template.jinja": "right"},
        {"chat_template.jinja": "\ufeffright\n"},
        {"chat_template.json": {"chat_template": "right"}, **NO_TEMPLATE},
        {
            "tokenizer_config.json": {
                "chat_template": [{"name": "tool_use", "template": "wrong"}, {"name": "default", "template": "right"}]
            }
        },
    ],
)
def test_the_template_is_found_wherever_it_is_kept(encode, files):
    assert encode("Hi", files) == tokens_of("right")


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("  {% if true %}\nx\n  {% endif %}\n", "x\n"),
        ("{% for i in range(5) %}{% if i == 2 %}{% break %}{% endif %}{{ i }}{% endfor %}", "01"),
        ("{% generation %}{{ messages[0]['content'] }}{% endgeneration %}", "Hi"),
        ("{{ {'b': '<é', 'a': 1} | tojson }}", '{"b": "<é", "a": 1}'),
        ("{{ [1] | tojson(indent=1) }}", "[\n 1\n]"),
        ("{{ tools is none }}{{ pad_token }}", "True"),
        ("{{ strftime_now('%C') }}", time.strftime("%C")),
    ],
)
def test_a_template_has_what_transformers_gives_it(encode, template, text):
    assert encode("Hi", {"chat_template.jinja": template}) == tokens_of(text)


@pytest.mark.parametrize(
    ("template", "kind", "words"),
    [
        ("{{ messages.__class__.__name__ }}", ulna.ModelError, "SecurityError"),
        ("{{ messages.append(1) }}", ulna.ModelError, "SecurityError"),
        ("{% include 'config.json' %}", ulna.ModelError, "template failed"),
        ("{{ 1 // 0 }}", ulna.ModelError, "ZeroDivisionError"),
        ("{% if %}", ulna.ModelError, "cannot be parsed"),
        ("{{ raise_exception('Roles must alternate') }}", ulna.InputError, "refuses the conversation: Roles must"),
    ],
)
def test_a_template_stays_in_its_sandbox_and_fails_clearly(encode, template, kind, words):
    with pytest.raises(kind, match=words):
        encode(HELLO, {"chat_template.jinja": template})
    assert len(HELLO) == 1


@pytest.mark.parametrize(
    ("prompt", "files", "raw", "words"),
    [
        *(
            (each, None, False, "a prompt is a string, or a list of messages")
            for each in (None, b"Hi", [], [1, 2], ["Hi"], HELLO[0], [{"role": "user"}], [{"role": 1, "content": ""}])
        ),
        ("\udcff", None, False, "not valid Unicode"),
        (HELLO, None, True, "a raw prompt must be a string"),
        (HELLO, NO_TEMPLATE, False, "no chat template"),
        ("", {"tokenizer.json": byte_tokenizer() | {"post_processor": None}}, True, "the prompt is empty"),
    ],
)
def test_a_bad_prompt_is_refused(encode, prompt, files, raw, words):
    with pytest.raises(ulna.InputError, match=words):
        encode(prompt, files, raw)


def test_the_files_truncation_cuts_no_prompt(encode):
    truncation = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    assert encode("Hi", {"tokenizer.json": byte_tokenizer() | {"truncation": truncation}}) == chat_tokens(
        ("user", "Hi")
    )


def test_a_continuation_keeps_its_first_space_and_a_reply_has_none(load):
    spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    tokenizer = tokenizer_json({"▁": 0, "a": 1, "b": 2, "▁b": 3}, {}, spaces)
    lm = load(reciter(3, END), {"tokenizer.json": tokenizer, "chat_template.jinja": "a"})
    assert list(lm.generate("a", raw=True)) == [" b"]
    assert list(lm.generate("a")) == ["b"]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"tokenizer.json": None}, "has no tokenizer; copy tokenizer.json"),
        ({"tokenizer.json": {"model": 5}}, "tokenizer.json is no tokenizer"),
        ({"tokenizer.json": "version https://git-lfs.github.com/spec/v1"}, "Git LFS pointer"),
        ({"tokenizer_config.json": {"chat_template": [{"name": "rag", "template": TEMPLATE}]}}, "with a default"),
    ],
)
def test_without_a_sound_tokenizer_only_tokens_can_be_fed(load, files, words):
    lm = load(reciter("a"), files)
    assert lm.context().feed([1]).argmax() == ord("a")
    with pytest.raises(ulna.ModelError, match=words):
        lm.generate("Hi")


@pytest.mark.parametrize("package", ["tokenizers", "jinja2"])
def test_a_missing_package_names_the_extra(load, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, "ulna.language.template", raising=False)
    with pytest.raises(ulna.Error, match=rf"{package}.*pip install '\.\[generate\]'"):
        load(reciter("a")).generate("Hi")
