"""What Intel's and AMD's GPU compilers make of the untuned kernels."""

import functools

import pytest

from tests.models.folder import model_path
from tests.support.gpu_devices import LIMITS
from tests.support.gpu_templates import quantized
from tests.support.sampling import IS_FULL
from tests.vendors import compilers
from tests.vendors.kernels import default_kernels
from ulna.importers.model_file import ModelFile
from ulna.importers.request import Request

pytestmark = pytest.mark.skipif(not IS_FULL, reason="downloads two compilers; run make test-full")

MODELS = {
    "resnet50, any batch": ("resnet50", None, "float32"),
    "resnet50, one picture, float16": ("resnet50", ((1, 3, 224, 224),), "float16"),
    "mobilenet_v2_int8": ("mobilenet_v2_int8", None, "float32"),
    "minilm, any length": ("minilm", None, "float32"),
    "minilm, 128 tokens, float16": ("minilm", ((1, 128),) * 3, "float16"),
}
INTEL = {"tgllp": "Iris Xe", "acm-g10": "Arc A770"}
AMD = {"gfx906": "Radeon VII", "gfx1030": "RX 6800 XT"}


@functools.cache
def kernels_of(model, device):
    name, shapes, precision = MODELS[model]
    graph = ModelFile(model_path(name).read_bytes()).read(Request(shapes=shapes))
    kernels = default_kernels(graph, LIMITS[device], precision)
    assert len(kernels) >= 5
    return kernels


def spilling(kernels, counts):
    return [f"{name}: {count} registers" for name, count in zip(kernels.values(), counts, strict=True) if count]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("chip", INTEL)
def test_no_kernel_spills_on_intel(gpu, chip, model):
    kernels = kernels_of(model, INTEL[chip])
    assert spilling(kernels, compilers.intel_spills(kernels, LIMITS[INTEL[chip]], chip)) == []


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("chip", AMD)
def test_no_kernel_spills_or_exceeds_the_budget_on_amd(gpu, chip, model):
    kernels, limits = kernels_of(model, AMD[chip]), LIMITS[AMD[chip]]
    usage = compilers.amd_usage(kernels, limits, chip)
    assert spilling(kernels, [each.spilled for each in usage]) == []
    assert spilling(kernels, [max(each.registers - limits.register_budget, 0) for each in usage]) == []


def test_both_compilers_would_report_a_spill():
    sums = range(280)
    lines = [*(f"float s{i} = x[at + {i}];" for i in sums), "for (int i = 0; i < n; i++) {"]
    lines += [*(f"s{i} = MAD(s{i}, x[at + i], s{(i + 1) % len(sums)});" for i in sums), "}"]
    lines += [f"x[at + {i}] = s{i};" for i in sums]
    kernel = "\n".join(["kernel void NAME(global float* x, int n) { int at = get_global_id(0);", *lines, "}"])
    kernels = ["kernel void NAME(global int* x) { *x = 0; }", kernel]
    for chip, device in INTEL.items():
        assert [*map(bool, compilers.intel_spills(kernels, LIMITS[device], chip))] == [False, True]
    for chip, device in AMD.items():
        assert [each.spilled > 0 for each in compilers.amd_usage(kernels, LIMITS[device], chip)] == [False, True]


@pytest.mark.parametrize(
    ("chip", "has_dot"),
    [("gfx900", False), ("gfx906", True), ("gfx90c", False), ("gfx1010", False), ("gfx1012", True), ("gfx1030", True)],
)
def test_amds_dot_product_is_used_on_the_chips_that_have_it(gpu, chip, has_dot):
    limits = LIMITS["RX 6800 XT"]
    kernels = default_kernels(ModelFile(quantized("MatMul", (64, 256), (256, 64))[0]).read(), limits)
    assert ("v_dot4" in compilers.amd_assembly(kernels, limits, chip)) == has_dot
