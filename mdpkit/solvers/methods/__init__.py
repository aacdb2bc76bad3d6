"""The iterative methods. A method promises nothing: the certificate judges what comes of it.

Each takes a problem, values to start from (or None), the residual tolerance and the job, and
returns a `MethodResult`. Policy iteration finishes what another method cannot.
"""

from collections.abc import Callable
from typing import TypeAlias

from mdpkit.core.types import Floats
from mdpkit.solvers import tuning
from mdpkit.solvers.accuracy import Tolerance
from mdpkit.solvers.job import Job
from mdpkit.solvers.methods.gauss_seidel import accelerated_gauss_seidel, gauss_seidel
from mdpkit.solvers.methods.iterate import MethodResult, SlowMixing
from mdpkit.solvers.methods.linear_program import linear_program
from mdpkit.solvers.methods.policy_iteration import policy_iteration
from mdpkit.solvers.methods.value_iteration import (
    modified_policy_iteration,
    value_iteration,
    while_mixing,
)
from mdpkit.solvers.problem import Problem

__all__ = ["METHODS", "MethodResult", "improve", "polish"]

Method: TypeAlias = Callable[[Problem, Floats | None, Tolerance, Job], MethodResult]


def auto(problem: Problem, values: Floats | None, tolerance: Tolerance, job: Job) -> MethodResult:
    """Try what is fastest where it works, and move on once its progress shows that it won't."""
    operator = problem.operator
    has_many_actions = operator.n_pairs >= tuning.MANY_ACTIONS * problem.n_states
    may_order = problem.is_flat and operator.is_large and not has_many_actions
    chain_size = operator.size * problem.n_states // operator.n_pairs
    is_small = not operator.is_large and problem.n_undecided <= tuning.DENSE_STATES
    is_small |= problem.n_states <= tuning.KRYLOV_STATES and chain_size <= tuning.TINY_SIZE
    # Without absorption, span bounds end the iteration as soon as the chain has mixed.
    may_mix = problem.is_flat and not (problem.is_absorbing or is_small)
    if may_mix or not operator.has_flat_chains:
        iterate = while_mixing(
            problem, values, tolerance, job, probing=problem.is_flat and not may_order
        )
        if iterate.converged:
            return iterate
        if problem.may_be_multichain:
            raise SlowMixing
        values = values if may_order else iterate.values
    if may_order:
        return accelerated_gauss_seidel(problem, values, tolerance, job)
    iterate = policy_iteration(problem, values, tolerance, job)
    if iterate.converged or problem.is_flat:
        return iterate._replace(converged=True)
    return modified_policy_iteration(problem, iterate.values, tolerance, job)


METHODS: dict[str, Method] = {
    "auto": auto,
    "value-iteration": value_iteration,
    "policy-iteration": policy_iteration,
    "modified-policy-iteration": modified_policy_iteration,
    "gauss-seidel": gauss_seidel,
    "linear-program": linear_program,
}


def improve(
    problem: Problem, values: Floats | None, tolerance: Tolerance, job: Job
) -> MethodResult:
    """Return values whose residuals are within `tolerance`, if the job's method can find them."""
    iterate = METHODS[job.method](problem, job.resumed(problem, values), tolerance, job)
    if iterate.converged or job.method == "policy-iteration":
        return iterate
    return policy_iteration(problem, iterate.values, tolerance, job)


def polish(problem: Problem, values: Floats, tolerance: Tolerance, job: Job) -> Floats:
    """Return the exact values of the greedy policy, or of a better one that errors had hidden."""
    return policy_iteration(problem, values, tolerance, job.auxiliary()).values
