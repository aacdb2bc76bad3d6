"""The ways of improving values. A method promises nothing: the proof judges what it offers.

Each takes a problem, values to start from (or None), the residual to reach and the job, and
makes an `Offer`. Policy iteration finishes what another cannot.
"""

from collections.abc import Callable
from contextlib import suppress

from mdpkit.core.types import Floats
from mdpkit.solvers.accuracy import Tolerance
from mdpkit.solvers.job import Job
from mdpkit.solvers.methods.direct import FEW_STATES, Singular, solve_directly
from mdpkit.solvers.methods.gauss_seidel import gauss_seidel, ordered_sweeps
from mdpkit.solvers.methods.linear_program import linear_program
from mdpkit.solvers.methods.offer import Offer
from mdpkit.solvers.methods.policy_iteration import policy_iteration
from mdpkit.solvers.methods.quick_mixing import quick_mixing
from mdpkit.solvers.methods.value_iteration import modified_policy_iteration, value_iteration
from mdpkit.solvers.problem import Problem

Method = Callable[[Problem, Floats | None, Tolerance, Job], Offer]

_MANY_ACTIONS = 32
"""With so many for each state, backups are the cost, and policy iteration needs fewest."""

_POLISHED_STATES = 2_000


def _auto(problem: Problem, values: Floats | None, slack: Tolerance, job: Job) -> Offer:
    """Try what is fastest where it works, and go on as soon as its progress shows that it won't."""
    if problem.rows.is_chain and max(job.stubborn, default=0) > problem.n_free / 2:
        with suppress(Singular):
            return Offer(solve_directly(problem))
    has_many_actions = problem.rows.n_pairs >= _MANY_ACTIONS * problem.n_states
    may_order = problem.large and not (problem.is_endless and has_many_actions)
    if problem.is_endless and (problem.large or problem.n_free > FEW_STATES):
        offer = quick_mixing(problem, values, slack, job, probing=not may_order)
        if offer.settled:
            return offer
        values = values if may_order else offer.values
    if may_order:
        return ordered_sweeps(problem, values, slack, job)
    return Offer(policy_iteration(problem, values, slack, job).values)


METHODS: dict[str, Method] = {
    "auto": _auto,
    "value-iteration": value_iteration,
    "policy-iteration": policy_iteration,
    "modified-policy-iteration": modified_policy_iteration,
    "gauss-seidel": gauss_seidel,
    "linear-program": linear_program,
}


def improve(problem: Problem, values: Floats | None, slack: Tolerance, job: Job) -> Offer:
    """Values whose residuals are within `slack`, if the job's method or policy iteration can."""
    offer = METHODS[job.method](problem, values, slack, job)
    if offer.settled or job.method == "policy-iteration":
        return offer
    return policy_iteration(problem, offer.values, slack, job)


def is_worth_polishing(problem: Problem, job: Job, near_best: Callable[[], int]) -> bool:
    """Whether values exact to rounding are nearly free, or cheap and needed to tell true ties.

    `near_best` counts the free pairs that are within twice the tolerance of their state's value.
    """
    if job.n_states > _POLISHED_STATES:
        return False
    return problem.n_free <= FEW_STATES or near_best() > problem.n_free


def polish(problem: Problem, values: Floats, slack: Tolerance, job: Job) -> Floats:
    """The exact values of the greedy policy, improved if a better one was hidden by the error."""
    return policy_iteration(problem, values, slack, job.aside()).values
