"""When an answer agrees with the peer's.

The peer is the format's own runtime, with default settings. Every output must have the peer's shape and type, and
either no element further off than 1e-5, or a relative L2 error within the larger of:

- 1e-4 for a float model, and 2e-2 for a quantized one;
- three times the distance between the peer's default and plain kernels.

MoveNet picks each joint by an arg-max, so one step of rounding can move a joint by a whole cell. For it, this rule
replaces the limits above: every y and x is within 0.05 of the expected one.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.engines import Feeds, Outputs, is_quantized, open_peer

NEGLIGIBLE = 1e-5
FLOAT_LIMIT = 1e-4
QUANTIZED_LIMIT = 2e-2
SPREAD_FACTOR = 3
KEYPOINT_LIMIT = 0.05
KEYPOINT_MODELS = ("movenet_int8",)


@dataclass(frozen=True)
class Reference:
    """The peer's outputs for one feed, and the relative L2 error that each allows."""

    outputs: Outputs
    limits: list[float]
    keypoints: np.ndarray | None = None

    def disagreements(self, outputs: Outputs) -> list[str]:
        """A sentence for each way in which these outputs break the rule."""
        if len(outputs) != len(self.outputs):
            return [f"there are {len(outputs)} outputs, but the peer has {len(self.outputs)}"]
        complaints = map(self._complaint, outputs, self.outputs, self.limits)
        return [f"output {position} {complaint}" for position, complaint in enumerate(complaints) if complaint]

    def _complaint(self, found: np.ndarray, expected: np.ndarray, limit: float) -> str | None:
        if (found.dtype, found.shape) != (expected.dtype, expected.shape):
            return f"is {found.dtype}{list(found.shape)}, but the peer's is {expected.dtype}{list(expected.shape)}"
        # Each comparison is written so that a NaN fails it.
        if self.keypoints is not None:
            off = _largest_difference(found[..., :2], self.keypoints)
            return None if off <= KEYPOINT_LIMIT else f"has a keypoint off by {off:.3g}, more than {KEYPOINT_LIMIT}"
        error = relative_error(found, expected)
        if _largest_difference(found, expected) <= NEGLIGIBLE or error <= limit:
            return None
        return f"has a relative error of {error:.3g}, more than {limit:.3g}"


def reference_for(model: Path, feeds: Feeds, keypoints: np.ndarray | None = None) -> Reference:
    """Run the peer, for the answer to agree with.

    `keypoints` are those published for this feed. Without them, a pose model is held to the peer's.
    """
    default = open_peer(model, feeds, threads=1)(feeds)
    if model.stem in KEYPOINT_MODELS:
        return Reference(default, [0.0], default[0][..., :2] if keypoints is None else keypoints)
    try:
        plain = open_peer(model, feeds, threads=1, plain=True)(feeds)
    except RuntimeError:  # LiteRT has no plain kernels for custom operators, which leaves the fixed limit
        plain = default
    return reference_from(default, plain, is_quantized(model))


def reference_from(default: Outputs, plain: Outputs, quantized: bool) -> Reference:
    least = QUANTIZED_LIMIT if quantized else FLOAT_LIMIT
    spreads = [relative_error(other, expected) for other, expected in zip(plain, default, strict=True)]
    return Reference(default, [max(least, SPREAD_FACTOR * spread) for spread in spreads])


def relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    expected = expected.astype(np.float64)
    return float(np.linalg.norm(found - expected)) / max(float(np.linalg.norm(expected)), 1e-30)


def _largest_difference(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.abs(found - expected.astype(np.float64)).max(initial=0))
