"""The loop that makes a reply: feed the prompt, then sample a token, give its text and feed it, until an end."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Generator
from dataclasses import dataclass
from time import perf_counter

from ulna.language.prefixes import PrefixCache
from ulna.language.sampling import Sampler
from ulna.language.stops import StopStrings


@dataclass
class Tally:
    """What a reply has taken so far. The seconds leave out those that its reader took."""

    prompt_tokens: int = 0
    fed_tokens: int = 0
    """Those of the prompt that were not in the cache already."""
    prompt_seconds: float = 0.0
    """Up to the first token of the reply."""
    reply_tokens: int = 0
    decoding_seconds: float = 0.0
    """For all the reply's tokens but the first."""
    is_out_of_room: bool = False
    """Whether the model's length ended it."""


@dataclass(frozen=True)
class Request:
    prompt: list[int]
    sampler: Sampler
    decode: Callable[[int], str]
    end_tokens: Container[int]
    stops: StopStrings
    max_tokens: int | None
    max_length: int | None


def reply(request: Request, prefixes: PrefixCache, tally: Tally) -> Generator[str, None, None]:
    """Yield the reply's text in pieces, none of them empty. A token is fed only once the next one is asked for."""
    if request.max_tokens == 0:
        return
    prompt, stops = request.prompt, request.stops
    with prefixes.borrowed(prompt) as transcript:
        start = perf_counter()
        logits, tally.fed_tokens = transcript.start(prompt)
        token = request.sampler.choose(logits)
        tally.prompt_tokens, tally.reply_tokens, tally.prompt_seconds = len(prompt), 1, perf_counter() - start
        for length in itertools.count(len(prompt)):
            if token in request.end_tokens:
                break
            if text := stops.release(request.decode(token)):
                yield text
            if stops.is_found or tally.reply_tokens == request.max_tokens:
                break
            if length == request.max_length:
                tally.is_out_of_room = True
                break
            start = perf_counter()
            token = request.sampler.choose(transcript.feed([token]))
            tally.reply_tokens += 1
            tally.decoding_seconds += perf_counter() - start
    if stops.held:
        yield stops.held
