"""The least time that a model's products would take, at the most arithmetic that one core can do."""

from pathlib import Path

import ulna
from benchmarks.models import stored_feeds
from ulna.tools.peaks import Peaks

ONE_CORE = Peaks("CpuAcc", threads=1, seconds=0.5)


def floor_seconds(path: Path) -> float:
    """Return a model's time at the cores' peak, with each convolution counted as the plain method does it."""
    model = ulna.load(path, threads=1)
    with model.profile() as profile:
        model.run(stored_feeds(path))
    products = [(each, ONE_CORE.arithmetic(each.product_type)) for each in profile.events if each.product_type]
    return sum(each.operations / peak.rate for each, peak in products if peak)
