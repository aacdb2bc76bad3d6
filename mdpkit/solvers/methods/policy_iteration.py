"""Howard's policy iteration."""

from dataclasses import replace

import numpy as np

from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats, Ints
from mdpkit.solvers.accuracy import Tolerance
from mdpkit.solvers.bellman.rows import Ceilings
from mdpkit.solvers.job import Job
from mdpkit.solvers.methods.direct import Singular
from mdpkit.solvers.methods.equations import Equations
from mdpkit.solvers.methods.offer import Offer
from mdpkit.solvers.methods.policy_rows import PolicyRows
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.structure.reachability import ending, first_choices, steer

_FORCING = 0.1
_PLAIN_ROUNDS = 10
_ANY = 1e300
_WIDEST_LEAK = 1e-4


def policy_iteration(problem: Problem, values: Floats | None, slack: Tolerance, job: Job) -> Offer:
    """Evaluate a policy that ends, and switch it wherever another action is clearly better."""
    job.using("policy-iteration")
    if values is not None and not np.isfinite(values).all():
        values = None
    policy = ending(problem, _first_policy(problem, values, job))
    equations, chain, ceilings = Equations(job), PolicyRows(problem), Ceilings()
    is_wary = _may_dawdle(problem) and equations.may_iterate(problem)
    leeway = _first_leeway(problem, values, slack) if is_wary else _ANY
    values = problem.prizes.copy() if values is None else values
    best, greedy = np.empty_like(values), policy.copy()
    was_close, rounds, steps = False, 0, 4
    while True:
        rounds += 1
        job.spend(1, values)
        previous, followed = values, chain.of(policy)
        if is_leaky := is_wary and leeway >= 1:
            followed = _leaky(followed, values, slack, leeway)
        try:
            values = equations.solve(followed, values, slack, leeway)
        except Singular:
            return Offer(values, settled=False)
        job.keep(values, policy)
        problem.backup(values, best, greedy, ceilings)
        rounding = 8 * EPSILON * (np.abs(values) + np.abs(problem.rewards[greedy]))
        residuals = (best - values) / np.maximum(slack.at(values), rounding)
        better = (residuals > 1) & (greedy != policy)
        is_close = (equations.are_exact and not is_leaky) or leeway < 1
        if (is_close and not better.any()) or np.abs(residuals).max() <= 1:
            return Offer(values)
        if was_close and is_close and _is_noise(previous, values, slack):
            return Offer(values, settled=False)
        # While the policy is still changing, its values need only be roughly right.
        leeway = max(min(leeway / 2, _FORCING * np.abs(residuals).max()) * better.any(), 0.5)
        policy, was_close = np.where(better, greedy, policy), is_close
        is_creeping = rounds >= _PLAIN_ROUNDS and np.count_nonzero(better) < len(better) / 100
        if is_creeping and job.iterates is None:
            steps = min(2 * steps, 2000)
            policy = _look_ahead(problem, policy, values, slack, steps, job)
        if is_creeping or not equations.are_exact:
            policy = ending(problem, policy)


def _may_dawdle(problem: Problem) -> bool:
    """Whether the noise in rough values can pick a policy that takes 1e50 steps to end."""
    return not problem.rows.is_chain and problem.discount == 1 and problem.has_free_steps


def _leaky(chain: Problem, values: Floats, slack: Tolerance, leeway: float) -> Problem:
    """The chain in which each step loses as much as that noise, and which is never singular."""
    leak = min(leeway * np.min(slack.at(values) / np.abs(values)), _WIDEST_LEAK)
    # A discount alone would reward putting off a loss.
    return replace(
        chain, discount=1 - leak, rewards=chain.rewards + 2 * leak * np.minimum(values, 0)
    )


def _first_leeway(problem: Problem, values: Floats | None, slack: Tolerance) -> float:
    if values is None:
        return _ANY
    return max(float(np.max(np.abs(problem.greedy(values)[0] - values) / slack.at(values))), 0.5)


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
    if problem.is_endless:
        return problem.greedy(problem.prizes)[1]
    # Heading for the goal spares the rounds in which news of it would spread a step at a time.
    sources = problem.sources
    steered = first_choices(rows, steer(problem, sources, problem.free_pairs))
    return np.where(sources, problem.greedy(problem.prizes)[1], steered)


def _is_noise(previous: Floats, values: Floats, slack: Tolerance) -> bool:
    """Whether a round gained no more than it lost. A true improvement lowers no value."""
    changes = (values - previous) / slack.at(values)
    return not changes.max() > max(-2 * changes.min(), 0.5)
