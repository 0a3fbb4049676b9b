"""Time GpuAcc's layers that only move or round data, beside a copy on the same device, and print a Markdown table.

The cases are those of `benchmarks.movement` that move whole rows, and Floor. Each layer and the copy give a result of
the same size. Times are the device's own timestamps, without the transfers, and the best of the alternating runs
counts. Bandwidth counts the result's bytes twice, as read and as written. Every layer's answer is checked.

The cases are all prepared at once, which takes some 25 times the result's size in memory.
"""

import argparse
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl

import ulna
from benchmarks import movement
from benchmarks.report import table, three_digits
from benchmarks.timing import ROUNDS
from ulna.backends.gpu_acc.opencl.device import Device, open_device
from ulna.runtime.model import time_steps

CASES = [name for name, (build, row) in movement.CASES.items() if row > 1 or build is movement.floor]

_HEADER = ("Layer", "Ulna, ms", "Copy, ms", "Copy, GB/s", "Of a copy's bandwidth")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_movement", description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1024, help="the size of each result (default: 1024)")
    parser.add_argument("--only", default="", metavar="TEXT", help="run only the cases whose names hold this")
    options = parser.parse_args(arguments)
    cases = [each for each in CASES if options.only in each]
    if not cases or options.megabytes < 1:
        parser.error(f"--megabytes must be at least 1, and --only part of one of: {'; '.join(CASES)}")
    device = open_device(None)
    with ThreadPoolExecutor(len(cases)) as pool:
        prepared = list(pool.map(lambda case: _prepare(case, options.megabytes * 2**18), cases))
    copy = _DeviceCopy(device, prepared[0][1])

    rows, status = [], 0
    for case, (layer, expected) in zip(cases, prepared, strict=True):
        model = ulna.load(movement.onnx_model(layer), backends=["GpuAcc"])
        if np.array_equal(model.run(layer.feeds)["y"], expected):
            rounds = [(_device_seconds(model, layer), copy.seconds()) for _ in range(ROUNDS)]
            ours, theirs = map(min, zip(*rounds, strict=True))
            times = three_digits(ours * 1e3), three_digits(theirs * 1e3)
            rows.append([case, *times, f"{2 * expected.nbytes / theirs / 1e9:.0f}", f"{theirs / ours:.0%}"])
        else:
            rows.append([case, "wrong", "", "", ""])
            status = 1
        print(*rows[-1], file=sys.stderr)
    print(f"{table(_HEADER, rows)}\n\n{device.name}; results of {options.megabytes} MB; Ulna {ulna.__version__}.")
    return status


def _prepare(case: str, count: int) -> tuple[movement.Layer, np.ndarray]:
    build, row = movement.CASES[case]
    layer = build(count, row)
    return layer, layer.by_numpy(None)


def _device_seconds(model: ulna.Model, layer: movement.Layer) -> float:
    return sum(each.seconds for each in time_steps(model, layer.feeds))


class _DeviceCopy:
    def __init__(self, device: Device, content: np.ndarray) -> None:
        self._queue = cl.CommandQueue(device.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self._source, self._target = (cl.Buffer(device.context, cl.mem_flags.READ_WRITE, content.nbytes) for _ in "ab")
        cl.enqueue_copy(self._queue, self._source, content)
        self.seconds()  # drivers allocate a buffer when it is first used

    def seconds(self) -> float:
        event = cl.enqueue_copy(self._queue, self._target, self._source)
        event.wait()
        return (event.profile.end - event.profile.start) * 1e-9


if __name__ == "__main__":
    sys.exit(main())
