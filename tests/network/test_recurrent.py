"""The LSTMs against LiteRT, with the state fed back from run to run."""

import numpy as np
import pytest

from tests.importers.tflite.lowerings import test_recurrent as files
from tests.importers.tflite.lowerings.test_recurrent import Floats, Hybrid, Integers
from tests.network.harness import REFERENCE, load, with_outputs
from tests.support.onnx import assert_close
from ulna import Network, Quantization


def given(net, tensor):
    """A bias needs no quantization."""
    quantization = None if tensor.dtype == np.int32 else tensor.quantization
    return net.constant(tensor.array, quantization=quantization)


def inputs_like(net, x, *states):
    tensors = [net.input("x", x.array.shape, x.dtype, quantization=x.quantization)]
    for number, each in enumerate(states):
        tensors.append(net.input(f"state{number}", each.stored_as["shape"], each.dtype, quantization=each.quantization))
    return tensors


def network_like(operator, method):
    """From a TFLite operator with all 24 inputs."""
    net, operands, fields = Network(), operator.inputs, operator.options["fields"]

    def listed(first, count):
        return [given(net, each) for each in operands[first : first + count] if each] or None

    options = {"peephole_weights": listed(9, 3), "norm_weights": listed(20, 4)}
    options |= {"projection_weights": operands[16] and given(net, operands[16])}
    options |= {"projection_bias": operands[17] and operands[17].array}
    options |= {"cell_clip": fields.get("cellClip", 0), "projection_clip": fields.get("projClip", 0)}
    if "timeMajor" in fields:
        options["time_major"] = fields["timeMajor"]
    if inner := [each.quantization for each in operator.options["intermediates"]]:
        if operands[16]:  # LiteRT negates the zero point
            options["hidden_quantization"] = Quantization(inner[4].scale, -inner[4].zero_point)
        if operands[21]:
            options["norm_scales"] = [each.scale for each in inner[4 - len(options["norm_weights"]) : 4]]
    tensors = inputs_like(net, operands[0], *operands[18:20])
    with_outputs(net, getattr(net, method)(*tensors, listed(1, 4), listed(5, 4), listed(12, 4), **options))
    return net


def assert_follows(operator, net, target=REFERENCE):
    program, model = files.program_of(operator), load(net, target)
    runs = files.runs_of(program, 4)
    states = [
        np.full(info.shape, info.quantization.zero_point if info.dtype == np.int8 else 0, info.dtype)
        for info in model.inputs[1:]
    ]
    for feeds, expected in zip(runs, program.stream_on_litert(runs), strict=True):
        (x,) = feeds.values()
        results = list(model.run({"x": x, "state0": states[0], "state1": states[1]}).values())
        assert_close(results[0], expected[0])
        states = results[-2:]


CELLS = {
    "plain": ({}, {}),
    "coupled gates with peepholes": ({"cifg": True, "peephole": True}, {}),
    "narrow projection": ({"projection": 3}, {}),
    "everything": (files.EVERYTHING, files.CLIPS),
    "everything with coupled gates": ({**files.EVERYTHING, "cifg": True}, files.CLIPS),
}


@pytest.mark.parametrize(("form", "method"), [(Floats, "lstm"), (Integers, "q_lstm")])
@pytest.mark.parametrize(("parts", "options"), CELLS.values(), ids=CELLS)
def test_a_step_with_each_part(form, method, parts, options):
    operator = files.step_lstm(form(), parts, **options)
    assert_follows(operator, network_like(operator, method))


@pytest.mark.parametrize("form", [Floats, Integers])
@pytest.mark.parametrize("time_major", [False, True])
def test_a_sequence(form, time_major):
    operator = files.sequence_lstm(form(), {"projection": 3}, timeMajor=time_major)
    assert_follows(operator, network_like(operator, "unidirectional_sequence_lstm"))


def test_a_long_sequence_with_quantized_weights_is_computed_in_floats(target):
    hybrid, floats = (files.sequence_lstm(form(), steps=70) for form in (Hybrid, files.Dequantized))
    assert_follows(floats, network_like(hybrid, "unidirectional_sequence_lstm"), target)


@pytest.mark.parametrize(
    ("activation", "function"),
    [
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        ("relu", lambda x: x.clip(0)),
        ("relu6", lambda x: x.clip(0, 6)),
        ("none", lambda x: x),
    ],
)
def test_other_activations(activation, function):
    net, x, zeros = Network(), np.float32([[-2], [1], [15]]), np.zeros((3, 1))
    gates = [[[0]], [[0]], [[1]], [[0]]], np.zeros((4, 1, 1)), np.zeros((4, 1))  # each sigmoid gives a half
    with_outputs(net, net.lstm(net.input("x", x.shape), zeros, zeros, *gates, activation=activation))
    output, cell = load(net).run(x).values()
    assert_close(cell, function(x) / 2)
    assert_close(output, function(cell) / 2)


def test_the_older_quantized_lstm():
    operator, net = files.basic_lstm(is_integer=True), Network()
    x, output, weights, bias, cell = operator.inputs
    rows, biases = ([np.split(each.array, 4)[gate] for gate in (0, 2, 1, 3)] for each in (weights, bias))
    matrices = (
        [net.constant(each[:, columns], quantization=weights.quantization) for each in rows]
        for columns in (np.s_[: files.FEATURES], np.s_[files.FEATURES :])
    )
    with_outputs(net, net.quantized_lstm(*inputs_like(net, x, output, cell), *matrices, biases))
    assert_follows(operator, net)
