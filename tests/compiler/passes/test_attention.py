import numpy as np
import pytest

import ulna
from tests.support.attention import scores_of
from tests.support.onnx import Net, assert_agrees, assert_close, floats
from ulna.backend import Traits
from ulna.compiler.pipeline import optimize
from ulna.importers.model_file import ModelFile
from ulna.ir import ops

LOWEST = float(np.finfo(np.float32).min)
HEADS, DEPTH, COUNT = 4, 16, 40


def added_mask(net, q, k, v, seen):
    return net.MatMul(net.Softmax(net.Add(net.Div(scores_of(net, q, k), 4.0), net.Where(seen, 0.0, LOWEST))), v)


def chosen_mask(net, q, k, v, seen):
    return net.MatMul(net.Softmax(net.Where(seen, net.Mul(net.Tanh(scores_of(net, q, k)), 5.0), LOWEST)), v)


def guarded_against_nan(net, q, k, v, seen):
    """PyTorch's export, which scales the queries and the keys alike."""
    scores = net.MatMul(net.Mul(q, 0.5), net.Mul(net.Transpose(k, perm=[0, 1, 3, 2]), 0.5))
    weights = net.Softmax(net.Add(scores, net.Where(seen, 0.0, -np.inf)))
    return net.MatMul(net.Where(net.IsNaN(weights), 0.0, weights), v)


def with_repeated_groups(net, q, k, v, seen):
    def repeated(x):
        once = net.Unsqueeze(net.Slice(x, [0], [2], [1]), [2])
        return net.Reshape(net.Expand(once, [2, 2, 2, COUNT, DEPTH]), [2, HEADS, COUNT, DEPTH])

    return guarded_against_nan(net, q, repeated(k), repeated(v), seen)


def with_heads_in_the_batch(net, q, k, v, seen):
    q, k, v = (net.Reshape(each, [2 * HEADS, -1, DEPTH]) for each in (q, k, v))
    scores = net.MatMul(q, net.Transpose(k, perm=[0, 2, 1]))
    masked = net.Add(net.Reshape(scores, [2, HEADS, -1, COUNT]), net.Where(seen, 0.0, LOWEST))
    return net.MatMul(net.Softmax(net.Reshape(masked, net.Shape(scores))), v)


def with_a_mask_for_each_window(net, q, k, v, seen):
    """Swin's, where the batch is of pictures by windows."""
    parted = net.Reshape(scores_of(net, q, k), [1, 2, HEADS, -1, COUNT])
    masked = net.Add(parted, floats(1, 2, 1, 1, COUNT))
    return net.MatMul(net.Softmax(net.Reshape(masked, [2, HEADS, -1, COUNT])), v)


def with_a_mask_for_each_picture(net, q, k, v, seen):
    parted = net.Reshape(scores_of(net, q, k), [2, 1, HEADS, -1, COUNT])
    masked = net.Add(net.Add(parted, floats(HEADS, 1, COUNT)), floats(2, 1, 1, 1, COUNT))
    return net.MatMul(net.Softmax(net.Reshape(masked, [2, HEADS, -1, COUNT])), v)


def standard(net, q, k, v, seen):
    return net.Attention(q, net.Slice(k, [0], [2], [1]), net.Slice(v, [0], [2], [1]), seen)


def standard_causal(net, q, k, v, seen):
    return net.Attention(q, k, v, is_causal=1, softcap=3.0)


def multi_head(net, q, k, v, seen):
    joined = net.Reshape(net.Transpose(q, perm=[0, 2, 1, 3]), [2, -1, HEADS * DEPTH])
    return net.MultiHeadAttention(joined, k, v, num_heads=HEADS, domain="com.microsoft")


MASKED = [added_mask, chosen_mask, guarded_against_nan, with_repeated_groups, with_heads_in_the_batch, standard]
FORMS = [*MASKED, with_a_mask_for_each_window, with_a_mask_for_each_picture, standard_causal, multi_head]


def model_of(form, queries="queries"):
    net = Net(23)
    q, k, v = (net.input(name, [2, HEADS, queries if name == "q" else COUNT, DEPTH]) for name in "qkv")
    return net.build(y=form(net, q, k, v, net.input("seen", [2, 1, queries, COUNT], bool)))


def feeds_for(queries):
    """The first sequence is causal. The second has 25 keys, with a hole among them."""
    seen = np.stack([np.tri(queries, COUNT, 3, bool), np.broadcast_to(np.arange(COUNT) < 25, (queries, COUNT))])
    seen[1, :, 9] = False
    lengths = {"q": queries, "k": COUNT, "v": COUNT}
    return {name: floats(2, HEADS, n, DEPTH, seed=ord(name)) for name, n in lengths.items()} | {"seen": seen[:, None]}


def composites_of(content):
    graph = optimize(ModelFile(content).read(), Traits.ALL)
    return [node for node in graph.nodes if isinstance(node.op, ops.Attention)]


@pytest.mark.parametrize("queries", [20, "queries"])
@pytest.mark.parametrize("form", FORMS)
def test_every_spelling_reaches_the_composite(form, queries):
    (found,) = composites_of(model_of(form, queries))
    assert found.inputs[1].shape[1] == (2 if form in (with_repeated_groups, standard) else HEADS)


@pytest.mark.parametrize("form", FORMS)
def test_every_spelling_gives_onnxruntimes_answers(target, form):
    assert_agrees(target, model_of(form), feeds_for(1), feeds_for(20))


@pytest.mark.parametrize("form", MASKED)
@pytest.mark.parametrize("queries", [2, 20])
def test_keys_after_the_last_that_a_mask_leaves_are_skipped(form, queries):
    model, feeds = ulna.load(model_of(form), backends=["CpuAcc"]), feeds_for(queries)
    expected = model.run(feeds)["y"]
    feeds["v"][:, :, 25:] = np.nan
    np.testing.assert_array_equal(model.run(feeds)["y"], expected)


@pytest.mark.parametrize("form", MASKED)
def test_a_query_that_sees_no_key_gets_what_the_file_computes(form):
    content, feeds = model_of(form), feeds_for(20)
    feeds["seen"][:, :, 5] = False
    assert_close(*(ulna.load(content, backends=[name]).run(feeds)["y"] for name in ("CpuAcc", "CpuRef")))


def test_layers_with_one_mask_work_out_its_ends_once():
    def twice(net, q, k, v, seen):
        mask = net.Where(seen, 0.0, LOWEST)
        for _ in range(2):
            q = net.MatMul(net.Softmax(net.Add(scores_of(net, q, k), mask)), v)
        return q

    first, second = composites_of(model_of(twice, 20))
    assert first.inputs[4] is second.inputs[4]


def test_weights_that_something_else_reads_are_stored():
    net = Net()
    q, k, v = (net.input(name, [2, HEADS, COUNT, DEPTH]) for name in "qkv")
    weights = net.Softmax(scores_of(net, q, k))
    assert not composites_of(net.build(y=net.MatMul(weights, v), weights=weights))
