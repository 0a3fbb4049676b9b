"""Text generation with a decoder that has a key-value cache.

`folder` finds a model's files, `settings` reads its JSON, and `ports` learns how to feed it. A `Context` steps it.
`generation` is the loop that makes a reply, with `sampling`, `stops` and `prefixes`. Only `tokenizer` and `template`
need the extra `generate`.
"""

from ulna.language.context import Context
from ulna.language.model import LanguageModel

__all__ = ["Context", "LanguageModel"]
