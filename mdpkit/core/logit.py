"""This module computes the soft maximum of logit choice, and the probabilities that attain it."""

from typing import Any

import numpy as np

from mdpkit.core.types import Floats, Ints
from mdpkit.core.workers import in_parts

_PAIRS_AT_ONCE = 100_000
"""Few enough for the cache."""


def soft_maximum(scores: Floats, offsets: Ints, scale: float) -> tuple[Floats, Floats]:
    """Return `scale * log(sum(exp(scores / scale)))` by state, and the softmax by pair."""
    maxima, weights = np.empty(len(offsets) - 1, scores.dtype), np.empty_like(scores)

    def run(first: int, stop: int) -> None:
        step = max(_PAIRS_AT_ONCE * len(maxima) // len(scores), 1)
        for start in range(first, stop, step):
            own = offsets[start : min(start + step, stop) + 1]
            pairs, states = slice(own[0], own[-1]), slice(start, start + len(own) - 1)
            maxima[states] = _soft_maximum(scores[pairs], own - own[0], scale, weights[pairs])

    in_parts(run, len(maxima), len(scores))
    return maxima, weights


@np.errstate(all="ignore")
def _soft_maximum(scores: Floats, offsets: Ints, scale: float, weights: Floats) -> Any:
    firsts, counts = offsets[:-1], np.diff(offsets)
    highest = np.maximum.reduceat(scores, firsts)
    np.subtract(scores, highest.repeat(counts), out=weights)
    weights /= scale
    np.exp(weights, out=weights)
    sums = np.add.reduceat(weights, firsts)
    weights /= sums.repeat(counts)
    return highest + scale * np.log(sums)
