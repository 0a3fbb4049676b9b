"""Recognises what a failed download leaves in place of a file."""

from __future__ import annotations

import re

HEAD_BYTES = 512
"""Enough of a file's start to know its kind."""

_STAND_INS = {
    rb"\Z": "empty; download or save it again",
    rb"version https://(git-lfs|hawser)\.github\.com/spec/": (
        "a Git LFS pointer, not the file itself; run 'git lfs pull' in its repository"
    ),
    rb"(\.\./)*(\.git)?/annex/objects/": "a git-annex pointer, not the file itself; run 'git annex get' on it",
    rb"(?i)(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)?<(!doctype html|html[\s>]|head>)": (
        "an HTML page, not the file itself; download it from the page's raw or download link"
    ),
    rb'(<\?xml[^>]*>\s*)?<Error>|\{\s*"error"\s*:\s*"[^"]*"\s*\}|(404: |Entry )[Nn]ot [Ff]ound': (
        "a server's error message, not the file itself; check the address, and download it again"
    ),
}
"""How each starts, and what to say of it."""


def stand_in(content: bytes) -> str | None:
    """What is there in place of a file, with the remedy. It follows "the file is"."""
    head = content[:HEAD_BYTES].removeprefix(b"\xef\xbb\xbf")
    head = head.lstrip() or head
    return next((what for start, what in _STAND_INS.items() if re.match(start, head, re.DOTALL)), None)
