"""Runs under the emulator: reads models with their feeds, and writes what CpuAcc makes of them."""

import faulthandler
import pickle
import sys
from pathlib import Path

import ulna
from tests.support.guards import guard_every_buffer
from ulna.backends.cpu_acc.target.isa import chosen_isa, runnable_isas


def main(questions, answers):
    faulthandler.enable()
    guard_every_buffer()
    results = {}
    for name, (content, runs) in pickle.loads(questions.read_bytes()).items():
        print(name, file=sys.stderr, flush=True)  # so that a crash shows its case
        model = ulna.load(content, backends=["CpuAcc"], threads=2)
        results[name] = [model.run(feeds) for feeds in runs]
    answers.write_bytes(pickle.dumps((chosen_isa().name, runnable_isas(), results)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
