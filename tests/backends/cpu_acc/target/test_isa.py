import platform
import re

import numpy as np
import pytest

import ulna
from benchmarks.arm_loops import assembly_of, layer
from tests.support import attention
from tests.support.onnx import Net, floats, integers
from tests.support.packed import Blocks
from ulna.backend import Traits
from ulna.backends import cpu_acc
from ulna.backends.cpu_acc.target import isa
from ulna.backends.cpu_acc.templates.choices import routines_of
from ulna.compiler.assignment import Assignment
from ulna.compiler.pipeline import optimize
from ulna.importers.model_file import ModelFile
from ulna.native import jit


def product(is_quantized, depth=512, bits=8):
    net = Net()
    x, weights = net.input("x", [96, depth], np.int8 if is_quantized else np.float32), floats(depth, 192)
    if not is_quantized:
        return net.build(y=net.Relu(net.MatMul(x, weights)))
    codes = integers(np.int8, depth, 192) >> 8 - bits
    y = net.MatMul(net.DequantizeLinear(x, 0.1), net.DequantizeLinear(codes, 0.1))
    return net.build(y=net.QuantizeLinear(y, 0.5, np.int8(3)))


def inner_loop(content, name, instruction):
    """The block of the model's assembly that has most of this instruction. Any x86-64 CPU can compile it."""
    backend, graph = cpu_acc.CpuAcc(1, isa.ISAS[name]), optimize(ModelFile(content).read(), Traits.ALL)
    ((_, part),) = Assignment(graph, [backend]).partitions()
    codes = [routine.code for routine in routines_of(backend.program(part), isa.ISAS[name])]
    module = jit.module_text({code.text(): f"kernel{i}" for i, code in enumerate(codes)}, codes, isa.ISAS[name])
    blocks = jit.compile_module(module, as_assembly=True).decode().split("\n.LBB")
    return max((block.partition("\tj")[0] for block in blocks), key=lambda block: block.count(instruction))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these instruction sets belong to x86-64")
@pytest.mark.parametrize(
    ("name", "is_quantized", "instruction", "register"),
    [
        ("avx512-vnni", True, "vpdpbusd", "zmm"),
        ("avx512", True, "vpmaddwd", "zmm"),
        ("avx512", False, "vfmadd", "zmm"),
        ("avx2-vnni", True, "vpdpbusd", "ymm"),
        ("avx2", True, "vpmaddwd", "ymm"),
        ("avx2", False, "vfmadd", "ymm"),
    ],
)
def test_the_inner_loop_uses_its_instruction_and_spills_nothing(name, is_quantized, instruction, register):
    lines = inner_loop(product(is_quantized), name, instruction).splitlines()
    assert sum(instruction in line and register in line for line in lines) >= 40
    assert not [line for line in lines if "(%rsp" in line]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these instruction sets belong to x86-64")
@pytest.mark.parametrize("name", ["avx512", "avx2"])
def test_weights_of_seven_bits_are_multiplied_as_bytes(name):
    loop = inner_loop(product(True, bits=7), name, "vpmaddubsw")
    assert loop.count("vpmaddubsw") >= 40
    assert "(%rsp" not in loop


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these instruction sets belong to x86-64")
@pytest.mark.parametrize("name", ["avx512", "avx2"])
def test_summing_in_blocks_spills_nothing_in_the_inner_loop(name):
    loop = inner_loop(product(False, depth=4608), name, "vfmadd")
    assert loop.count("vfmadd") >= 40
    assert "(%rsp" not in loop


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these instruction sets belong to x86-64")
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(
    ("name", "instruction"),
    [("avx512-vnni", "vpdpbusd"), ("avx512", "vpmaddubsw"), ("avx2-vnni", "vpdpbusd"), ("avx2", "vpmaddubsw")],
)
def test_packed_weights_meet_rounded_activations_in_a_dot_of_bytes(name, instruction, bits):
    assert inner_loop(Blocks(64, 128, bits=bits).model(rounds=True), name, instruction).count(instruction) >= 64


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these instruction sets belong to x86-64")
@pytest.mark.parametrize("name", ["avx512", "avx2"])
def test_attention_multiplies_in_whole_tiles(name):
    sizes = dict.fromkeys("qkv", (1, 2, 128, 64))
    assert inner_loop(attention.model_of(attention.plain, sizes), name, "vfmadd").count("vfmadd") >= 48


@pytest.mark.skipif(platform.machine() != "x86_64", reason="this instruction set belongs to x86-64")
def test_an_exponential_in_an_epilogue_of_three_vectors_is_not_taken_apart():
    net = Net()
    y = net.MatMul(net.input("x", [40, 60]), floats(60, 120))
    assembly = assembly_of(net.build(y=net.Mul(y, net.Sigmoid(y))), "avx2")
    assert "vpslld" in assembly
    assert "vpinsr" not in assembly


@pytest.mark.parametrize(
    ("name", "dtype", "rows", "depth", "expected"),
    [
        ("neon", np.float32, 12, 64, "fmla"),
        ("neon", np.int8, 12, 64, "smlal"),
        ("neon-dot", np.int8, 12, 64, "sdot"),
        ("neon-dot", np.uint8, 12, 64, "sdot"),
        ("neon-i8mm", np.int8, 12, 64, "smmla"),
        ("neon-i8mm", np.int8, 1, 64, "sdot"),
        ("neon-i8mm", np.int8, 12, 60, "sdot"),
    ],
)
def test_arm_multiplies_with_the_best_instruction_that_suits(name, dtype, rows, depth, expected):
    assembly = assembly_of(layer("MatMul", dtype, [rows, depth], [depth, 32]), name)
    assert [each for each in ("fmla", "smlal", "sdot", "smmla") if each in assembly] == [expected]


@pytest.mark.parametrize(
    ("name", "precision", "expected"),
    [
        ("neon-bf16", "float32", r"fmla\tv\d+\.4s"),
        ("neon-bf16", "bfloat16", r"bfmmla\tv\d+\.4s"),
        ("neon-bf16", "float16", r"fmla\tv\d+\.8h"),
        ("neon-i8mm", "bfloat16", r"fmla\tv\d+\.4s"),
        ("neon", "float16", r"fmla\tv\d+\.4s"),
    ],
)
def test_arm_multiplies_in_16_bits_only_if_it_is_asked_to_and_can(name, precision, expected):
    assembly = assembly_of(layer("MatMul", np.float32, [12, 64], [64, 32]), name, precision)
    multiplies = re.findall(r"\t(\w+mla\tv\d+\.\w+)", assembly)
    assert multiplies
    assert all(re.fullmatch(expected, each) for each in multiplies)


def test_arm_rescales_sums_without_looking_for_nan():
    assembly = assembly_of(product(True), "neon")
    assert [each for each in ("fcvtns", "sqxtn2", "fmaxnm", "fcm") if each in assembly] == ["fcvtns", "sqxtn2"]


def test_code_for_another_architecture_is_never_run(monkeypatch):
    monkeypatch.setenv("ULNA_CPU_ISA", "neon" if platform.machine() == "x86_64" else "avx2")
    with pytest.raises(ulna.DeviceError, match="can only run"):
        ulna.load(product(False))


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("ULNA_CPU_ISA", "mmx")
    with pytest.raises(ulna.Error, match=r"'mmx'; choose from .*avx2"):
        ulna.load(product(False))


def test_an_instruction_set_that_the_cpu_lacks_is_refused(monkeypatch):
    monkeypatch.setenv("ULNA_CPU_ISA", "avx512")
    monkeypatch.setattr(isa, "runnable_isas", lambda: ("portable",))
    with pytest.raises(ulna.DeviceError, match="can only run portable"):
        ulna.load(product(False))


def test_a_second_load_compiles_nothing(monkeypatch):
    x = floats(96, 512)
    expected = ulna.load(product(False)).run(x)["y"]
    monkeypatch.delattr(jit, "emit_object")
    np.testing.assert_array_equal(ulna.load(product(False)).run(x)["y"], expected)
