"""Turns a prompt or a conversation into tokens, and tokens back into text."""

from __future__ import annotations

import functools
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from ulna.errors import InputError, ModelError
from ulna.language.extra import needed_for
from ulna.language.folder import TOKENIZER, Folder, lookup, read_text
from ulna.native import heap

if TYPE_CHECKING:
    from ulna.language.template import ChatTemplate

Prompt: TypeAlias = str | Sequence[Mapping[str, Any]]

_CONTEXT_TOKENS = 8
"""How many of a prompt's tokens the decoder sees. They decide whether a continuation starts with a space."""


def tokenizer_file(folder: Folder) -> Path:
    """Find the tokenizer, and check that its package is there. It is quick, so it can come before a long compile."""
    path = folder.find(TOKENIZER)
    if path is None:
        raise ModelError(
            f"{folder.places[-1]} has no tokenizer; copy {TOKENIZER} and tokenizer_config.json there from the original "
            "model, or write them with transformers' AutoTokenizer.save_pretrained"
        )
    with needed_for("text"):
        from tokenizers import CompiledTokenizer  # noqa: F401  # releases before 1.0 lack it
    return path


class Tokenizer:
    """A model's tokenizer and chat template. Any number of threads may use it at once."""

    def __init__(self, folder: Folder) -> None:
        path = tokenizer_file(folder)
        import tokenizers

        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(read_text(path)).compile()
        except ValueError as error:
            raise ModelError(f"{path} is no tokenizer that can be used: {error}") from None
        heap.trim()  # parsing takes twice the memory that the result does
        config = folder.json("tokenizer_config.json")
        self._special_tokens = _special_tokens(folder.json("special_tokens_map.json")) | _special_tokens(config)
        self._folder, self._config = folder, config

    @functools.cached_property
    def _template(self) -> ChatTemplate | None:
        """Made on first use, so that a raw prompt needs neither Jinja nor a sound template."""
        source = _template_source(self._folder, self._config)
        if source is None:
            return None
        with needed_for("a chat template"):
            from ulna.language.template import ChatTemplate
        return ChatTemplate(source, self._special_tokens)

    @property
    def has_template(self) -> bool:
        return self._template is not None

    def is_chat(self, prompt: object, *, raw: bool) -> bool:
        """Tell whether a prompt goes through the chat template, or is text to continue."""
        return not isinstance(prompt, str) or (not raw and self.has_template)

    def encode(self, prompt: Prompt, *, raw: bool) -> list[int]:
        is_chat = self.is_chat(prompt, raw=raw)
        text = self._rendered(prompt, raw=raw) if is_chat else str(prompt)
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"the prompt is not valid Unicode: it has {text[error.start]!a}") from None
        try:
            # A template writes its own special tokens. The file's truncation would silently cut a long prompt.
            tokens = self._tokenizer.encode(text, add_special_tokens=not is_chat, padding=None, truncation=None).ids
        except ValueError as error:
            raise InputError(f"the model's tokenizer cannot encode the prompt: {error}") from None
        if not tokens:
            raise InputError("the prompt is empty")
        return tokens

    def _rendered(self, prompt: Prompt, *, raw: bool) -> str:
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if not isinstance(messages, list | tuple) or not messages or not all(map(_is_message, messages)):
            raise InputError(
                "a prompt is a string, or a list of messages such as {'role': 'user', 'content': 'Hello'}, "
                f"not {reprlib.repr(prompt)}"
            )
        if raw:
            raise InputError("a raw prompt must be a string, not a conversation")
        if self._template is None:
            raise InputError("the model has no chat template, so it takes a string to continue, and no conversation")
        return self._template.render(messages)

    def end_tokens(self, stop_strings: Iterable[str]) -> set[int]:
        """Return the tokenizer's end token, and the special tokens among the stop strings, which no text would show."""
        find, decode = self._tokenizer.token_to_id, self._tokenizer.decode
        stops = (find(each) for each in stop_strings if each.isprintable())
        end = self._special_tokens.get("eos_token")
        tokens = [
            find(end) if end else None,
            *(each for each in stops if each is not None and _is_hidden(decode, each)),
        ]
        return {each for each in tokens if each is not None}

    def decoder(self, before: list[int]) -> Callable[[int], str]:
        """Return a function from each next token to the whole characters that it completes, if any."""
        stream = self._tokenizer.decode_stream(before[-_CONTEXT_TOKENS:] or None, skip_special_tokens=True)
        return lambda token: stream.step(token) or ""


def _is_hidden(decode: Callable[[list[int], bool], str], token: int) -> bool:
    return decode([token], True) != decode([token], False)


def _is_message(message: object) -> bool:
    return (
        isinstance(message, Mapping)
        and isinstance(message.get("role"), str)
        and isinstance(message.get("content"), str)
    )


def _special_tokens(config: Mapping[str, Any]) -> dict[str, str]:
    """Return `bos_token` and its like, each of which is stored as text or as an object with `content`."""
    texts = {key: lookup(value, "content") or value for key, value in config.items() if key.endswith("_token")}
    return {key: text for key, text in texts.items() if isinstance(text, str)}


def _template_source(folder: Folder, config: Mapping[str, Any]) -> str | None:
    source = folder.text("chat_template.jinja") or config.get("chat_template")
    source = source or folder.json("chat_template.json").get("chat_template")
    if not source:
        return None
    if isinstance(source, list):  # of named templates
        source = next((lookup(each, "template") for each in source if lookup(each, "name") == "default"), None)
    if not isinstance(source, str):
        raise ModelError(f"the chat_template in {folder.places[-1]} is neither text nor a list with a default")
    return source
