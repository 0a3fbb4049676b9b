"""LiteRT's GPU accelerator as an engine. On Linux it is WebGPU on Vulkan, and needs libvulkan.so.1 and a driver.

Only its log tells where a model runs: `is_fully_accelerated` counts the CPU's XNNPACK too, and a Vulkan driver may be
a software one.
"""

import contextlib
import math
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.engines import Feeds, Outputs, Runner
from benchmarks.models import stored_feeds


@dataclass(frozen=True)
class Trial:
    uses_gpu: bool
    note: str
    """Where the model ran, or why it did not."""


def open_litert_gpu(model: Path, feeds: Feeds, threads: int) -> Runner:
    with _captured_log():
        return _open(model, threads)


def trial(model: Path) -> Trial:
    """Try a model on the accelerator.

    Call this in a process that has not used the accelerator, which names its adapter only once.
    """
    try:
        with _captured_log() as log:
            _open(model, 1)(stored_feeds(model))
    except RuntimeError as error:
        cause = re.search(r"Couldn't load Vulkan[^\n]*|No adapters found", "".join(log))
        return Trial(False, f"could not start: {cause[0] if cause else ' '.join(str(error).split())[:300]}")
    return read_log("".join(log))


def read_log(log: str) -> Trial:
    adapter = re.search(r"Selected adapter: (.+)", log)
    if adapter is None or "Initializing WebGPU-based API" not in log:
        return Trial(False, "left the whole model to the CPU")
    if re.search(r"adapterType=CPU|llvmpipe|swiftshader", adapter[1], re.IGNORECASE):
        return Trial(False, f"ran on the CPU, through a software driver: {adapter[1]}")
    split = re.search(r"(\d+) operations will run on the GPU, and the remaining (\d+)", log)
    share = f"{split[1]} operations (and {split[2]} on the CPU)" if split else "every operation"
    return Trial(True, f"ran {share} on {adapter[1]}")


def _open(model: Path, threads: int) -> Runner:
    """Open a model in float32, as Ulna does, where LiteRT would choose float16.

    The CPU takes the operations that the GPU refuses.
    """
    from ai_edge_litert.compiled_model import CompiledModel, CpuOptions, GpuOptions, HardwareAccelerator, Options
    from ai_edge_litert.interpreter import Interpreter

    accelerators = HardwareAccelerator.GPU | HardwareAccelerator.CPU
    options = Options(accelerators, CpuOptions(num_threads=threads), GpuOptions(enforce_f32=True))
    compiled = CompiledModel.from_file(str(model), options=options)
    inputs, outputs = compiled.create_input_buffers(0), compiled.create_output_buffers(0)

    # Buffers follow the signature's names and order, while feeds and answers follow the tensors'.
    interpreter, signature = Interpreter(str(model)), compiled.get_signature_by_index(0)
    by_input = {each["name"]: each for each in interpreter.get_input_details()}
    by_output = {each["name"]: each for each in interpreter.get_output_details()}
    output_order = list(by_output)
    if interpreter.get_signature_list():
        runner = interpreter.get_signature_runner(signature["key"])
        by_input, by_output = runner.get_input_details(), runner.get_output_details()
    writes = [(by_input[name]["name"], buffer) for name, buffer in zip(signature["inputs"], inputs, strict=True)]
    reads = {
        by_output[name]["name"]: (buffer, by_output[name]["shape"].tolist(), by_output[name]["dtype"])
        for name, buffer in zip(signature["outputs"], outputs, strict=True)
    }
    ordered_reads = [reads[name] for name in output_order]

    def run(feeds: Feeds) -> Outputs:
        for name, buffer in writes:
            buffer.write(feeds[name])
        compiled.run_by_index(0, inputs, outputs)
        return [buffer.read(math.prod(shape), dtype).reshape(shape) for buffer, shape, dtype in ordered_reads]

    return run


@contextlib.contextmanager
def _captured_log() -> Iterator[list[str]]:
    """Capture LiteRT's log.

    Native code writes it straight to the file descriptor. The list has its lines once the block has ended.
    """
    lines: list[str] = []
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile("w+", errors="replace") as file:
        os.dup2(file.fileno(), 2)
        try:
            yield lines
        finally:
            os.dup2(original, 2)
            os.close(original)
            file.seek(0)
            lines += file
