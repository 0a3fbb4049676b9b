"""A model's chat template, run in Jinja's sandbox with what Hugging Face's templates expect to find."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from jinja2 import TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ulna.errors import InputError, ModelError


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(special_tokens, raise_exception=_refuse, strftime_now=_now)
        try:
            self._template = environment.from_string(source)
        except (TemplateSyntaxError, SyntaxError, RecursionError) as error:
            raise ModelError(f"the model's chat template cannot be parsed: {error}") from None

    def render(self, messages: Sequence[Mapping[str, Any]]) -> str:
        """Return the text of a conversation, up to where the model's reply starts."""
        try:
            return self._template.render(messages=messages, add_generation_prompt=True, tools=None, documents=None)
        except InputError:
            raise
        except Exception as error:  # a template is a program, and may fail in any way
            raise ModelError(f"the model's chat template failed: {type(error).__name__}: {error}") from None


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's words for training. Here it only passes them on."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Write plain JSON, where Jinja's own filter would escape it for HTML."""
    layout = {name: options[name] for name in ("indent", "separators", "sort_keys") if name in options}
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _refuse(message: object) -> NoReturn:
    raise InputError(f"the model's chat template refuses the conversation: {message}")


def _now(layout: str) -> str:
    return time.strftime(layout)
