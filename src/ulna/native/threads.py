"""Shares a backend's compiling among threads."""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

_Source = TypeVar("_Source")
_Built = TypeVar("_Built")


def compile_all(
    compile_one: Callable[[_Source], _Built], sources: Iterable[_Source], threads: int, *, backlog: int = 1
) -> list[_Built]:
    """Compile the sources on so many threads, of which the caller's also produces them.

    The caller takes a turn whenever each worker has `backlog` sources waiting. While it produces one it holds the GIL,
    which a worker must wait for after each call that released it. So the more calls in `compile_one`, the less backlog.

    It does everything if no worker can start, whereas an executor refuses all work once the main thread has ended.
    """
    waiting = queue.SimpleQueue[tuple[int, _Source] | None]()
    objects: dict[int, _Built] = {}
    errors: list[BaseException] = []
    workers: list[threading.Thread] = []

    def work() -> None:
        try:
            while (item := waiting.get()) and not errors:
                objects[item[0]] = compile_one(item[1])
        except BaseException as error:
            errors.append(error)

    try:
        for number, source in enumerate(sources):
            if errors:
                break
            if number >= threads and waiting.qsize() >= backlog * len(workers):
                objects[number] = compile_one(source)
                continue
            waiting.put((number, source))
            if number < threads - 1:
                with contextlib.suppress(RuntimeError):
                    worker = threading.Thread(target=work, name="ulna-compiler")
                    worker.start()
                    workers.append(worker)
    except BaseException as error:
        errors.append(error)
    for _ in range(threads):
        waiting.put(None)
    work()
    for worker in workers:
        worker.join()
    if errors:
        raise errors[0]
    return [objects[number] for number in range(len(objects))]
