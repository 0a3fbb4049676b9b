"""Depthwise layers whose input may be large, and so is read in place."""

import pytest

from tests.support.cpu import kernels_that_agree
from tests.support.onnx import Net, floats

WINDOWS = {
    "padded": ((3, 3), {"pads": [1] * 4}),
    "strided": ((3, 3), {"pads": [0, 0, 1, 1], "strides": [2, 2]}),
    "oblong, with rows apart": ((2, 4), {"pads": [1, 3, 2, 0], "dilations": [2, 1], "strides": [1, 3]}),
    "more padding than window": ((1, 2), {"pads": [2, 11, 0, 20], "strides": [3, 1]}),
}
SIZES = [(1, 1), (5, 7), (2, 8), (3, 17), (40, 33), (1, 3000)]


def layer(shape, size, attributes):
    net = Net()
    x = net.Transpose(net.input("x", shape), perm=[0, 3, 1, 2])
    y = net.Conv(x, floats(shape[-1], 1, *size), floats(shape[-1]), group=shape[-1], **attributes)
    return net.build(y=net.Transpose(net.Relu(y), perm=[0, 2, 3, 1]))


@pytest.mark.parametrize("window", WINDOWS)
def test_a_plane_of_any_size_is_read_only_inside_its_borders(isa, window):
    runs = [{"x": floats(2, height + 1, width + 1, 32)} for height, width in SIZES]
    assert kernels_that_agree(isa, layer([2, "height", "width", 32], *WINDOWS[window]), *runs).endswith("in place")


@pytest.mark.parametrize(("width", "is_in_place"), [(29, False), (43, True)])
def test_a_plane_of_fixed_width_is_read_in_place_if_it_is_wide(isa, width, is_in_place):
    runs = [{"x": floats(images, 4, width, 16)} for images in (1, 3)]
    kernel = kernels_that_agree(isa, layer(["images", 4, width, 16], *WINDOWS["padded"]), *runs)
    assert kernel.endswith("in place") == is_in_place
