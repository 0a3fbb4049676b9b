"""One process of `benchmarks.language`, which calls a `Worker`'s methods as they come on standard input.

It imports as little as it can, since its start is timed and its memory is measured.
"""

import os
import pickle
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.engines import ULNA, version
from benchmarks.first_answer import peak_bytes
from benchmarks.language_engines import OPENERS

_PROBE_BYTES = 2**29
"""Far more than any cache holds."""


class Worker:
    def open(self, engine: str, model: Path, threads: int, length: int) -> float:
        """Open an engine, and return the seconds that it took, with its import."""
        start = time.perf_counter()
        self._engine = OPENERS[engine](model, threads, length)
        return time.perf_counter() - start

    def first_token(self, prompt: list[int]) -> float:
        """Feed a prompt, and return the system's clock once the next token is known."""
        self._engine.feed(prompt).argmax()
        return time.clock_gettime(time.CLOCK_MONOTONIC)

    def read(self, prompt: list[int]) -> tuple[float, np.ndarray]:
        """Feed a prompt afresh. Returns its tokens a second, and its logits."""
        self._engine.rewind(0)
        start = time.perf_counter()
        logits = self._engine.feed(prompt)
        return len(prompt) / (time.perf_counter() - start), np.array(logits)

    def decode(self, tokens: list[int]) -> tuple[float, np.ndarray]:
        """Feed tokens one by one. Returns the median step's tokens a second, and the last logits.

        Each step finds its likeliest token, but goes on with the given one, so that all engines can be compared.
        """
        seconds = []
        for token in tokens:
            start = time.perf_counter()
            logits = self._engine.feed([token])
            logits.argmax()
            seconds.append(time.perf_counter() - start)
        return 1 / float(np.median(seconds)), np.array(logits)

    def peak_bytes(self) -> int:
        return peak_bytes()

    def stepwise_logits(self, tokens: list[int]) -> np.ndarray:
        return np.stack([self._engine.feed([token]) for token in tokens])

    def prompt_logits(self, tokens: list[int]) -> np.ndarray:
        return self._engine.all_logits(tokens)

    def greedy(self, prompt: list[int], count: int) -> list[int]:
        tokens = [int(self._engine.feed(prompt).argmax())]
        while len(tokens) < count:
            tokens.append(int(self._engine.feed(tokens[-1:]).argmax()))
        return tokens

    def read_bandwidth(self, threads: int) -> float:
        """Return the most bytes a second that Ulna's sums read: along one stream for each thread, or several."""
        import ulna

        x, best = np.ones(_PROBE_BYTES // 4, np.float32), 0.0
        for shape, axes in (((-1, 2**12), [1]), ((4, -1, 2**12), [0, 2]), ((-1, 8, 2**10), [1, 2])):
            net, rows = ulna.Network(), x.reshape(shape)
            net.output("y", net.reduce(net.input("x", rows.shape), "sum", axes))
            with ulna.load(net, threads=threads) as model:
                for _ in range(5):
                    start = time.perf_counter()
                    model.run(rows)
                    best = max(best, x.nbytes / (time.perf_counter() - start))
        return best

    def ulna_version(self) -> str:
        return version(ULNA)


def main() -> None:
    results, worker = os.fdopen(os.dup(1), "wb"), Worker()
    os.dup2(2, 1)  # whatever an engine prints must not mix with the results
    while sys.stdin.buffer.peek(1):
        method, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(getattr(worker, method)(*arguments), results)
        results.flush()


if __name__ == "__main__":
    main()
