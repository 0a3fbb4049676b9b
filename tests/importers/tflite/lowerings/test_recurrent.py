import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import ActivationFunctionType as Activation

import ulna
from tests.support.targets import Target
from tests.support.tflite import Tensor, constant, feed, random
from tests.support.tflite_programs import Program, assert_streams_agree, operator, state
from ulna import Quantization

BATCH, STEPS, FEATURES, CELLS = 2, 3, 5, 10
REFERENCE = Target("CpuRef")


class Floats:
    """Makes the operands of a layer in one numeric form. Every form draws the same real numbers."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def reals(self, *shape):
        return self.rng.uniform(-0.6, 0.6, shape).astype(np.float32)

    def matrix(self, *shape):
        return constant(self.reals(*shape))

    peephole = matrix

    def vector(self, size):
        return constant(self.reals(size))

    norm = bias = norm_bias = vector

    def input(self, *shape, **options):
        return feed(np.zeros(shape, np.float32), name=f"input of {shape[-1]}", **options)

    def output_state(self, *shape):
        return state(shape)

    cell_state = output_state

    def intermediates(self):
        return []


def to_integers(reals, dtype):
    scale = np.abs(reals).max() / np.iinfo(dtype).max
    return constant(np.rint(reals / scale).astype(dtype), Quantization(float(scale)))


class Hybrid(Floats):
    def matrix(self, *shape):
        return to_integers(self.reals(*shape), np.int8)

    peephole = matrix


class OldHybrid(Floats):
    def matrix(self, *shape):
        signed = to_integers(self.reals(*shape), np.int8)
        return constant(signed.array.view(np.uint8), signed.quantization)

    peephole = matrix


class Dequantized(Floats):
    def matrix(self, *shape):
        signed = to_integers(self.reals(*shape), np.int8)
        return constant(signed.array * np.float32(signed.quantization.scale))

    peephole = matrix


class Integers(Hybrid):
    OUTPUT = Quantization(0.0071, -3)

    def __init__(self, cell_bits=11):
        super().__init__()
        self.cell_bits = cell_bits

    def peephole(self, *shape):
        return to_integers(self.reals(*shape), np.int16)

    def norm(self, size):
        return to_integers(self.reals(size) + 1, np.int16)

    def bias(self, size):
        return constant((self.reals(size) * 10_000).astype(np.int32))

    def norm_bias(self, size):
        return constant((self.reals(size) * 2**24).astype(np.int32))

    def input(self, *shape, **options):
        return feed(np.zeros(shape, np.int8), Quantization(0.02, 9), **options)

    def output_state(self, *shape):
        return state(shape, np.int8, self.OUTPUT)

    def cell_state(self, *shape):
        return state(shape, np.int16, Quantization(2.0**-self.cell_bits))

    def intermediates(self):
        gates = [Tensor(np.dtype(np.int16), Quantization(scale)) for scale in (3e-4, 4e-4, 2e-3, 0.05)]
        return [*gates, Tensor(np.dtype(np.int8), self.OUTPUT)]


def program_of(layer):
    return Program([each for each in layer.inputs if each and each.is_fed], layer.outputs)


def runs_of(program, count=3):
    rng = np.random.default_rng(1)
    return [{name: random(rng, x.shape, x.dtype) for name, x in program.feeds.items()} for _ in range(count)]


def check(target, layer, count=3, **options):
    program = program_of(layer)
    assert_streams_agree(target, program, runs_of(program, count), **options)


def sequence_shape(time_major, features=FEATURES, steps=STEPS):
    return (steps, BATCH, features) if time_major else (BATCH, steps, features)


def cell(form, *, cifg=False, peephole=False, projection=0, projection_bias=False, norm=False, diagonal=False):
    """The 17 weights, the 2 states and the 4 layer norms."""
    outputs = projection or CELLS

    def for_gates(make, *shape, count=4):
        return [None if cifg and gate == 0 else make(*shape) for gate in range(count)]

    weights = [
        *for_gates(form.matrix, CELLS, FEATURES),
        *(for_gates(form.vector, CELLS) if diagonal else for_gates(form.matrix, CELLS, outputs)),
        *(for_gates(form.peephole, CELLS, count=3) if peephole else [None] * 3),
        *for_gates(form.norm_bias if norm else form.bias, CELLS),
        form.matrix(outputs, CELLS) if projection else None,
        form.bias(outputs) if projection_bias else None,
    ]
    states = [form.output_state(BATCH, outputs), form.cell_state(BATCH, CELLS)]
    return weights, states, for_gates(form.norm, CELLS) if norm else [None] * 4


def sequence_lstm(form, parts=None, steps=STEPS, dynamic_axes=(), **options):
    weights, states, norms = cell(form, **parts or {})
    x = form.input(*sequence_shape(options.get("timeMajor"), steps=steps), dynamic_axes=dynamic_axes)
    options = {"fusedActivationFunction": Activation.TANH, **options}
    names = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM"
    return operator(*names, [x, *weights, *states, *norms], states[:1], form.intermediates(), **options)


def step_lstm(form, parts, **options):
    weights, states, norms = cell(form, **parts)
    inputs = [form.input(BATCH, FEATURES), *weights, *states, *norms]
    options = {"fusedActivationFunction": Activation.TANH, **options}
    return operator("LSTM", "LSTM", inputs, states[:1], form.intermediates(), **options)


# With peepholes, LiteRT's integer kernel is right only if there are as many outputs as cells.
EVERYTHING = {"peephole": True, "projection": CELLS, "projection_bias": True, "norm": True}
CLIPS = {"cellClip": 0.4, "projClip": 0.3}

CELL_CASES = {
    "plain": ({}, {}),
    "time major": ({}, {"timeMajor": True}),
    "coupled gates": ({"cifg": True}, {}),
    "peepholes": ({"peephole": True}, {}),
    "projection": ({"projection": 3}, {}),
    "projection with a bias and clips": ({"projection": 11, "projection_bias": True}, CLIPS),
    "layer norm": ({"norm": True}, {}),
    "everything with coupled gates": ({**EVERYTHING, "cifg": True}, CLIPS),
}


@pytest.mark.parametrize("form", [Floats, Integers])
@pytest.mark.parametrize(("parts", "options"), CELL_CASES.values(), ids=CELL_CASES)
def test_each_option_of_a_sequence_lstm(form, parts, options):
    check(REFERENCE, sequence_lstm(form(), parts, **options), count=10)


@pytest.mark.parametrize("form", [Floats, Integers])
def test_an_lstm_with_every_part(target, form):
    check(target, step_lstm(form(), EVERYTHING, **CLIPS), count=10)


@pytest.mark.parametrize("form", [Floats, Integers])
def test_a_long_sequence_is_a_loop(target, form):
    check(target, sequence_lstm(form(), steps=70), count=2)


def test_a_sequence_of_any_length_can_be_fed_in_pieces():
    program = program_of(sequence_lstm(Integers(), dynamic_axes=[1]))
    model, x = REFERENCE.load(program.content), random(np.random.default_rng(0), (BATCH, 9, FEATURES), np.int8)
    stream = model.stream()
    pieces = [next(iter(stream.run(piece).values())) for piece in np.split(x, [1, 5, 5], axis=1)]
    np.testing.assert_array_equal(np.concatenate(pieces, 1), *model.run(x).values())


def test_a_batch_must_suit_the_state():
    model = REFERENCE.load(program_of(sequence_lstm(Floats(), dynamic_axes=[0])).content)
    assert next(iter(model.run(np.ones((BATCH, STEPS, FEATURES))).values())).shape == (BATCH, STEPS, CELLS)
    with pytest.raises(ulna.InputError, match="a state of 20 elements"):
        model.run(np.ones((3, STEPS, FEATURES)))


@pytest.mark.parametrize("cell_bits", range(9, 16))
def test_each_scale_of_an_integer_cell(cell_bits):
    check(REFERENCE, sequence_lstm(Integers(cell_bits), steps=20))


@pytest.mark.parametrize("activation", ["RELU", "RELU_N1_TO_1", "RELU6", "SIGN_BIT"])
def test_each_activation(activation):
    option = {"fusedActivationFunction": getattr(Activation, activation)}
    check(REFERENCE, sequence_lstm(Floats(), **option))
    check(REFERENCE, sequence_rnn(Floats(), **option))


def test_no_activation():
    check(REFERENCE, sequence_rnn(Floats(), fusedActivationFunction=Activation.NONE))
    # LiteRT's LSTM then leaves the cell out of the output. On small numbers, a clamp to 1 is no activation either.
    plain, clamped = (
        program_of(sequence_lstm(Floats(), steps=1, fusedActivationFunction=each))
        for each in (Activation.NONE, Activation.RELU_N1_TO_1)
    )
    runs = [{name: x / 20 for name, x in feeds.items()} for feeds in runs_of(plain, 2)]
    assert_streams_agree(REFERENCE, plain, runs, peer=clamped)


def test_diagonal_recurrent_weights():
    check(REFERENCE, sequence_lstm(Floats(), {"diagonal": True}, diagonalRecurrentTensors=True))


def bidirectional_lstm(form, auxiliary=None, parts=None, *, timeMajor=True, mergeOutputs=False):  # noqa: N803
    (forward, forward_states, _), (backward, backward_states, _) = cell(form, **parts or {}), cell(form, **parts or {})
    x, more = form.input(*sequence_shape(timeMajor)), [None] * 9
    if auxiliary:
        more[0] = feed(x.array, name="auxiliary")
    if auxiliary == "weighted":
        more[1:] = [each and form.matrix(CELLS, FEATURES) for each in (*forward[:4], *backward[:4])]
    return operator(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        "BidirectionalSequenceLSTM",
        [x, *forward, *backward, *forward_states, *backward_states, *more],
        [x] * (1 if mergeOutputs else 2),
        fusedActivationFunction=Activation.TANH,
        timeMajor=timeMajor,
        mergeOutputs=mergeOutputs,
        **CLIPS,
    )


def rnn_weights(form):
    return [form.matrix(CELLS, FEATURES), form.matrix(CELLS, CELLS), form.bias(CELLS), state([BATCH, CELLS])]


def step_rnn(form):
    x = form.input(BATCH, FEATURES)
    return operator("RNN", "RNN", [x, *rnn_weights(form)], [x], fusedActivationFunction=Activation.RELU)


def sequence_rnn(form, **options):
    x = form.input(*sequence_shape(options.get("timeMajor")))
    return operator("UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNN", [x, *rnn_weights(form)], [x], **options)


def bidirectional_rnn(form, auxiliary=None, **options):
    x = form.input(*sequence_shape(options.get("timeMajor", False)))
    more = [feed(x.array, name="auxiliary") if auxiliary else None]
    more += [form.matrix(CELLS, FEATURES) if auxiliary == "weighted" else None for _ in range(2)]
    inputs, like = [x, *rnn_weights(form), *rnn_weights(form), *more], [x] * (1 if options.get("mergeOutputs") else 2)
    names = "BIDIRECTIONAL_SEQUENCE_RNN", "BidirectionalSequenceRNN"
    return operator(*names, inputs, like, fusedActivationFunction=Activation.TANH, **options)


@pytest.mark.parametrize("make", [bidirectional_lstm, bidirectional_rnn])
@pytest.mark.parametrize("auxiliary", [None, "for the backward direction", "weighted"])
@pytest.mark.parametrize("merged", [False, True])
def test_each_option_of_a_bidirectional_layer(make, auxiliary, merged):
    """With the batch first, LiteRT misplaces a merged LSTM's state, and an RNN's backward direction reads the wrong
    input. So that order is checked against LiteRT's results for the other."""
    time_first, batch_first = (
        program_of(make(Floats(), auxiliary, timeMajor=each, mergeOutputs=merged)) for each in (True, False)
    )
    runs = runs_of(time_first)
    assert_streams_agree(REFERENCE, time_first, runs)
    stream = REFERENCE.load(batch_first.content).stream()
    for feeds, expected in zip(runs, time_first.stream_on_litert(runs), strict=True):
        results = stream.run({name: x.swapaxes(0, 1) for name, x in feeds.items()})
        np.testing.assert_allclose([y.swapaxes(0, 1) for y in results.values()], expected, 1e-5, 1e-5)


def svdf(form, rank=2, memory=4, has_bias=True):
    filters, x = 3 * rank, form.input(BATCH, FEATURES)
    is_integer = isinstance(form, Integers)
    past = state([BATCH, filters * memory], *([np.int16, Quantization(1e-3)] if is_integer else []))
    weights = [form.matrix(filters, FEATURES), (form.peephole if is_integer else form.matrix)(filters, memory)]
    like = Tensor(x.dtype, Quantization(0.01, -128) if is_integer else None)
    inputs = [x, *weights, form.bias(3) if has_bias else None, past]
    return operator("SVDF", "SVDF", inputs, [like], rank=rank, fusedActivationFunction=Activation.RELU)


@pytest.mark.parametrize("form", [Floats, Integers])
@pytest.mark.parametrize("options", [{"rank": 1}, {"memory": 1}, {"has_bias": False}], ids=str)
def test_each_option_of_svdf(form, options):
    check(REFERENCE, svdf(form(), **options), count=6)


def basic_lstm(is_integer):
    form = Floats()
    weights, bias = form.matrix(4 * CELLS, FEATURES + CELLS), form.bias(4 * CELLS)
    x, output, cell_state = form.input(BATCH, FEATURES), state([BATCH, CELLS]), state([BATCH, CELLS])
    sums = x
    if is_integer:
        unit = Quantization(2.0**-7, 128)
        x, output = feed(x.array.astype(np.uint8), unit), state([BATCH, CELLS], np.uint8, unit)
        # LiteRT's builds break the ties of a shift in different ways here. This scale calls for no shift.
        weights = constant((weights.array * 100 + 120).astype(np.uint8), Quantization(0.02, 120))
        bias = constant((bias.array * 20_000).astype(np.int32), Quantization(0.02 / 128))
        cell_state = state([BATCH, CELLS], np.int16, Quantization(2.0**-11))
        sums = Tensor(np.dtype(np.int16), Quantization(2.0**-12))
    inputs, like = [x, output, weights, bias, cell_state], [output, cell_state, x, sums]
    return operator("LSTM", "LSTM", inputs, like, fusedActivationFunction=Activation.TANH, kernelType=1)


LAYERS = {
    "bidirectional LSTM": lambda: bidirectional_lstm(Floats(), "weighted", {"cifg": True, "projection": 3}),
    "basic LSTM": lambda: basic_lstm(False),
    "integer basic LSTM": lambda: basic_lstm(True),
    "RNN": lambda: step_rnn(Floats()),
    "sequence RNN": lambda: sequence_rnn(Floats(), timeMajor=True, fusedActivationFunction=Activation.TANH),
    "SVDF": lambda: svdf(Floats()),
    "integer SVDF": lambda: svdf(Integers()),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_keeps_its_state(target, name):
    check(target, LAYERS[name](), count=6)


HYBRID_LAYERS = {
    "LSTM": lambda form: sequence_lstm(form, {"peephole": True, "projection": 3}),
    "bidirectional LSTM": bidirectional_lstm,
    "RNN": step_rnn,
    "bidirectional RNN": bidirectional_rnn,
    "SVDF": svdf,
}


@pytest.mark.parametrize("form", [Hybrid, OldHybrid])
@pytest.mark.parametrize("make", HYBRID_LAYERS.values(), ids=HYBRID_LAYERS)
def test_quantized_weights_with_a_float_input_are_computed_in_floats(form, make):
    check(REFERENCE, make(form()), peer=program_of(make(Dequantized())))
    # LiteRT's own hybrid kernels round each input to 8 bits, which is worth this much.
    check(REFERENCE, make(form()), tolerance=0.02)


def changed(layer, position, tensor):
    layer.inputs[position] = tensor
    return layer


def without_intermediates(layer):
    layer.options["intermediates"] = []
    return layer


ZEROS = np.zeros((CELLS, FEATURES), np.int8)
MISTAKES = {
    "input 1 is missing": (ulna.ModelError, lambda: changed(sequence_lstm(Floats()), 1, None)),
    "input weights has size 8": (ulna.ModelError, lambda: changed(step_rnn(Floats()), 1, Floats().matrix(8, 8))),
    "every gate": (ulna.ModelError, lambda: changed(sequence_lstm(Floats(), {"norm": True}), 22, None)),
    "peephole": (ulna.ModelError, lambda: changed(sequence_lstm(Floats(), {"peephole": True}), 10, None)),
    "no weights": (ulna.ModelError, lambda: sequence_lstm(Floats(), {"projection_bias": True})),
    "must not be negative": (ulna.ModelError, lambda: sequence_lstm(Floats(), cellClip=-1)),
    "a state of 3 elements": (ulna.ModelError, lambda: changed(sequence_lstm(Floats()), 19, state([3]))),
    "time weights": (ulna.ModelError, lambda: changed(svdf(Floats()), 2, Floats().matrix(7, 4))),
    "power of two": (ulna.UnsupportedError, lambda: sequence_lstm(Integers(cell_bits=10.5))),
    "must be TANH": (ulna.UnsupportedError, lambda: sequence_lstm(Integers(), fusedActivationFunction=1)),
    "5 intermediates": (ulna.UnsupportedError, lambda: without_intermediates(sequence_lstm(Integers()))),
    "zero point of 0": (
        ulna.UnsupportedError,
        lambda: changed(sequence_lstm(Integers()), 2, constant(ZEROS, Quantization(0.1, 4))),
    ),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_layer_that_makes_no_sense_is_refused(message):
    error, make = MISTAKES[message]
    with pytest.raises(error, match=message):
        REFERENCE.load(program_of(make()).content)
