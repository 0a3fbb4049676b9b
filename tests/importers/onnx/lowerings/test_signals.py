import numpy as np
import pytest

import ulna
from tests.support.onnx import Net, assert_close, floats, one_node
from tests.support.onnx_cases import cases
from tests.support.onnx_packs import Fed, assert_rows_agree, model_of, node
from tests.support.targets import Target

REAL, COMPLEX, WINDOW = floats(2, 21, 1), floats(2, 6, 5, 2), floats(8)


def transforms(size):
    """`size` makes an operand of a length."""
    return {
        "real": node("DFT", Fed(REAL), size(21)),
        "cut and one-sided": node("DFT", Fed(REAL), size(16), onesided=1),
        "padded": node("DFT", Fed(COMPLEX), size(9), 1),
        "inverse": node("DFT", Fed(COMPLEX), size(5), -2, inverse=1),
        "frames": node("STFT", Fed(REAL, True), 3, WINDOW, size(8)),
        "frames with no axis of parts": node("STFT", Fed(REAL[..., 0]), 3, WINDOW, size(8)),
        "complex frames": node("STFT", Fed(COMPLEX[0]), size(2), None, size(3), onesided=0),
    }


def test_short_transforms_run_on_every_backend(target):
    assert_rows_agree(target, transforms(int))


def test_lengths_given_at_run_time():
    assert_rows_agree(Target("CpuRef"), transforms(lambda size: Fed(np.int64(size))))


def test_the_axis_was_an_attribute():
    table = {"first": node("DFT", Fed(COMPLEX)), "named": node("DFT", Fed(COMPLEX), axis=2)}
    assert_rows_agree(Target("CpuRef"), table, opset=17)


@pytest.mark.parametrize("length", [None, 7, 13, 600, 243, 521])
def test_half_a_spectrum_gives_a_real_signal(length):
    model = ulna.load(one_node("DFT", COMPLEX, length, inverse=1, onesided=1))
    expected = np.fft.irfft(COMPLEX[..., 0] + 1j * COMPLEX[..., 1], length)[..., None]
    assert_close(model.run(COMPLEX)["y0"], expected.astype(np.float32))


@pytest.mark.parametrize(("dynamic", "backends"), [(False, {"CpuAcc"}), (True, {"CpuAcc", "CpuRef"})])
def test_only_a_dynamic_length_needs_cpu_ref(dynamic, backends):
    net = Net()
    model = net.build(y=net.DFT(net.input("x", [2, None if dynamic else 521, 2])))
    assert set(ulna.load(model).placement[0].backends) == backends


@pytest.mark.parametrize("length", [400, 2 * 257, 521, 3 * 1031, 2**16])
@pytest.mark.parametrize(("parts", "inverse", "onesided"), [(1, 0, 1), (2, 0, 0), (2, 1, 0)])
def test_a_long_transform_is_made_of_short_ones(target, length, parts, inverse, onesided):
    x = floats(2, length, parts)
    found = target.load(one_node("DFT", x, inverse=inverse, onesided=onesided)).run(x)["y0"]
    function = np.fft.ifft if inverse else np.fft.rfft if onesided else np.fft.fft
    expected = function(x[..., 0].astype(float) if parts == 1 else x[..., 0] + 1j * x[..., 1].astype(float))
    assert_close(found, np.stack([expected.real, expected.imag], -1).astype(np.float32), 2e-6)


@cases(
    {
        "three parts": (node("DFT", Fed(floats(2, 4, 3))), "3 parts"),
        "one side of complex numbers": (node("DFT", Fed(COMPLEX), onesided=1), "2 parts"),
        "the axis of parts": (node("DFT", Fed(COMPLEX), None, -1), "last axis"),
        "no length": (node("DFT", Fed(REAL), 0), "at least 1"),
        "no step": (node("STFT", Fed(REAL), 0, WINDOW), "at least 1"),
        "a long frame": (node("STFT", Fed(REAL), 1, None, 22), "longer than the signal"),
        "two lengths": (node("STFT", Fed(REAL), 1, WINDOW, 9), "does not suit"),
    }
)
def test_nonsense_is_an_error(row):
    with pytest.raises(ulna.ModelError, match=row[1]):
        ulna.load(model_of({"y": row[0]}), backends=["CpuRef"])
