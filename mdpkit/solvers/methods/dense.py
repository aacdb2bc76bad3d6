"""Policy iteration on dense arrays, for a problem so small that NumPy's calls are all its cost."""

import numpy as np

from mdpkit.core.rows import EPSILON, owners
from mdpkit.core.types import Floats, Ints
from mdpkit.solvers import tuning
from mdpkit.solvers.job import Job
from mdpkit.solvers.problem import Problem


def dense_policy_iteration(problem: Problem, job: Job) -> tuple[Floats, Ints]:
    """Return the values and policy of a discounted problem. Of tied actions it takes the first."""
    job.using("policy-iteration")
    rows, rewards, n, discount = problem.rows, problem.rewards, problem.n_states, problem.discount
    cells = owners(rows.indptr) * n + rows.indices
    steps = np.bincount(cells, discount * rows.data, n * rows.n_pairs).reshape(-1, n)
    if problem.is_absorbing:
        steps *= problem.open_pairs[:, None]
        rewards = np.where(problem.open_pairs, rewards, rows.by_pair(problem.terminal_values))
    firsts, lasts = rows.offsets[:-1], rows.offsets[1:] - 1
    # A state with fewer actions than another repeats its last.
    table = np.minimum(firsts[:, None] + np.arange((lasts - firsts).max() + 1), lasts[:, None])
    noise, identity = 8 * EPSILON * (n + 4) * problem.scale / (1 - discount), np.eye(n)
    policy = firsts + rewards[table].argmax(axis=1)
    for _ in range(tuning.DENSE_ROUNDS):
        job.spend(1, None)
        values = np.linalg.solve(identity - steps[policy], rewards[policy])
        q = (rewards + steps @ values)[table]
        previous, policy = policy, firsts + (q >= q.max(axis=1)[:, None] - noise).argmax(axis=1)
        if (policy == previous).all():
            break
    return np.where(problem.decided, problem.terminal_values, values), policy
