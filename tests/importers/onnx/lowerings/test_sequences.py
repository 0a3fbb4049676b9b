import numpy as np
import pytest

import ulna
from tests.support.onnx import Net, assert_agrees, body, floats
from tests.support.onnx_cases import cases

RUNS = [{"x": floats(rows, 5), "place": np.array(place)} for rows, place in ((3, -1), (2, 0))]


def model(**outputs):
    """Each output is a function of the net, whose inputs are x and place."""
    net = Net()
    net.input("x", ["rows", 5])
    net.input("place", [], np.int64)
    return net.build(**{name: build(net) for name, build in outputs.items()})


def columns(net):
    return net.SplitToSequence("x", axis=1, keepdims=0)


def edited(net):
    sequence = net.SequenceInsert(net.SequenceConstruct("x", net.Neg("x")), net.Abs("x"), -1)
    return net.SequenceErase(net.SequenceInsert(net.SequenceErase(sequence, 0), "x"), -3)


def gathered_by_a_loop(net, count):
    """As PyTorch exports a list that a loop appends to."""

    def round_(inner, number, holds, sequence):
        piece = inner.Mul("x", inner.Cast(number, to=1))
        return [holds, inner.SequenceInsert(sequence, piece)]

    inputs = {"number": (np.int64, []), "holds": (bool, []), "sequence": (np.float32, list)}
    sequence = net.Loop(count, True, net.SequenceEmpty(), body=body("round", inputs, round_))
    return net.ConcatFromSequence(sequence, axis=0)


def mapped(net):
    doubled = body("each", {"part": (np.float32, None)}, lambda inner, part: [inner.Add(part, part)])
    doubled.output[0].type.CopyFrom(doubled.input[0].type)
    return net.ConcatFromSequence(net.SequenceMap(columns(net), body=doubled), axis=0)


def test_sequences_of_known_length(target):
    content = model(
        column=lambda net: net.SequenceAt(columns(net), -2),
        chosen=lambda net: net.SequenceAt(columns(net), "place"),
        length=lambda net: net.SequenceLength(net.Identity(columns(net))),
        short_chunk=lambda net: net.SequenceAt(net.SplitToSequence("x", 2, axis=-1), 2),
        part=lambda net: net.SequenceAt(net.SplitToSequence("x", [1, 4], axis=1), 1),
        stacked=lambda net: net.ConcatFromSequence(edited(net), axis=-1, new_axis=1),
        looped=lambda net: gathered_by_a_loop(net, 3),
        mapped=mapped,
    )
    assert_agrees(target, content, *RUNS)


@cases(
    {
        "a dynamic length": (lambda net: net.SequenceAt(net.SplitToSequence("x"), 0), "number of parts"),
        "a dynamic loop": (lambda net: gathered_by_a_loop(net, "place"), "constant number of rounds"),
        "a dynamic edit": (lambda net: net.SequenceLength(net.SequenceErase(columns(net), "place")), "constant"),
        "a choice of shapes": (lambda net: net.SequenceAt(net.SplitToSequence("x", 2, axis=1), "place"), "one shape"),
        "an output": (columns, "output 'y': a sequence"),
    }
)
def test_what_import_cannot_resolve_is_refused(row):
    with pytest.raises(ulna.UnsupportedError, match=row[1]):
        ulna.load(model(y=row[0]), backends=["CpuRef"])


@cases(
    {
        "past the end": (lambda net: net.SequenceAt(columns(net), 5), "position 5"),
        "two types": (lambda net: net.SequenceConstruct("x", "place"), "cannot hold"),
        "nothing to join": (lambda net: net.ConcatFromSequence(net.SequenceEmpty(), axis=0), "empty"),
        "a tensor": (lambda net: net.SequenceLength("x"), "must be a sequence"),
    }
)
def test_nonsense_is_an_error(row):
    with pytest.raises(ulna.ModelError, match=row[1]):
        ulna.load(model(y=row[0]), backends=["CpuRef"])
