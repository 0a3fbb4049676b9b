"""The functions of the preamble, as the test device builds them."""

import dataclasses
import itertools

import numpy as np
import pytest

from tests.support.gpu_devices import LIMITS
from tests.support.gpu_templates import check, gpu_with, load_on
from tests.support.onnx import Net, element_type, floats, one_node
from ulna.backends.cpu_ref import CpuRef
from ulna.backends.gpu_acc import open_device
from ulna.backends.gpu_acc.opencl import buffers, driver, intrinsics, programs


def computed(body, array, **limits):
    """Run a statement for each row `x` of four numbers, and return what it leaves in `x[0]`."""
    device, type_ = open_device(None), "float" if array.dtype.kind == "f" else "int"
    device = dataclasses.replace(device, limits=dataclasses.replace(device.limits, **limits))
    text = f"kernel void NAME(global {type_}* x) {{ x += 4 * get_global_id(0);\n{body}\n}}"
    program, (name,) = programs.build(device, [text])
    kernel, buffer = driver.ClKernel(program.handle, name), buffers.uploaded(device, array)
    kernel.set_argument(0, buffer)
    kernel.enqueue(device.queue, [len(array)], [1]).wait()
    return buffers.download(device, buffer, np.empty_like(array))[:, 0].tolist()


@pytest.mark.parametrize(("has_fma", "allowed"), [(True, [2.0**-24]), (False, [2.0**-24, 0])])
def test_mad_is_fused_where_the_device_has_fma(gpu, has_fma, allowed):
    operands = np.float32([[1 + 2.0**-12, 1 + 2.0**-12, -1 - 2.0**-11, 0]])
    (found,) = computed("x[0] = MAD(x[0], x[1], x[2]);", operands, has_fma=has_fma)
    assert found in allowed


@pytest.mark.parametrize("name", ["product with weights", "depthwise"])
def test_products_are_right_without_fma(gpu, name):
    check(name, has_fma=False)


def test_dot4_takes_every_byte_as_signed(gpu):
    words = np.int8([*itertools.product([-128, -1, 0, 127], repeat=4)])
    left, right = words, np.roll(words, 37, axis=0)
    sums = np.full((len(words), 2), -5, np.int32)
    found = computed("x[0] = DOT4(x[0], x[1], x[2]);", np.hstack([left.view(np.int32), right.view(np.int32), sums]))
    assert found == ((left.astype(int) * right).sum(1) - 5).tolist()


def test_khronos_dot_product_is_declared_where_it_is_the_one_to_use(gpu):
    body = "#ifdef __opencl_c_integer_dot_product_input_4x8bit_packed\nx[0] = 1;\n#endif"
    (is_declared,) = computed(body, np.zeros((1, 4), np.int32))
    assert is_declared or "CL3.0" not in intrinsics.build_options(open_device(None).limits)


@pytest.mark.parametrize(
    ("changes", "language"),
    [
        ({}, "CL1.2"),
        ({"has_integer_dot": True}, "CL3.0"),
        ({"has_integer_dot": True, "nvidia_generation": 90}, "CL1.2"),
        ({"has_integer_dot": True, "extensions": {"cl_arm_integer_dot_product_int8"}}, "CL1.2"),
    ],
)
def test_the_language_is_3_0_only_for_khronos_dot_product(changes, language):
    assert f"-cl-std={language} " in intrinsics.build_options(dataclasses.replace(LIMITS["Iris Xe"], **changes))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_negation_between_barriers_is_each_work_items_own(gpu, dtype):
    net, x = Net(), floats(64, 16).astype(dtype)
    fed = net.input("x", x.shape, dtype)
    content = net.build(y=net.Max(net.Neg(net.ReduceMin(fed, [0])), net.ReduceMax(fed, [0])))
    found = load_on(content, gpu_with(axis_sizes=(64, 4, 1), compute_units=36), CpuRef()).run(x)["y"]
    np.testing.assert_array_equal(found, np.abs(x).max(0, keepdims=True))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint64])
def test_floats_saturate_to_each_width_of_integer(gpu, dtype):
    x = np.float32([np.nan, -np.inf, np.inf, -1e30, 1e30, -129.5, -0.9, 127.9, 255.5, 256, 32768, -32769, 65536])
    content = one_node("Cast", x, to=element_type(dtype))
    np.testing.assert_array_equal(gpu.load(content).run(x)["y0"], load_on(content, CpuRef()).run(x)["y0"], strict=True)
