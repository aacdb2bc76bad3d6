"""Learning curves: the mean over runs, its confidence band, and what an optimal policy gets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mdpkit.core import progress
from mdpkit.core.mdp import MDP
from mdpkit.core.types import Floats, Ints, freeze
from mdpkit.learning.worlds import discount_of

CONFIDENCE = 0.95

_SETTLED = 1e-14
"""A distribution that moves by less than this in a step is stationary, but for rounding."""


@dataclass(frozen=True, eq=False)
class Curve:
    """A `measure` at each `unit` (step or episode), counted from 1.

    `low` and `high` bound the mean with 95% confidence, by Student's t; one run gives NaN.
    """

    measure: str
    unit: str
    mean: Floats
    low: Floats
    high: Floats
    optimum: Floats

    def __post_init__(self) -> None:
        freeze(self.mean, self.low, self.high, self.optimum)

    @classmethod
    def of(cls, measure: str, unit: str, samples: NDArray[Any], optimum: Floats) -> Curve:
        mean, margin = samples.mean(axis=0), margin_of_error(samples)
        return cls(measure, unit, mean, mean - margin, mean + margin, optimum)

    def columns(self) -> dict[str, NDArray[Any]]:
        return {
            self.unit: np.arange(1, len(self.mean) + 1),
            self.measure.replace(" ", "_"): self.mean,
            "low": self.low,
            "high": self.high,
            "optimum": self.optimum,
        }


def margin_of_error(samples: NDArray[Any]) -> Floats:
    """Half the width of the confidence interval for the mean along the first axis."""
    from scipy.special import stdtrit

    if (n := len(samples)) == 1:
        return np.full(samples.shape[1:], np.nan)
    return np.asarray(stdtrit(n - 1, (1 + CONFIDENCE) / 2) * samples.std(axis=0, ddof=1) / n**0.5)


@dataclass(frozen=True, eq=False)
class Optimum:
    """For each world, which `begins` at some step: an optimal policy's expected episode."""

    begins: Ints
    lengths: Floats
    returns: Floats
    rewards: Floats

    @classmethod
    def of(cls, begins: Sequence[int], worlds: Sequence[MDP], max_steps: int) -> Optimum:
        return cls(np.array(begins), *np.transpose([_episode(w, max_steps) for w in worlds]))

    def by_step(self, n_steps: int) -> Floats:
        """The cumulative reward at the policy's average rate, in whichever world rules."""
        rates = self.rewards / self.lengths
        return np.repeat(rates, np.diff(self.begins.clip(max=n_steps), append=n_steps)).cumsum()

    def by_episode(self, measure: str, lengths: Ints) -> Floats:
        """The mean over runs with these `lengths`, in the world where each episode began."""
        eras = self.begins.searchsorted(lengths.cumsum(axis=1) - lengths, side="right") - 1
        return np.asarray(
            (self.lengths if measure == "length" else self.returns)[eras].mean(axis=0)
        )


def _episode(mdp: MDP, max_steps: int) -> Floats:
    """An optimal policy's expected length, return and plain sum of rewards in `max_steps` steps."""
    from mdpkit.solvers import solve

    pairs = mdp.offsets[:-1] + solve(mdp).policy
    forward = mdp.transitions[pairs].T.tocsr()
    by_state = np.array([~mdp.terminal, mdp.rewards[pairs], mdp.rewards[pairs]])
    discounts = np.array([1.0, discount_of(mdp.objective), 1.0])
    sums, here = np.zeros(3), mdp.start
    for step in range(max_steps):
        progress.report("following the optimal policy")
        earned, following = discounts**step * (by_state @ here), forward @ here
        if np.abs(following - here).sum() < _SETTLED:
            sums += earned * [_geometric_sum(d, max_steps - step) for d in discounts]
            break
        sums, here = sums + earned, following
    return sums


def _geometric_sum(ratio: float, n_terms: int) -> float:
    return n_terms if ratio == 1 else (1 - ratio**n_terms) / (1 - ratio)
