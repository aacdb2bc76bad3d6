"""Two problems that bracket one with plateaus: regions where values agree to the last digit.

There every action ties, and some of them dawdle for 1e100 steps, so no one set of weights can serve
both sides of the proof. But a policy that pays a tiny toll for each step does not dawdle, and its
values are a lower bound; and being free to jump about within a plateau gives an upper bound.
"""

from dataclasses import dataclass, replace

import numpy as np

from mdpkit.core.rows import sizes_of
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.solvers.accuracy import Tolerance
from mdpkit.solvers.job import Job
from mdpkit.solvers.methods import improve
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.structure.components import (
    EndComponents,
    end_components,
    staying_within,
    strong_components,
)
from mdpkit.solvers.structure.merging import merge
from mdpkit.solvers.structure.reachability import ending, state_graph

_FLAT = 1e-9
"""The relative difference in value below which a step counts as level."""

_TOLL = 1e-12
_WIDE = 12
"""States that it takes, at the least, to hold a policy up for long."""


@dataclass(frozen=True, eq=False)
class Plateaus(EndComponents):
    """Like end components, but `members` may have no pair that stays within theirs."""

    members: Mask

    def __bool__(self) -> bool:
        return True

    @property
    def states(self) -> Mask:
        return self.members


def find_plateaus(problem: Problem, values: Floats, pairs: Ints, states: Ints) -> Plateaus | None:
    """The wide components in which free, level `pairs` (of `states`) can go round."""
    rows = problem.rows
    _, spreads = problem.arithmetic.steps(rows, values, pairs, states)
    level = spreads <= Tolerance.of(problem, _FLAT, values).at(values).take(states)
    pairs = pairs.compress(level & (problem.rewards.take(pairs) == 0))
    if np.count_nonzero(sizes_of(rows.indptr, pairs) > 1) < _WIDE:
        return None
    labels = strong_components(state_graph(rows, rows.mask(pairs))).labels
    sizes = np.bincount(labels)
    if sizes.max() < _WIDE:
        return None
    members = sizes[labels] > 1
    inside = staying_within(rows, labels, (problem.rewards == 0) & rows.by_pair(members))
    return Plateaus(rows, inside, labels, members)


def brisk_policy(problem: Problem, values: Floats, job: Job) -> tuple[Ints, Floats]:
    """The best policy when each step costs a tiny share of the value, and its values then."""
    tolls = Tolerance.of(problem, _TOLL, values).at(values, _TOLL / 100)
    tolled = replace(problem, rewards=problem.rewards - problem.rows.by_pair(tolls))
    values = improve(tolled, values, Tolerance(tolls / 4), job).values
    return ending(problem, tolled.greedy(values)[1]), values


def relaxed(problem: Problem, plateaus: Plateaus, values: Floats) -> tuple[Problem, Ints] | None:
    """The problem with each plateau as one state, and each old state's number in it.

    The best policy ends, so the free cycles that this makes need not offer to stay.
    """
    forfeit = 0.0 if problem.sign > 0 else -2 * np.abs(values).max()
    first = merge(problem, plateaus, np.full(problem.n_states, forfeit))
    joined = first.merged
    cycles = end_components(joined.rows, joined.free_pairs & (joined.rewards >= 0))
    if joined.rewards[cycles.pairs].any() or (
        problem.sign == 0 and end_components(joined.rows, joined.free_pairs)
    ):
        return None
    second = merge(joined, cycles, np.full(joined.n_states, forfeit))
    return second.merged, second.groups[first.groups]
