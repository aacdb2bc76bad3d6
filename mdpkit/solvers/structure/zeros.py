"""The states that are worth exactly nothing, where rewards have one sign.

With those set aside, every value has a size, and its error can be held relative to it.
"""

import numpy as np

from mdpkit.core.rows import members
from mdpkit.core.types import Mask
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.structure.reachability import confined, search


def worthless_pairs(problem: Problem) -> Mask:
    """The pairs that keep the value of a free state at exactly 0; none, if signs are mixed."""
    rows, none = problem.rows, np.zeros(problem.rows.n_pairs, bool)
    if not problem.sign:
        return none
    best_rewards, _ = problem.arithmetic.best(problem.rewards, rows.offsets)
    idle = (best_rewards == 0) & ~problem.fixed
    if problem.discount == 0:
        return idle[rows.owners] & (problem.rewards == 0)
    unpaid = problem.fixed & (problem.prizes == 0)
    if _all_leave(problem, idle, idle | unpaid):
        return none
    if problem.sign < 0:
        return confined(rows, problem.free_pairs & (problem.rewards == 0), unpaid)
    paid = search(rows, ~(idle | unpaid), problem.free_pairs).found
    return problem.free_pairs & ~paid[rows.owners]


def _all_leave(problem: Problem, states: Mask, region: Mask) -> bool:
    """A quick test that spares most models the search: can all pairs of a few states leave?"""
    if np.count_nonzero(states) > problem.n_states // 8:
        return False
    rows = problem.rows
    pairs = members(rows.offsets, np.flatnonzero(states))
    inside = region[rows.indices[members(rows.indptr, pairs)]]
    lengths = rows.indptr[pairs + 1] - rows.indptr[pairs]
    return not np.logical_and.reduceat(inside, np.cumsum(lengths) - lengths).any()
