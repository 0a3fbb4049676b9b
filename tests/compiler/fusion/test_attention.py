"""Which kernels are fused as attention."""

import pytest

from tests.support import attention
from tests.support.attention import model_of, scores_of, shapes
from ulna.backends.cpu_acc import CpuAcc
from ulna.compiler.assignment import Assignment
from ulna.compiler.fusion import fuse
from ulna.compiler.fusion.attention import with_fused_attention
from ulna.compiler.fusion.groups import Group
from ulna.compiler.pipeline import optimize
from ulna.importers.model_file import ModelFile

SQUARE = shapes(2, 60, 60)


def program_of(form, input_shapes):
    graph = optimize(ModelFile(model_of(form, input_shapes)).read())
    ((_, part),) = Assignment(graph, [CpuAcc(1)]).partitions()
    return fuse(part.inputs, part.nodes, part.outputs)


def fused_in(program):
    return [kernel for kernel in with_fused_attention(program, lambda _: True).kernels if isinstance(kernel, Group)]


@pytest.mark.parametrize("input_shapes", [SQUARE, shapes()], ids=["static", "dynamic"])
@pytest.mark.parametrize("form", attention.FORMS)
def test_work_on_single_rows_joins_two_products(form, input_shapes):
    assert len(fused_in(program_of(form, input_shapes))) == 1


def scores_are_an_output(net, q, k, v):
    scores = scores_of(net, q, k)
    return {"y": net.MatMul(net.Softmax(scores), v), "scores": scores}


def weights_are_an_output(net, q, k, v):
    weights = net.Softmax(scores_of(net, q, k))
    return {"y": net.MatMul(weights, v), "weights": weights}


def weights_have_another_reader(net, q, k, v):
    weights = net.Softmax(scores_of(net, q, k))
    return {"y": net.MatMul(weights, v), "peaks": net.ReduceMax(weights, [-1])}


def weights_meet_two_products(net, q, k, v):
    weights = net.Softmax(scores_of(net, q, k))
    return {"y": net.MatMul(weights, v), "z": net.MatMul(weights, k)}


def powers_are_summed_after_the_product(net, q, k, v):
    powers = net.Exp(net.Tanh(scores_of(net, q, k)))
    return net.Div(net.MatMul(powers, v), net.Add(net.ReduceSum(powers, [-1]), 1.0))


def softmax_runs_down_columns(net, q, k, v):
    return net.MatMul(net.Softmax(scores_of(net, q, k), axis=-2), v)


def rows_are_reversed(net, q, k, v):
    return net.MatMul(net.Slice(scores_of(net, q, k), [-1], [-100], [2], [-1]), v)


def rows_are_gathered(net, q, k, v):
    return net.MatMul(net.Gather(scores_of(net, q, k), [i * 7 % 60 for i in range(60)], axis=2), v)


def scores_are_scaled_by_their_peak(net, q, k, v):
    scores = scores_of(net, q, k)
    return net.MatMul(net.Div(scores, net.ReduceMax(scores)), v)


def scores_are_summed_in_order(net, q, k, v):
    return net.MatMul(net.CumSum(scores_of(net, q, k), -1), v)


def scores_are_the_right_operand(net, q, k, v):
    scores = scores_of(net, q, k)
    return net.MatMul(scores, scores)


def scores_are_only_added(net, q, k, v):
    return net.Add(net.Softmax(scores_of(net, q, k)), scores_of(net, v, v))


@pytest.mark.parametrize(
    "form",
    [
        scores_are_an_output,
        weights_are_an_output,
        weights_have_another_reader,
        weights_meet_two_products,
        powers_are_summed_after_the_product,
        softmax_runs_down_columns,
        rows_are_reversed,
        rows_are_gathered,
        scores_are_scaled_by_their_peak,
        scores_are_summed_in_order,
        scores_are_the_right_operand,
        scores_are_only_added,
    ],
)
def test_nothing_is_fused_if_more_than_a_row_is_needed(form):
    assert fused_in(program_of(form, SQUARE)) == []


def test_nothing_is_fused_if_heads_share_their_keys_but_not_their_values():
    assert fused_in(program_of(attention.plain, {**SQUARE, "k": shapes(2, 60, 60, key_heads=1)["k"]})) == []


@pytest.mark.parametrize(("softmaxes", "count"), [(40, 1), (400, 0)])
def test_fused_attention_is_of_bounded_length(softmaxes, count):
    def form(net, q, k, v):
        weights = scores_of(net, q, k)
        for _ in range(softmaxes):
            weights = net.Softmax(weights)
        return net.MatMul(weights, v)

    assert len(fused_in(program_of(form, SQUARE))) == count


def test_a_kernel_among_the_links_moves_before_the_attention():
    program = program_of(attention.with_late_values, SQUARE)
    values, fused = with_fused_attention(program, lambda _: True).kernels
    assert program.kernels[0] is fused.links[0]
    assert set(fused.reads) == {*program.inputs[:2], values.target.buffer}


def test_fused_attention_accounts_for_the_layers_and_the_products_of_its_links():
    program = program_of(attention.plain, SQUARE)
    (fused,) = fused_in(program)
    assert fused.sources == {source for kernel in program.kernels for source in kernel.sources}
    assert fused.operations == sum(kernel.operations for kernel in program.kernels if kernel.product)


def test_a_product_is_in_one_attention_at_most():
    program = program_of(lambda net, q, k, v: scores_of(net, attention.plain(net, q, k, v), v), SQUARE)
    kernels = with_fused_attention(program, lambda _: True).kernels
    assert [isinstance(kernel, Group) for kernel in kernels] == [True, False]


def test_fused_attention_that_is_not_wanted_stays_as_it_was():
    program = program_of(attention.with_late_values, SQUARE)
    assert with_fused_attention(program, lambda _: False) == program
