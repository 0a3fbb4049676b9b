import numpy as np
import pytest

import ulna
from ulna.language.sampling import Sampler

DRAWS = 4000


def chances(logits, temperature, top_p):
    """The definition, with a sort and in float64."""
    weights = np.exp((logits.astype(np.float64) - logits.max()) / temperature)
    order = np.argsort(-weights)
    weights[order[np.cumsum(weights[order]) - weights[order] >= top_p * weights.sum()]] = 0
    return weights / weights.sum()


@pytest.mark.parametrize(("temperature", "top_p"), [(1, 1), (0.5, 1), (2, 1), (1, 0.9), (0.7, 0.5), (2, 0.05)])
def test_draws_follow_the_distribution(temperature, top_p):
    logits = np.random.default_rng(0).normal(-6, 1, 1300).astype(np.float32)
    logits[[0, 511, 512, 700, 1024, 1299]] = [2, 1, 2.5, 0, 1.5, 3]
    logits[100:200] = -np.inf
    sampler, expected = Sampler(temperature, top_p, 0), chances(logits, temperature, top_p)
    counts = np.bincount([sampler.choose(logits) for _ in range(DRAWS)], minlength=len(logits))
    assert not counts[expected == 0].any()
    # Kolmogorov's bound, which a right sampler passes 999 times in 1,000.
    assert np.abs(np.cumsum(counts / DRAWS - expected)).max() < 1.95 / DRAWS**0.5


def test_the_nucleus_ends_with_the_token_that_fills_it():
    sampler, logits = Sampler(1, 0.75, 0), np.log(np.float32([0.1, 0.5, 0.2, 0.15, 0.05]))
    assert {sampler.choose(logits) for _ in range(200)} == {1, 2, 3}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("temperature", "top_p"), [(0, 1), (0, 0.5), (1e-300, 1), (1e-6, 0.9), (5, 1e-300)])
def test_the_limits_are_greedy(temperature, top_p):
    sampler, logits = Sampler(temperature, top_p, 0), np.float32([-3e38, 1, 2, -np.inf, 1.99])
    assert {sampler.choose(logits) for _ in range(50)} == {2}
    assert logits[2] == 2


def test_a_huge_temperature_is_uniform_over_what_is_possible():
    sampler = Sampler(1e300, 1, 0)
    assert {sampler.choose(np.float32([-50, -np.inf, 50])) for _ in range(50)} == {0, 2}


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("logits", [[1, np.nan], [np.inf, 0], [-np.inf, -np.inf]])
def test_logits_that_are_no_numbers_are_reported(temperature, logits):
    with pytest.raises(ulna.ModelError, match="gave a logit of"):
        Sampler(temperature, 1, 0).choose(np.float32(logits))
