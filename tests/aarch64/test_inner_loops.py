"""Static estimates by llvm-mca, which give the same figures on any machine."""

import numpy as np
import pytest

from benchmarks import arm_loops


@pytest.mark.parametrize("shape", [(96, 512, 192), ("rows", 384, 1536), (196, 96, 24)], ids=str)
@pytest.mark.parametrize(
    ("dtype", "isa", "multiply", "cpu"),
    [
        (np.float32, "neon-dot", "fmla", "neoverse-n1"),
        (np.int8, "neon-dot", "sdot", "neoverse-n1"),
        (np.uint8, "neon-dot", "sdot", "neoverse-n1"),
        (np.int8, "neon", "smlal", "neoverse-n1"),
        (np.int8, "neon-i8mm", "smmla", "neoverse-n2"),
    ],
)
def test_a_product_spills_nothing_and_nears_the_peak(tools, shape, dtype, isa, multiply, cpu):
    found = arm_loops.estimate(arm_loops.layer("MatMul", dtype, shape[:2], shape[1:]), isa, multiply, cpu)
    assert found.spills == 0
    assert 0.8 <= found.share_of_peak <= 1.01


@pytest.mark.parametrize("shape", [(96, 512, 192), ("rows", 384, 1536), (196, 96, 24)], ids=str)
@pytest.mark.parametrize(("precision", "multiply"), [("float16", "fmla"), ("bfloat16", "bfmmla")])
def test_so_does_a_product_in_16_bits(tools, shape, precision, multiply):
    content = arm_loops.layer("MatMul", np.float32, shape[:2], shape[1:])
    found = arm_loops.estimate(content, "neon-bf16", multiply, "neoverse-n2", precision)
    assert found.spills == 0
    assert 0.8 <= found.share_of_peak <= 1.01


@pytest.mark.parametrize(
    ("dtype", "isa", "multiply", "cpu", "least"),
    [
        (np.int8, "neon-dot", "sdot", "cortex-a55", 0.85),
        (np.int8, "neon", "smlal", "cortex-a53", 0.84),
        (np.float32, "neon", "fmla", "cortex-a53", 0.79),
    ],
)
def test_a_core_that_runs_in_order_seldom_waits_for_a_load(tools, dtype, isa, multiply, cpu, least):
    found = arm_loops.estimate(arm_loops.layer("MatMul", dtype, (96, 512), (512, 192)), isa, multiply, cpu)
    assert found.spills == 0
    assert least <= found.share_of_peak <= 1.01


def test_the_command_prints_a_share_of_the_peak_for_each_loop(tools, capsys):
    assert arm_loops.main([]) == 0
    _, _, *rows = capsys.readouterr().out.splitlines()
    assert rows
    assert all(0 < int(row.split()[-2].removesuffix("%")) <= 101 for row in rows)
