"""Runs under the emulator: reads models with their feeds, and writes what CpuAcc makes of them."""

import faulthandler
import pickle
import sys
from pathlib import Path

import ulna
from tests.support.guards import guard_every_buffer
from ulna.backends.cpu_acc.target.isa import chosen_isa, runnable_isas


def main(questions, answers, precision="float32"):
    faulthandler.enable()
    guard_every_buffer()
    results = {}
    for name, (content, runs) in pickle.loads(Path(questions).read_bytes()).items():
        print(name, file=sys.stderr, flush=True)  # so that a crash shows its case
        model = ulna.load(content, backends=["CpuAcc"], threads=2, precision=precision)
        results[name] = [model.run(feeds) for feeds in runs]
    Path(answers).write_bytes(pickle.dumps((chosen_isa().name, runnable_isas(), results)))


if __name__ == "__main__":
    main(*sys.argv[1:])
