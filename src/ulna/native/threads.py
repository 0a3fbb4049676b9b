"""Shares a backend's compiling among threads."""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

_Source = TypeVar("_Source")
_Built = TypeVar("_Built")


def compile_all(compile_one: Callable[[_Source], _Built], sources: Iterable[_Source], threads: int) -> list[_Built]:
    """Helpers compile while the caller is still writing later sources, and then it joins in.

    It does everything if no helper can start, whereas an executor refuses all work once the main thread has ended.
    """
    waiting = queue.SimpleQueue[tuple[int, _Source] | None]()
    objects: dict[int, _Built] = {}
    errors: list[BaseException] = []
    helpers: list[threading.Thread] = []

    def work() -> None:
        try:
            while (item := waiting.get()) and not errors:
                objects[item[0]] = compile_one(item[1])
        except BaseException as error:
            errors.append(error)

    try:
        for number, source in enumerate(sources):
            waiting.put((number, source))
            if 0 < number < threads:
                with contextlib.suppress(RuntimeError):
                    helper = threading.Thread(target=work, name="ulna-compiler")
                    helper.start()
                    helpers.append(helper)
    except BaseException as error:
        errors.append(error)
    for _ in range(threads):
        waiting.put(None)
    work()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]
    return [objects[number] for number in range(len(objects))]
