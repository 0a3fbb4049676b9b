import numpy as np
import pytest

from tests.support.graphs import nodes_of
from tests.support.onnx import Net, assert_agrees, floats
from ulna.backend import Traits
from ulna.compiler.pipeline import optimize
from ulna.importers.model_file import ModelFile
from ulna.ir import ops

WIDTH, DEPTH = 48, 16


def product(net, x, seed, heads=3):
    return net.MatMul(x, floats(WIDTH, heads * DEPTH, seed=seed) / 8)


def biased(net, x, seed):
    return net.Add(floats(WIDTH, seed=seed), product(net, x, seed))


def in_heads(net, x):
    return net.Transpose(net.Reshape(x, [0, 0, -1, DEPTH]), perm=[0, 2, 1, 3])


def attention(net, *operands):
    return net.Attention(*(in_heads(net, each) for each in operands))


def with_biases(net, x):
    return attention(net, *(biased(net, x, seed) for seed in range(3)))


def keys_without_a_bias(net, x):
    return attention(net, biased(net, x, 0), product(net, x, 1), biased(net, x, 2))


def scaled_in_heads(net, x):
    q, k, v = (in_heads(net, biased(net, x, seed)) for seed in range(3))
    scores = net.MatMul(net.Mul(q, 0.3), net.Mul(net.Transpose(k, perm=[0, 1, 3, 2]), 0.7))
    return net.MatMul(net.Softmax(scores), v)


def grouped_heads(net, x):
    return attention(net, product(net, x, 0), product(net, x, 1, heads=1), product(net, x, 2, heads=1))


def same_activation(net, x):
    return attention(net, *(net.Tanh(biased(net, x, seed)) for seed in range(3)))


def dynamically_quantized(net, x):
    codes, scale, zero_point = net.DynamicQuantizeLinear(x, outputs=3)

    def projection(seed):
        weights = np.random.default_rng(seed).integers(-60, 60, (WIDTH, WIDTH), np.int8)
        sums = net.Cast(net.MatMulInteger(codes, weights, zero_point), to=1)
        return net.Add(net.Mul(sums, net.Mul(scale, 0.002 * (1 + seed))), floats(WIDTH, seed=seed))

    return attention(net, *map(projection, range(3)))


def queries_from_elsewhere(net, x):
    return attention(net, biased(net, net.Relu(x), 0), biased(net, x, 1), biased(net, x, 2))


def keys_read_again(net, x):
    q, k, v = (biased(net, x, seed) for seed in range(3))
    return net.Add(attention(net, q, k, v), in_heads(net, k))


def bias_by_head(net, x):
    q, k, v = (in_heads(net, product(net, x, seed)) for seed in range(3))
    return net.Attention(net.Add(q, floats(DEPTH)), k, v)


def other_activations(net, x):
    return attention(net, net.Relu(biased(net, x, 0)), net.Tanh(biased(net, x, 1)), biased(net, x, 2))


WIDTHS = {
    with_biases: [144],
    keys_without_a_bias: [144],
    scaled_in_heads: [144],
    grouped_heads: [80],
    same_activation: [144],
    dynamically_quantized: [144],
    queries_from_elsewhere: [48, 96],
    keys_read_again: [48, 96],
    bias_by_head: [48, 96],
    other_activations: [48, 48, 48],
}


def model_of(form):
    net = Net(23)
    return net.build(y=form(net, net.input("x", [2, "length", WIDTH])))


@pytest.mark.parametrize("form", WIDTHS)
def test_projections_merge_where_their_epilogues_can(form):
    graph = optimize(ModelFile(model_of(form)).read(), Traits.ALL)
    assert sorted(node.shape[-1] for node in nodes_of(graph, ops.MatMul)) == WIDTHS[form]


@pytest.mark.parametrize("form", WIDTHS)
def test_merged_projections_give_onnxruntimes_answers(target, form):
    assert_agrees(target, model_of(form), {"x": floats(2, 1, WIDTH)}, {"x": floats(2, 21, WIDTH)})
