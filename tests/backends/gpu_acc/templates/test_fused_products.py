import pytest

from tests.support import attention
from tests.support.attention import COLUMNS, model_of, scores_of, shapes
from tests.support.gpu_chains import FORCED, check, kernels_that_agree, spelling_out
from tests.support.gpu_templates import gpu_with, load_on
from tests.support.onnx import floats
from ulna.backends.gpu_acc.templates import choices
from ulna.backends.gpu_acc.templates.choices import choices_for
from ulna.backends.gpu_acc.templates.schedules import BuildContext, likeliest, written
from ulna.ir.dims import Sizes, symbols_of

DESKTOP = {"compute_units": 132, "has_local_memory": True, "local_bytes": 48 * 1024, "group_size": 256}


class OfferedError(Exception):
    """Ends a load before anything is built."""


@pytest.fixture
def last_choice(gpu, monkeypatch):
    def offer(program, limits):
        raise OfferedError(list(choices_for(program, limits))[-1], limits)

    def find(form, sizes, **limits):
        monkeypatch.setattr(choices, "choices_for", offer)
        with pytest.raises(OfferedError) as caught:
            load_on(model_of(form, sizes), spelling_out(gpu_with(**DESKTOP | limits)))
        return caught.value.args

    return find


@pytest.mark.parametrize("name", ["quantized, ragged", "through_halves, aligned", "dynamic mask"])
def test_fused_attention_agrees_with_the_reference(gpu, name):
    check(*FORCED[name])


def test_a_small_attention_is_one_launch(gpu):
    sizes = shapes(1, 21, 40)
    content = model_of(attention.plain, sizes)
    (name,) = kernels_that_agree(load_on(content, spelling_out(gpu_with(**DESKTOP))), content, sizes)
    assert name.startswith("attention")


@pytest.mark.parametrize(
    ("sizes", "limits"),
    [(shapes(1, 64, 64), {"has_local_memory": False}), (shapes(512, 256, 256), {})],
    ids=["no local memory", "much work"],
)
def test_where_launches_matter_little_fusing_is_left_to_the_tuner(last_choice, sizes, limits):
    choice, _ = last_choice(attention.plain, sizes, **limits)
    assert choice.schedules[0] is None
    assert len(choice.schedules) > 1


def constant_values(net, q, k, v):
    return net.MatMul(net.Softmax(scores_of(net, q, k)), floats(21, COLUMNS))


@pytest.mark.parametrize(
    ("form", "sizes", "limits"),
    [
        (constant_values, shapes(1, 60, 21), {}),
        (attention.plain, {**shapes(1, 60, 21), "v": (1, 2, 21, 300)}, {}),
        (attention.plain, shapes(1, 60, 4000), {}),
        (attention.plain, shapes(), {"local_bytes": 0}),
        (attention.plain, shapes(), {"group_size": 1}),
    ],
    ids=["constant values", "wide values", "too many keys", "no room", "tiny groups"],
)
def test_a_chain_that_does_not_suit_is_not_offered(last_choice, form, sizes, limits):
    choice, _ = last_choice(form, sizes, **limits)
    assert len(choice.kernels) == 1


@pytest.mark.parametrize(("length", "is_fused"), [(512, True), (513, False)])
def test_scores_take_memory_only_when_they_are_too_long_to_fuse(last_choice, length, is_fused):
    choice, limits = last_choice(attention.plain, shapes(1, "length", "length"))
    fused, *apart = written(BuildContext(limits), [choice], likeliest)
    sizes = Sizes(dict.fromkeys(symbols_of(fused.grid.items), length))
    assert bool(sizes(fused.grid.items)) == is_fused
    assert any(sizes(each.grid.items) for each in apart) != is_fused
    assert sizes(apart[0].code.target.size) == (0 if is_fused else attention.HEADS * length**2)
