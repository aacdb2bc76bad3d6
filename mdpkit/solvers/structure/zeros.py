"""The states that are worth exactly nothing, where rewards have one sign.

With those set aside, every value has a size, and its error can be held relative to it.
"""

import numpy as np

from mdpkit.core.rows import members, offsets_of, sizes_of
from mdpkit.core.types import Mask
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.structure.reachability import confined, search


def worthless_pairs(problem: Problem) -> Mask:
    """The pairs that keep the value of a free state at exactly 0; none, if signs are mixed."""
    rows, none = problem.rows, problem.rows.no_pairs()
    least, most = problem.payoffs
    if not problem.sign or least > 0 or most < 0:
        return none
    idle: Mask = ~problem.fixed
    if problem.rewards.any():
        idle &= problem.arithmetic.best(problem.rewards, rows.offsets)[0] == 0
    if problem.discount == 0:
        return rows.mask(np.flatnonzero(problem.rewards == 0)) & rows.by_pair(idle)
    unpaid = problem.fixed & (problem.prizes == 0)
    if _plainly_leave(problem, idle, idle | unpaid):
        return none
    if problem.sign < 0:
        return confined(rows, problem.free_pairs & (problem.rewards == 0), unpaid)
    paid = search(rows, ~(idle | unpaid), problem.free_pairs).found
    return problem.free_pairs & ~rows.by_pair(paid)


def _plainly_leave(problem: Problem, states: Mask, region: Mask) -> bool:
    """A quick test that spares most models the search: does one step take a few states out?

    Where rewards pay, one pair that can leave the region is enough; where they cost, all free
    pairs must.
    """
    if np.count_nonzero(states) > problem.n_states // 8:
        return False
    rows, numbers = problem.rows, np.flatnonzero(states)
    pairs = members(rows.offsets, numbers)
    outside = ~region[rows.indices[members(rows.indptr, pairs)]]
    leaving = np.logical_or.reduceat(outside, offsets_of(sizes_of(rows.indptr, pairs))[:-1])
    leaving |= problem.rewards[pairs] != 0
    if problem.sign > 0:
        counts = sizes_of(rows.offsets, numbers)
        leaving = np.logical_or.reduceat(leaving, offsets_of(counts)[:-1])
    return bool(leaving.all())
