"""Runs cases in another process, so that a crash or a hang is put down to its seed."""

import faulthandler
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from dataclasses import dataclass
from pathlib import Path

import ulna
from tests.fuzz.cases import outcome_of
from tests.support.guards import guard_every_buffer

_PATIENCE_SECONDS = 10
"""Of CPU time for one case, so that a busy machine makes no difference."""

_MOST_BYTES = 2**30
"""Of address space, beyond what a worker has when it starts."""

_PACKAGE = Path(ulna.__file__).parent


@dataclass(frozen=True)
class Result:
    seed: int
    outcome: str
    fault: str = ""
    """What was raised, and where."""
    details: str = ""


class Hang(BaseException):
    pass


def results(seeds, corpus, run_case=outcome_of, patience=_PATIENCE_SECONDS):
    """One for each seed, in order."""
    context, done = multiprocessing.get_context("spawn"), 0
    with tempfile.TemporaryDirectory() as cache:
        while done < len(seeds):
            receiver, sender = context.Pipe(duplex=False)
            arguments = sender, seeds[done:], corpus, run_case, patience, cache
            worker = context.Process(target=_work, args=arguments, daemon=True)
            worker.start()
            sender.close()
            try:
                while done < len(seeds):
                    yield receiver.recv()
                    done += 1
            except EOFError:
                worker.join()
                outcome = "hang" if worker.exitcode == -signal.SIGPROF else "crash"
                yield Result(seeds[done], outcome, f"the process ended with status {worker.exitcode}")
                done += 1
            finally:
                worker.kill()
                worker.join()


def _work(sender, seeds, corpus, run_case, patience, cache):
    os.environ["ULNA_CACHE_DIR"] = cache
    if sys.platform == "linux":
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + _MOST_BYTES, resource.getrlimit(resource.RLIMIT_AS)[1]))
    warnings.simplefilter("error", RuntimeWarning)
    faulthandler.enable()
    guard_every_buffer()
    signal.signal(signal.SIGVTALRM, _give_up)
    for seed in seeds:
        # The first timer shows where Python was. Native code never hears it, so the second ends the process.
        signal.setitimer(signal.ITIMER_VIRTUAL, patience)
        signal.setitimer(signal.ITIMER_PROF, 2 * patience)
        try:
            result = Result(seed, run_case(seed, corpus))
        except (Exception, Hang) as error:
            outcome = "hang" if isinstance(error, Hang) else "exception"
            result = Result(seed, outcome, f"{type(error).__name__} at {_place_of(error)}", traceback.format_exc())
        sender.send(result)


def _give_up(*_):
    raise Hang


def _place_of(error):
    """The innermost line of Ulna, and the lowering that led there."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(_PACKAGE)] or frames
    lowerings = [frame.name for frame in own if "lowerings" in frame.filename]
    place = f"{Path(own[-1].filename).parent.name}/{Path(own[-1].filename).name}:{own[-1].lineno}"
    return f"{place}, from {lowerings[0]}" if lowerings else place
