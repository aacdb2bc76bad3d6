"""Synchronous backups: value iteration, and modified policy iteration with span extrapolation."""

from collections.abc import Callable

import numpy as np

from mdpkit.core.types import Floats, Ints
from mdpkit.solvers.accuracy import Tolerance
from mdpkit.solvers.bellman.rows import Sweep
from mdpkit.solvers.job import Job
from mdpkit.solvers.methods.pace import Pace
from mdpkit.solvers.problem import Problem

_HOPELESS_BACKUPS = 100_000
_CALL_COST = 20_000
"""The nonzeros that a backup could read in the time that it takes to call it."""

_NEARLY_UNDISCOUNTED = 1 - 1e-6


def value_iteration(
    problem: Problem, values: Floats | None, slack: Tolerance, job: Job
) -> tuple[Floats, bool]:
    job.using("value-iteration")
    return _iterate(problem, values, slack, job, 0, _patience(problem, _HOPELESS_BACKUPS))


def modified_policy_iteration(
    problem: Problem, values: Floats | None, slack: Tolerance, job: Job
) -> tuple[Floats, bool]:
    job.using("modified-policy-iteration")
    sweeps = _sweeps(problem)
    return _iterate(
        problem, values, slack, job, sweeps, _patience(problem, _HOPELESS_BACKUPS // sweeps)
    )


def quick_mixing(
    problem: Problem, values: Floats | None, slack: Tolerance, job: Job
) -> tuple[Floats, bool]:
    """Modified policy iteration, for as long as it looks like finishing in a few rounds."""

    def is_hopeless(pace: Pace) -> bool:
        return pace.rounds >= 4 and pace.rounds + pace.rounds_left > 60

    values, settled = _iterate(problem, values, slack, job, _sweeps(problem), is_hopeless)
    if settled:
        job.using("modified-policy-iteration")
    return values, settled


def _patience(problem: Problem, rounds: int) -> Callable[[Pace], bool]:
    """Give up after `rounds`, or sooner if news has had time to cross the model and they won't do."""
    grace = min(2 * problem.n_states + 200, rounds)
    return lambda pace: pace.rounds > grace and pace.rounds + pace.rounds_left > rounds


def _sweeps(problem: Problem) -> int:
    """The most sweeps over a policy's rows between backups: as costly as several of those."""
    rows = problem.rows
    return (
        8 * (rows.size + _CALL_COST) // (rows.size * rows.n_states // rows.n_pairs + _CALL_COST) + 8
    )


def _iterate(
    problem: Problem,
    start: Floats | None,
    slack: Tolerance,
    job: Job,
    sweeps: int,
    is_hopeless: Callable[[Pace], bool],
) -> tuple[Floats, bool]:
    values = problem.prizes.copy() if start is None else start.copy()
    spare, policy, pace = np.empty_like(values), problem.first_policy(), Pace()
    ceiling = values.max()
    while True:
        job.spend(1, values, pace.done)
        sweep = problem.backup(values, spare, policy, ceiling)
        values, spare = spare, values
        job.keep(values, policy)
        residual, shift = _extrapolate(problem, sweep)
        tightest, loosest = slack.between(sweep.least_value + shift, sweep.most_value + shift)
        if residual <= tightest or (residual <= loosest and _is_settled(values, spare, slack)):
            values += shift * (residual <= tightest)
            return values, True
        pace.record(residual / (tightest if residual <= loosest else loosest))
        if not np.isfinite(residual) or is_hopeless(pace):
            return values, False
        ceiling = sweep.most_value
        if problem.discount > _NEARLY_UNDISCOUNTED and problem.n_free == problem.n_states:
            # Half steps damp the swing of a periodic chain, which no discount is there to do.
            values += spare
            values /= 2
            ceiling = values.max()
        if sweeps:
            goal = max(tightest / 2, residual * _forcing(pace))
            values, spare, ceiling = _follow(problem, policy, values, spare, goal, sweeps)


def _extrapolate(problem: Problem, sweep: Sweep) -> tuple[float, float]:
    """The residual that is left after the best shift of all values, and that shift (MacQueen)."""
    if problem.n_free < problem.n_states:
        return max(sweep.most_change, -sweep.least_change), 0.0
    middle = (sweep.most_change + sweep.least_change) / 2
    return sweep.most_change - middle, middle * problem.discount / (1 - problem.discount)


def _is_settled(values: Floats, previous: Floats, slack: Tolerance) -> bool:
    return bool((np.abs(values - previous) <= slack.at(values)).all())


def _forcing(pace: Pace) -> float:
    """How much of the residual a policy's sweeps may leave: less, the faster rounds have gone."""
    if pace.rounds < 2:
        return 0.03
    return min(0.03, float(np.exp(2 * (pace.history[-1] - pace.history[-2]))))


def _follow(
    problem: Problem, policy: Ints, values: Floats, spare: Floats, goal: float, sweeps: int
) -> tuple[Floats, Floats, float]:
    """Sweep a packed copy of the policy's rows: the values, a spare array and the highest value."""
    chain = problem.following(policy)
    own_pairs = chain.first_policy()
    for _ in range(sweeps):
        sweep = chain.backup(values, spare, own_pairs)
        values, spare = spare, values
        if _extrapolate(problem, sweep)[0] <= goal:
            break
    return values, spare, sweep.most_value
