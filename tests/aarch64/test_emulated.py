"""CpuAcc under qemu. Each test is one process, since starting Python there takes longer than most cases."""

import pickle

import numpy as np
import pytest

import ulna
from benchmarks.models import stored_feeds
from tests.aarch64.cases import IN_FULL_RUNS, ON_EVERY_CPU, ON_SOME_CPU
from tests.aarch64.precisions import precision_cases
from tests.models.folder import model_path
from tests.support.onnx import assert_close
from tests.support.sampling import IS_FULL

ISAS_OF = {
    "cortex-a53": ("neon", "portable"),
    "cortex-a76": ("neon-dot", "neon", "portable"),
    "max": ("neon-bf16", "neon-i8mm", "neon-dot", "neon", "portable"),
}


@pytest.fixture(params=ISAS_OF)
def cpu(request):
    return request.param


@pytest.fixture
def run_on(tools, tmp_path):
    def run(cpu, cases, precision="float32"):
        questions, answers = tmp_path / "questions", tmp_path / "answers"
        questions.write_bytes(pickle.dumps(cases))
        process = tools.run_python(cpu, ["-m", "tests.aarch64.guest", questions, answers, precision])
        assert process.returncode == 0, process.stderr
        chosen, runnable, results = pickle.loads(answers.read_bytes())
        assert (chosen, runnable) == (ISAS_OF[cpu][0], ISAS_OF[cpu])
        return results

    return run


@pytest.fixture
def assert_agrees_on(run_on):
    def check(cpu, cases, backend):
        """Integers must equal what the backend gives on this machine."""
        results = run_on(cpu, cases)
        for name, (content, runs) in cases.items():
            print(name)  # a failure's output ends with its case
            model = ulna.load(content, backends=[backend])
            for found, feeds in zip(results[name], runs, strict=True):
                for output, expected in model.run(feeds).items():
                    assert_close(found[output], expected)

    return check


def test_every_template_agrees_with_cpu_ref(assert_agrees_on, cpu):
    share = dict(list(ON_SOME_CPU.items())[list(ISAS_OF).index(cpu) :: len(ISAS_OF)])
    assert_agrees_on(cpu, ON_EVERY_CPU | (ON_SOME_CPU | IN_FULL_RUNS if IS_FULL else share), "CpuRef")


def test_published_models_give_the_same_integers_as_here(assert_agrees_on, cpu):
    paths = {name: model_path(name) for name in ["kws_int8", "resnet8_int8"]}
    assert_agrees_on(cpu, {name: (path.read_bytes(), [stored_feeds(path)]) for name, path in paths.items()}, "CpuAcc")


@pytest.mark.parametrize(
    ("cpu", "precision", "is_lowered"),
    [("cortex-a76", "float16", True), ("max", "bfloat16", True), ("cortex-a53", "float16", False)],
)
def test_a_lower_precision_rounds_the_operands_and_keeps_totals_in_float32(run_on, cpu, precision, is_lowered):
    cases = precision_cases(precision, is_lowered)
    results = run_on(cpu, {name: (each.content, each.runs) for name, each in cases.items()}, precision)
    for name, each in cases.items():
        print(name)
        for found, expected in zip(results[name], each.expected, strict=True):
            assert_close(*found.values(), expected.astype(np.float32), each.tolerance)


def test_the_scalar_operations_keep_their_meaning(tools, tmp_path):
    """They use nothing that the least CPU lacks."""
    chosen = "neon" if IS_FULL else "neon and (quantizing or exact and float32)"
    options = ["-q", "-p", "no:cacheprovider", "--assert=plain", "--basetemp", tmp_path / "guest", "-k", chosen]
    process = tools.run_python("cortex-a53", ["-m", "pytest", *options, "tests/backends/test_arithmetic.py"])
    assert process.returncode == 0, process.stdout + process.stderr
