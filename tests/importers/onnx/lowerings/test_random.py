import numpy as np
import pytest

import ulna
from tests.support.hosted import Hosted
from tests.support.onnx import Net, one_node


def test_numbers_have_their_distribution_and_are_new_each_run_but_fixed_by_a_seed():
    net, x = Net(), np.zeros((200, 100), np.float32)
    normal = net.RandomNormalLike(net.input("x", [None, 100]), mean=3.0, scale=2.0, seed=1.0)
    content = net.build(normal=normal, uniform=net.RandomUniform(shape=[20000], low=-1.0, high=5.0, seed=2.0))
    model = ulna.load(content)
    first, second = model.run(x), model.run(x)
    assert (first["normal"].mean(), first["normal"].std()) == pytest.approx((3, 2), abs=0.05)
    assert (first["uniform"].min(), first["uniform"].max()) == pytest.approx((-1, 5), abs=0.01)
    assert (first["normal"] != second["normal"]).mean() > 0.99
    np.testing.assert_equal(ulna.load(content).run(x), first)


def test_bernoulli_draws_with_the_given_chances():
    chances = np.repeat(np.float32([[0], [0.25], [1]]), 4000, 1)
    drawn = ulna.load(one_node("Bernoulli", chances, seed=1.0), backends=["CpuRef"]).run(chances)["y0"]
    np.testing.assert_allclose(drawn.mean(1), [0, 0.25, 1], atol=0.03)


def test_multinomial_draws_classes_by_their_logits(target):
    chances = np.float32([[0.1, 0.2, 0.7], [0.5, 0.25, 0.25]])
    logits = np.log(chances) + 300
    drawn = Hosted(target).load(one_node("Multinomial", logits, sample_size=4000, seed=1.0)).run(logits)["y0"]
    assert drawn.dtype == np.int32
    np.testing.assert_allclose([np.bincount(row) / 4000 for row in drawn], chances, atol=0.03)


@pytest.mark.parametrize(("shape", "settings"), [((3,), {}), ((1, 3), {"sample_size": -1}), ((1, 3), {"dtype": 1})])
def test_a_senseless_multinomial_is_refused(shape, settings):
    with pytest.raises(ulna.ModelError, match=r"cannot be drawn|must be int32 or int64"):
        ulna.load(one_node("Multinomial", np.zeros(shape, np.float32), **settings))
