"""What an optimal policy gets from the same episodes as a learner, computed and not sampled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mdpkit.core import progress
from mdpkit.core.mdp import MDP
from mdpkit.core.types import Floats, Ints
from mdpkit.learning.worlds import discount_of
from mdpkit.solvers import solve

_ROUNDING = 1e-14


@dataclass(frozen=True, eq=False)
class Optimum:
    """By world: the step at which it begins, its start value, and an optimal policy's episode.

    That has an expected length, return and plain sum of rewards, all up to its truncation.
    """

    begins: Ints
    start_values: Floats
    lengths: Floats
    returns: Floats
    rewards: Floats

    @classmethod
    def of(cls, begins: Sequence[int], worlds: Sequence[MDP], max_steps: int) -> Optimum:
        by_world = [
            [solution.start_value, *_episode(solution.mdp, solution.policy, max_steps)]
            for solution in map(solve, worlds)
        ]
        return cls(np.array(begins), *np.transpose(by_world))

    def by_step(self, n_steps: int) -> Floats:
        """The cumulative reward at the policy's average rate, in whichever world rules."""
        durations = np.diff(self.begins.clip(max=n_steps), append=n_steps)
        return np.repeat(self.rewards / self.lengths, durations).cumsum()

    def by_episode(self, by_world: Floats, lengths: Ints) -> Floats:
        """The mean, over runs with these `lengths`, for the world in which each episode began."""
        worlds = self.begins.searchsorted(lengths.cumsum(axis=1) - lengths, side="right") - 1
        return np.asarray(by_world[worlds].mean(axis=0))


def _episode(mdp: MDP, policy: Ints, max_steps: int) -> Floats:
    """The expected length, return and sum of rewards, from the distribution after each step.

    That is followed until it stops changing, or until too few episodes go on to matter.
    """
    alive = np.flatnonzero(~mdp.terminal)
    pairs = mdp.offsets[alive] + policy[alive]
    forward, rewards = mdp.transitions[pairs].T.tocsr()[alive], mdp.rewards[pairs]
    discounts = np.array([1.0, discount_of(mdp.objective), 1.0])
    sums, here = np.zeros(3), mdp.start[alive]
    for step in range(max_steps):
        progress.report("following the optimal policy")
        chance, reward, following = here.sum(), here @ rewards, forward @ here
        earned = discounts**step * [chance, reward, reward]
        if np.abs(following - here).sum() < _ROUNDING * chance:
            sums += earned * [_geometric_sum(d, max_steps - step) for d in discounts]
            break
        sums, here = sums + earned, following
        if chance < _ROUNDING * sums[0] / max_steps:
            break
    return sums


def _geometric_sum(ratio: float, n_terms: int) -> float:
    return n_terms if ratio == 1 else (1 - ratio**n_terms) / (1 - ratio)
