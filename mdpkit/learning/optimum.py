"""What an optimal policy gets from the same episodes as a learner, computed and not sampled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from mdpkit.core import progress
from mdpkit.core.mdp import MDP
from mdpkit.core.types import Floats, Ints
from mdpkit.learning.worlds import discount_of
from mdpkit.solvers import solve

_ROUNDING = 1e-14

_known: WeakKeyDictionary[MDP, dict[int, list[float]]] = WeakKeyDictionary()
"""Agents that are compared on one model share its optimum."""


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
        by_world = [_optimum(world, max_steps) for world in worlds]
        return cls(np.array(begins), *np.transpose(by_world))

    def by_step(self, n_steps: int) -> Floats:
        """The cumulative reward at the policy's average rate, in whichever world rules."""
        durations = np.diff(self.begins.clip(max=n_steps), append=n_steps)
        return np.repeat(self.rewards / self.lengths, durations).cumsum()

    def by_episode(self, by_world: Floats, lengths: Ints) -> Floats:
        """The mean, over runs with these `lengths`, for the world in which each episode began."""
        worlds = self.begins.searchsorted(lengths.cumsum(axis=1) - lengths, side="right") - 1
        return np.asarray(by_world[worlds].mean(axis=0))


def _optimum(mdp: MDP, max_steps: int) -> list[float]:
    known = _known.setdefault(mdp, {})
    if max_steps not in known:
        solution = solve(mdp)
        known[max_steps] = [solution.start_value, *_episode(mdp, solution.policy, max_steps)]
    return known[max_steps]


def _episode(mdp: MDP, policy: Ints, max_steps: int) -> Floats:
    """The expected length, return and sum of rewards, from the distribution after each step.

    Once that has settled, or all episodes have ended, the rest is a geometric series.
    """
    from mdpkit.learning.flow import Distribution, flow

    alive = np.flatnonzero(~mdp.terminal)
    pairs = mdp.offsets[alive] + policy[alive]
    matrix, rewards, start = mdp.transitions[pairs][:, alive], mdp.rewards[pairs], mdp.start[alive]
    chain = matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), matrix.data
    here = Distribution(start, np.argsort(start == 0, kind="stable").astype(np.uint32))
    there = Distribution(np.zeros_like(start), np.empty_like(here.support))
    size = int(np.count_nonzero(start))
    sums, discounts = np.zeros(3), np.array([1.0, discount_of(mdp.objective), 1.0])
    for step in range(max_steps):
        progress.report("following the optimal policy")
        size, chance, reward, moved = flow(chain, rewards, here, size, there)
        earned = discounts**step * [chance, reward, reward]
        if moved <= _ROUNDING * chance:
            sums += earned * [_geometric_sum(d, max_steps - step) for d in discounts]
            break
        sums, here, there = sums + earned, there, here
    return sums


def _geometric_sum(ratio: float, n_terms: int) -> float:
    return n_terms if ratio == 1 else (1 - ratio**n_terms) / (1 - ratio)
