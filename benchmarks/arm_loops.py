"""Estimate how near Arm's inner loops come to a core's multiply throughput. Nothing is run or timed.

Each loop is compiled from a model, as on an Arm CPU, and given to llvm-mca. The peak is what llvm-mca gives for the
loop's multiply alone, with no dependence between one and the next. Run `make aarch64` first.
"""

import argparse
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper

from benchmarks import arm_tools
from benchmarks.report import table
from ulna.backends import PRECISIONS
from ulna.backends.cpu_acc import CpuAcc
from ulna.backends.cpu_acc.target.isa import ISAS
from ulna.backends.cpu_acc.templates.choices import routines_of
from ulna.compiler.assignment import Assignment
from ulna.compiler.fusion import fuse
from ulna.compiler.pipeline import optimize
from ulna.importers.model_file import ModelFile
from ulna.native import jit


def layer(op: str, dtype: type, shape: Sequence[int | str], weights_shape: Sequence[int], **attributes) -> bytes:
    """A product with constant weights, of floats or quantized. Unsigned weights have a zero point."""
    weights = np.random.default_rng(0).integers(0, 256, weights_shape).astype(dtype)
    constants = {"w": weights, "scale": np.float32(0.1), "zero": dtype(100 if dtype is np.uint8 else 0)}
    nodes = [helper.make_node(op, ["x", "w"], ["y"], **attributes)]
    if dtype is not np.float32:
        nodes = [
            *(helper.make_node("DequantizeLinear", [name, "scale", "zero"], [f"real {name}"]) for name in "xw"),
            helper.make_node(op, ["real x", "real w"], ["real y"], **attributes),
            helper.make_node("QuantizeLinear", ["real y", "scale", "zero"], ["y"]),
        ]
    element = helper.np_dtype_to_tensor_dtype(weights.dtype)
    ports = [helper.make_tensor_value_info("x", element, shape)], [helper.make_empty_tensor_value_info("y")]
    tensors = [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, op, *ports, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString()


def assembly_of(content: bytes, isa: str, precision: str = "float32") -> str:
    """Compile all the model's kernels to assembly, which any CPU can do."""
    target = ISAS[isa].at_precision(precision)
    backend = CpuAcc(1, target)
    ((_, part),) = Assignment(optimize(ModelFile(content).read()), [backend]).partitions()
    functions = [routine.code for routine in routines_of(fuse(part.inputs, part.nodes, part.outputs), target)]
    names = {function.text(): f"kernel{i}" for i, function in enumerate(functions)}
    return jit.compile_module(jit.module_text(names, functions, target), as_assembly=True).decode()


def inner_loop(assembly: str, multiply: str) -> list[str]:
    """The instructions, with the closing branch, of the innermost loop that has most of these multiplies."""
    loops = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)*?\t\S+\t.*\1\n)", assembly, re.MULTILINE)
    body = max((body for _, body in loops), key=lambda body: body.count(f"\t{multiply}"))
    return [line.strip() for line in body.splitlines() if not line.startswith("\t//")]


@dataclass(frozen=True)
class Estimate:
    multiplies: int
    others: int
    spills: int
    """Instructions that move a vector to or from the stack."""
    cycles: float
    share_of_peak: float


def estimate(content: bytes, isa: str, multiply: str, cpu: str, precision: str = "float32") -> Estimate:
    loop = inner_loop(assembly_of(content, isa, precision), multiply)
    multiplies = [line for line in loop if line.startswith(multiply)]
    mnemonic, operands = multiplies[0].split("\t")
    unnumbered = re.sub(r"v\d+", "v0", operands).removeprefix("v0")
    alone = [f"{mnemonic} v{total}{unnumbered}" for total in range(1, 32)]
    least = len(multiplies) * arm_tools.cycles(alone, cpu) / len(alone)
    cycles, spills = arm_tools.cycles(loop, cpu), sum(bool(re.search(r"\t[qd]\d.*\[sp", line)) for line in loop)
    return Estimate(len(multiplies), len(loop) - len(multiplies), spills, cycles, least / cycles)


def _matmul(dtype: type) -> bytes:
    return layer("MatMul", dtype, [96, 512], [512, 192])


def _depthwise(dtype: type) -> bytes:
    return layer("Conv", dtype, [1, 96, 56, 56], [96, 1, 3, 3], group=96, pads=[1] * 4)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.arm_loops", description=__doc__)
    parser.parse_args(arguments)
    if not arm_tools.are_installed():
        parser.error(f"there is no llvm-mca in {arm_tools.FOLDER}; run `make aarch64`")
    loops = [
        ("float32 matmul", _matmul(np.float32), "neon-dot", "fmla", "neoverse-n1"),
        ("int8 matmul", _matmul(np.int8), "neon-dot", "sdot", "neoverse-n1"),
        ("uint8 matmul", _matmul(np.uint8), "neon-dot", "sdot", "neoverse-n1"),
        ("float32 depthwise 3x3", _depthwise(np.float32), "neon-dot", "fmla", "neoverse-n1"),
        ("int8 depthwise 3x3", _depthwise(np.int8), "neon-dot", "sdot", "neoverse-n1"),
        ("float16 matmul", _matmul(np.float32), "neon-dot", "fmla", "neoverse-n1"),
        ("bfloat16 matmul", _matmul(np.float32), "neon-bf16", "bfmmla", "neoverse-v1"),
        ("bfloat16 matmul", _matmul(np.float32), "neon-bf16", "bfmmla", "neoverse-n2"),
        ("int8 matmul", _matmul(np.int8), "neon-i8mm", "smmla", "neoverse-v1"),
        ("int8 matmul", _matmul(np.int8), "neon-i8mm", "smmla", "neoverse-n2"),
        ("int8 matmul", _matmul(np.int8), "neon-dot", "sdot", "neoverse-n2"),
        ("int8 matmul", _matmul(np.int8), "neon-dot", "sdot", "cortex-a55"),
        ("float32 matmul", _matmul(np.float32), "neon", "fmla", "cortex-a53"),
        ("int8 matmul", _matmul(np.int8), "neon", "smlal", "cortex-a53"),
        ("int8 depthwise 3x3", _depthwise(np.int8), "neon", "smlal", "cortex-a53"),
    ]
    rows = []
    for name, content, isa, multiply, cpu in loops:
        precision = next((each for each in PRECISIONS if name.startswith(each)), "float32")
        found = estimate(content, isa, multiply, cpu, precision)
        counts = map(str, (found.multiplies, found.others, found.spills))
        rows.append([name, cpu, multiply, *counts, f"{found.cycles:.1f}", f"{found.share_of_peak:.0%}"])
    print(table(["Loop", "Core", "Multiply", "Multiplies", "Others", "Spills", "Cycles", "Of peak"], rows, 3))
    return 0


if __name__ == "__main__":
    sys.exit(main())
