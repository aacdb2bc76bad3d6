"""Good news that would reach one more state with each backup, passed on without the backups."""

import numpy as np

from mdpkit.core.rows import members, sizes_of
from mdpkit.core.types import Floats, Ints
from mdpkit.solvers.job import Job
from mdpkit.solvers.problem import Problem

_STEPS = 1_000


def is_narrow(problem: Problem, count: int) -> bool:
    """Whether so many states or pairs cost next to nothing beside a backup."""
    return 0 < count <= problem.n_states // 1000


def spread(
    problem: Problem, values: Floats, policy: Ints, risen: Ints, least: float, job: Job
) -> None:
    """Improve, in place, the states that lead to the `risen` ones, and so on backwards.

    It stops where the front grows wide, or where no state gains `least` more than most do.
    """
    starts, entering = problem.rows.predecessors
    sample = np.arange(0, problem.n_states, 1 + problem.n_states // 100)
    usual = np.median(problem.gaps(values, policy[sample], sample)[0])
    for _ in range(_STEPS):
        job.spend(0, values)
        if not is_narrow(problem, sizes_of(starts, risen).sum()):
            return
        pairs = entering[members(starts, risen)]
        states = problem.rows.offsets.searchsorted(pairs, "right") - 1
        gains = problem.gaps(values, pairs, states)[0] - usual
        ranked = np.argsort(-gains)[: np.count_nonzero(gains > least)]
        ranked = ranked[~problem.fixed[states[ranked]]]
        risen, firsts = np.unique(states[ranked], return_index=True)
        values[risen] += gains[ranked[firsts]]
        policy[risen] = pairs[ranked[firsts]]
