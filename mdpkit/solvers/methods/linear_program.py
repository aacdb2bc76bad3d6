"""The linear program: the least values that no action improves on, by HiGHS."""

import time

import numpy as np
import scipy.sparse as sp

from mdpkit.core.types import Floats, Ints
from mdpkit.solvers.accuracy import Tolerance
from mdpkit.solvers.job import Job
from mdpkit.solvers.methods.offer import Offer
from mdpkit.solvers.methods.policy_iteration import policy_iteration
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.workers import interruptible


def linear_program(problem: Problem, values: Floats | None, slack: Tolerance, job: Job) -> Offer:
    """HiGHS finds the best policy to its own tolerances; that policy is then evaluated to ours."""
    if values is None and (values := least_values(problem, job)) is None:
        return Offer(problem.prizes.copy(), settled=False)
    return policy_iteration(problem, values, slack, job.aside(job.activity))


def least_values(problem: Problem, job: Job, labels: Ints | None = None) -> Floats | None:
    """The optimal values; or, given each state's end component, biases that fit the least gains."""
    from scipy.optimize import linprog

    job.using("linear-program")
    rows, n = problem.rows, problem.n_states
    pairs, scale = np.flatnonzero(problem.free_pairs), max(np.abs(problem.payoffs)) or 1.0
    owners = rows.owners[pairs]
    matrix = problem.discount * rows.matrix[pairs] - sp.eye_array(n, format="csr")[owners]
    costs = np.ones(n)
    bounds = np.where(problem.fixed[:, None], problem.prizes[:, None] / scale, [-np.inf, np.inf])
    if labels is not None:
        matrix = sp.hstack([matrix, -sp.eye_array(n, format="csr")[labels[owners]]])
        costs = np.concatenate([np.zeros(n), np.isin(np.arange(n), labels)])
        bounds = np.tile(bounds, (2, 1))
    job.spend(0, None)
    limits = {
        "time_limit": max(job.deadline - time.monotonic(), 0.0),
        "maxiter": int(min(job.max_iterations - job.iterations + 1, 2**31 - 1)),
    }
    ceilings = -problem.rewards[pairs] / scale
    result = interruptible(
        1000 * rows.size, linprog, costs, matrix, ceilings, bounds=bounds, options=limits
    )
    job.spend(max(result.nit, 1), None)
    return np.where(problem.fixed, problem.prizes, result.x[:n] * scale) if result.success else None
