"""What a model's JSON files say of its sizes, its end tokens and the names of its ports."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ulna.errors import ModelError
from ulna.language.folder import GENAI_CONFIG, Folder, lookup

_LENGTH_KEYS = "context_length", "max_position_embeddings", "n_positions", "max_seq_len", "seq_length"


@dataclass(frozen=True)
class Settings:
    """None stands for what no file says."""

    max_length: int | None
    vocabulary: int | None
    cache_heads: int | None
    head_size: int | None
    end_tokens: frozenset[int]
    names: Mapping[str, str]
    """GenAI's names for the ports, by role. Those of the cache have `%d` for the layer."""


def read_settings(folder: Folder) -> Settings:
    """Read the settings. GenAI's file overrules `config.json`, since it describes the export itself."""
    genai, config = folder.json(GENAI_CONFIG).get("model"), folder.json("config.json")
    decoder = lookup(genai, "decoder")
    sources = genai, decoder, config.get("text_config"), config

    def size(*keys: str) -> int | None:
        values = (lookup(source, key) for source in sources for key in keys)
        return next((value for value in values if type(value) is int and value > 0), None)

    ends = _end_tokens(folder, genai, folder.json("generation_config.json")) or _end_tokens(folder, *sources)
    named = (each for side in ("inputs", "outputs") if isinstance(each := lookup(decoder, side), dict))
    return Settings(
        max_length=size(*_LENGTH_KEYS),
        vocabulary=size("vocab_size"),
        cache_heads=size("num_key_value_heads", "num_attention_heads"),
        head_size=size("head_size", "head_dim"),
        end_tokens=ends,
        names={role: name for each in named for role, name in each.items() if isinstance(name, str)},
    )


def _end_tokens(folder: Folder, *sources: Any) -> frozenset[int]:
    values = [value for source in sources if (value := lookup(source, "eos_token_id")) is not None]
    tokens = [token for value in values for token in (value if isinstance(value, list) else [value])]
    for token in tokens:
        if type(token) is not int:
            raise ModelError(f"an eos_token_id in {folder.places[-1]} is {token!r}, but must be a whole number")
    return frozenset(tokens)
