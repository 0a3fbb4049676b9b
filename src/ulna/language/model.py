"""A language model, as its user sees it."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Generator, Sequence
from typing import Any, Self

from ulna import log
from ulna.errors import Error
from ulna.language.context import Context, SharedDecoder, is_whole
from ulna.language.folder import open_folder
from ulna.language.generation import Request, Tally, reply
from ulna.language.prefixes import PrefixCache
from ulna.language.sampling import Sampler
from ulna.language.settings import read_settings
from ulna.language.stops import StopStrings
from ulna.language.tokenizer import Prompt, Tokenizer

TEMPERATURE, TOP_P = 0.7, 1.0


class LanguageModel:
    """A decoder of text, compiled. Any number of threads may use it at once. As a context manager it closes itself."""

    def __init__(self, folder: str | os.PathLike[str], **options: Any) -> None:
        """Find a model's files, and compile it or recall it from the cache.

        Args:
            folder: From ONNX Runtime GenAI's builder, or an Optimum or Hugging Face export with past key values. The
                path of one `.onnx` file chooses among several.
            options: Those of `ulna.load`, such as `backends` and `threads`, but not `outputs`.
        """
        if options.get("outputs") is not None:
            raise Error("a LanguageModel chooses its own outputs; to see other tensors, use debug or ulna.load")
        self._folder = open_folder(folder)
        log.logger.info("the language model is %s", self._folder.model)
        self._settings = read_settings(self._folder)
        self._shared = SharedDecoder(self._folder.model, self._settings, options)
        self._prefixes = PrefixCache(functools.partial(Context, self._shared))
        self._tokenizer: Tokenizer | None = None
        self._tokenizer_lock = threading.Lock()

    def generate(
        self,
        prompt: Prompt,
        *,
        max_tokens: int | None = None,
        temperature: float = TEMPERATURE,
        top_p: float = TOP_P,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
        raw: bool = False,
    ) -> Generator[str, None, None]:
        """Stream a reply, in pieces of whole characters. The arguments are checked at once.

        Args:
            prompt: One user's message, or a conversation as a list of `{"role", "content"}`. A model with no chat
                template continues a string.
            max_tokens: The most to generate. An end token ends the reply too, as does the model's length.
            temperature: What the logits are divided by. 0 always takes the likeliest token.
            top_p: Draw only from the likeliest tokens, as few as have this probability together.
            seed: Makes the draws repeatable.
            stop: Strings that end the reply, and are left out of it.
            raw: Whether to continue the string as it is, without the chat template.
        """
        sampler = Sampler(temperature, top_p, seed)
        return tallied_reply(self, prompt, sampler, Tally(), max_tokens=max_tokens, stop=stop, raw=raw)

    def context(self) -> Context:
        """Start an empty sequence, which takes token ids and gives logits. It needs no tokenizer."""
        return Context(self._shared)

    def close(self) -> None:
        """Free the weights, kernels and idle caches. Replies and contexts are refused from their next step on."""
        self._shared.close()
        self._prefixes.close()
        self._tokenizer = None

    def __enter__(self) -> Self:
        self._shared.opened()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<ulna.LanguageModel {str(self._folder.model)!r}>"


def tokenizer_of(model: LanguageModel) -> Tokenizer:
    """Return the model's tokenizer, which is read on first use. It is not public."""
    model._shared.opened()
    with model._tokenizer_lock:
        tokenizer = model._tokenizer = model._tokenizer or Tokenizer(model._folder)
    return tokenizer


def tallied_reply(
    model: LanguageModel,
    prompt: Prompt,
    sampler: Sampler,
    tally: Tally,
    *,
    max_tokens: int | None,
    stop: str | Sequence[str] | None,
    raw: bool,
) -> Generator[str, None, None]:
    """Generate a reply, and count its tokens and time in `tally`. It is for the command, and is not public."""
    if max_tokens is not None and (not is_whole(max_tokens) or max_tokens < 0):
        raise Error(f"max_tokens must be a whole number that is 0 or more, or None, not {max_tokens!r}")
    stops, tokenizer = StopStrings(stop), tokenizer_of(model)
    tokens = tokenizer.encode(prompt, raw=raw)
    model._shared.checked(tokens, 0)
    request = Request(
        prompt=tokens,
        sampler=sampler,
        decode=tokenizer.decoder([] if tokenizer.is_chat(prompt, raw=raw) else tokens),
        end_tokens=model._settings.end_tokens | tokenizer.end_tokens(stops.strings),
        stops=stops,
        max_tokens=max_tokens,
        max_length=model._settings.max_length,
    )
    return reply(request, model._prefixes, tally)
