"""The packages of the extra `generate`, which are imported only when text is used."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ulna.errors import Error

REMEDY = "install Ulna with its extra 'generate', as in: pip install '.[generate]'"


@contextlib.contextmanager
def needed_for(purpose: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that says what to install."""
    try:
        yield
    except ImportError as error:
        raise Error(f"{purpose} needs a package that cannot be imported ({error}); {REMEDY}") from None
