"""`discounted`, `reach` and `total`: each is a list of reductions to a stochastic shortest path.

The bounds that are found for that problem are lifted back and checked on the user's own. Where a
reduction has to be trusted, they are checked on the problem that it leaves.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from mdpkit.core.workers import Stopped, time_limited
from mdpkit.solvers import tuning
from mdpkit.solvers.accuracy import is_acceptable, meets_aim
from mdpkit.solvers.bounds.search import Search, bounds_so_far, proven
from mdpkit.solvers.certificate.contraction import plain_error
from mdpkit.solvers.certificate.rounding import errors_of
from mdpkit.solvers.cycles.classification import remove_cycles
from mdpkit.solvers.cycles.shaping import remove_potential
from mdpkit.solvers.job import Job, Uncertified, Unproven
from mdpkit.solvers.methods.dense import dense_policy_iteration
from mdpkit.solvers.objectives.answer import Answer
from mdpkit.solvers.problem import Bounds, Problem
from mdpkit.solvers.reductions.acyclic import acyclic_prefix
from mdpkit.solvers.reductions.decided import compact, prob0, prob1
from mdpkit.solvers.reductions.quotient import zero_end_components
from mdpkit.solvers.reductions.step import Reduced, Reduction, left_by, lift, reduce

DISCOUNTED: list[Reduction] = [acyclic_prefix, prob0, compact]
REACH: list[Reduction] = [acyclic_prefix, prob0, prob1, compact, zero_end_components]
TOTAL: list[Reduction] = [
    remove_potential,
    acyclic_prefix,
    prob0,
    compact,
    zero_end_components,
    remove_cycles,
]


def solve_discounted(problem: Problem, job: Job) -> Answer:
    """Return the optimal expected discounted sum."""
    if problem.discount == 1:
        return solve_by(TOTAL, problem, job)
    is_tiny = problem.n_states * problem.operator.n_pairs <= tuning.TINY_SIZE
    if is_tiny and problem.is_flat and job.method == "auto":
        values, policy = dense_policy_iteration(problem, job)
        errors = np.where(problem.decided, 0.0, plain_error(problem, values, policy))
        if meets_aim(problem, values, errors, job.tol):
            return Answer(values, errors, policy)
    return solve_by(DISCOUNTED, problem, job)


def solve_by(reductions: Sequence[Reduction], problem: Problem, job: Job) -> Answer:
    """Apply the reductions, and return the first bounds that are proven and accurate enough."""
    steps = reduce(problem, reductions, job)
    n_trusted = max((i + 1 for i, step in enumerate(steps) if step.is_trusted), default=0)
    # The acyclic prefix is only a short cut. Its arithmetic has to be checked, and may cancel.
    without_prefix = [each for each in reductions if each is not acyclic_prefix]
    if any(step.needs_checking for step in steps[:n_trusted]):
        return solve_by(without_prefix, problem, job)
    try:
        return _solve(problem, steps, n_trusted, job)
    except Uncertified:
        if any(step.needs_checking for step in steps):
            return solve_by(without_prefix, problem, job)
        raise


def _solve(problem: Problem, steps: Sequence[Reduced], n_trusted: int, job: Job) -> Answer:
    checked, reduced = left_by(steps[:n_trusted], problem), left_by(steps, problem)

    def lifted(candidates: Iterable[Bounds]) -> Iterable[Bounds]:
        for bounds in candidates:
            if holding := proven(checked, lift(steps[n_trusted:], bounds)):
                yield lift(steps[:n_trusted], holding)

    best = None
    try:
        for bounds in lifted(Search(reduced, job)):
            errors, best = errors_of(bounds), best or bounds
            if is_acceptable(problem, bounds.values, errors, job.tol):
                iterates = tuple(lift(steps, iterate) for iterate in job.iterates or ())
                return Answer(bounds.values, errors, bounds.policy, iterates=iterates)
    except Stopped as stop:
        with time_limited(math.inf):
            best = best or next(iter(lifted(bounds_so_far(reduced, stop.values))), None)
        raise Unproven(str(stop), best) from None
    raise Uncertified(best)
