import itertools

import numpy as np
import pytest

from ulna.compiler.arena import Life, plan_arena
from ulna.ir.dims import Sizes, Symbol


@pytest.mark.parametrize("seed", range(20))
def test_tensors_that_live_together_never_overlap_whatever_the_sizes(seed):
    random, batch, length = np.random.default_rng(seed), Symbol("batch"), Symbol("length")
    factors = [1, batch.dim, batch.dim * length.dim, length.dim * length.dim]
    lives = {}
    for key, (first, span, size, factor) in enumerate(random.integers([30, 5, 999, 4], size=(40, 4)).tolist()):
        lives[key] = Life(size * factors[factor], first, first + span)
    arena = plan_arena(lives, 64)
    for values in random.integers(300, size=(3, 2)).tolist():
        sizes = Sizes(dict(zip([batch, length], values, strict=True)))
        spans = {key: (sizes(offset), sizes(offset + lives[key].size)) for key, offset in arena.offsets.items()}
        assert all(start % 64 == 0 and stop <= sizes(arena.size) for start, stop in spans.values())
        for a, b in itertools.combinations(lives, 2):
            if lives[a].first <= lives[b].last and lives[b].first <= lives[a].last:
                assert spans[a][1] <= spans[b][0] or spans[b][1] <= spans[a][0]


def test_a_chain_needs_room_for_two_tensors():
    assert plan_arena({i: Life(640, i, i + 1) for i in range(50)}, 64).size == 1280
