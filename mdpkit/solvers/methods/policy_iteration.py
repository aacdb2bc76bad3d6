"""Howard's policy iteration."""

import numpy as np

from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats, Ints
from mdpkit.solvers.accuracy import Tolerance
from mdpkit.solvers.job import Job
from mdpkit.solvers.methods.direct import Singular
from mdpkit.solvers.methods.equations import Equations
from mdpkit.solvers.methods.offer import Offer
from mdpkit.solvers.methods.policy_rows import PolicyRows
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.structure.reachability import ending, first_choices, steer

_FORCING = 0.1
_PLAIN_ROUNDS = 10


def policy_iteration(problem: Problem, values: Floats | None, slack: Tolerance, job: Job) -> Offer:
    """Evaluate a policy that ends, and switch it wherever another action is clearly better."""
    job.using("policy-iteration")
    if values is not None and not np.isfinite(values).all():
        values = None
    policy = ending(problem, _first_policy(problem, values, job))
    values = problem.prizes.copy() if values is None else values
    equations, chain = Equations(job), PolicyRows(problem)
    best, greedy = np.empty_like(values), policy.copy()
    leeway, was_close, rounds = 1e300, False, 0
    while True:
        rounds += 1
        job.spend(1, values)
        previous = values
        try:
            values = equations.solve(chain.of(policy), values, slack, leeway)
        except Singular:
            return Offer(values, settled=False)
        job.keep(values, policy)
        problem.backup(values, best, greedy, values.max())
        rounding = 8 * EPSILON * (np.abs(values) + np.abs(problem.rewards[greedy]))
        residuals = (best - values) / np.maximum(slack.at(values), rounding)
        better = (residuals > 1) & (greedy != policy)
        is_close = equations.are_exact or leeway < 1
        if (is_close and not better.any()) or np.abs(residuals).max() <= 1:
            return Offer(values)
        if was_close and is_close and _is_noise(previous, values, slack):
            return Offer(values, settled=False)
        # While the policy is still changing, its values need only be roughly right.
        leeway = max(min(leeway / 2, _FORCING * np.abs(residuals).max()) * better.any(), 0.5)
        policy, was_close = np.where(better, greedy, policy), is_close
        is_creeping = rounds >= _PLAIN_ROUNDS and np.count_nonzero(better) < len(better) / 100
        if is_creeping and job.iterates is None:
            policy = _look_ahead(
                problem, policy, values, slack, min(2 ** (rounds - _PLAIN_ROUNDS + 3), 2000), job
            )
        if is_creeping or not equations.are_exact:
            policy = ending(problem, policy)


def _look_ahead(
    problem: Problem, policy: Ints, values: Floats, slack: Tolerance, steps: int, job: Job
) -> Ints:
    """Improve by many backups. Where news spreads a state a round, those are the cheaper way."""
    ahead, spare, greedy = values.copy(), np.empty_like(values), policy.copy()
    for _ in range(steps):
        job.spend(0, values)
        problem.backup(ahead, spare, greedy)
        ahead, spare = spare, ahead
    return np.where(ahead - values > slack.at(values), greedy, policy)


def _first_policy(problem: Problem, values: Floats | None, job: Job) -> Ints:
    rows = problem.rows
    if values is not None:
        return problem.greedy(values)[1]
    if job.preferred is not None:
        origins = problem.origin_of(np.arange(rows.n_pairs))
        return first_choices(rows, job.preferred[origins] & (origins >= 0))
    if problem.n_free == problem.n_states:
        return problem.greedy(problem.prizes)[1]
    # Heading for the goal spares the rounds in which news of it would spread a step at a time.
    sources = problem.sources
    steered = first_choices(rows, steer(problem, sources, problem.free_pairs))
    return np.where(sources, problem.greedy(problem.prizes)[1], steered)


def _is_noise(previous: Floats, values: Floats, slack: Tolerance) -> bool:
    """Whether a round gained no more than it lost. A true improvement lowers no value."""
    changes = (values - previous) / slack.at(values)
    return not changes.max() > max(-2 * changes.min(), 0.5)
