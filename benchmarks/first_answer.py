"""One process of `benchmarks.startup`. It imports as little as it can, since all of its life is timed."""

import resource
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks import engines
from benchmarks.models import stored_feeds


def main(engine: str, model: Path, threads: int, answers: Path) -> None:
    """Saves the outputs. Prints the seconds to load, the system's clock at the answer, and the peak bytes."""
    feeds, start = stored_feeds(model), time.perf_counter()
    run = (engines.open_ulna if engine == engines.ULNA else engines.open_peer)(model, feeds, threads)
    seconds = time.perf_counter() - start
    outputs = run(feeds)
    print(seconds, time.clock_gettime(time.CLOCK_MONOTONIC), peak_bytes())
    np.savez(answers, *outputs)


def peak_bytes() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's ru_maxrss starts from the parent's peak.
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
