"""Bounds for a problem with plateaus: regions in which the values agree to the last digit.

There every action ties, and some policies stay for 1e100 steps, so no Lyapunov function is small.
But a policy that pays a tiny cost for each step does not stay, and its values are a lower bound.
Raising those until no backup raises them further gives an upper bound, as in optimistic value
iteration (Hartmanns and Kaminski, 2020).
"""

from dataclasses import replace

import numpy as np

from mdpkit.core.loops import bind_loop
from mdpkit.core.rows import owners
from mdpkit.core.types import Floats, Ints
from mdpkit.solvers import tuning
from mdpkit.solvers.accuracy import Tolerance
from mdpkit.solvers.bounds.lyapunov import ValueEstimate, clipped
from mdpkit.solvers.graph.attractors import make_proper
from mdpkit.solvers.graph.components import strong_components
from mdpkit.solvers.job import Job
from mdpkit.solvers.methods import improve
from mdpkit.solvers.methods.ordering import sweep_order, value_sources
from mdpkit.solvers.problem import TINY, Bounds, Problem

Rows = tuple[Ints, Ints, Ints, Floats, Floats]
"""`offsets`, `indptr`, `indices`, `data` and `rewards`."""

_LEAST_COST = 1e-14
"""Doubles could not show a cost that is a smaller share of the value."""


def has_plateaus(estimate: ValueEstimate) -> bool:
    """Return whether the policy goes round among many states that have the same value."""
    problem, values = estimate.problem, estimate.values.astype(float)
    is_small = problem.n_undecided <= tuning.DECIMAL_STATES
    if is_small or not (problem.is_flat and problem.may_be_nearly_improper):
        return False
    rows = problem.following(estimate.policy).rows
    jumps = np.abs(values.take(rows.indices) - values.take(owners(rows.indptr)))
    spreads = np.add.reduceat(rows.data * jumps, rows.indptr[:-1])
    is_level = spreads <= Tolerance.of(problem, tuning.PLATEAU_SPREAD, values).at(values)
    # Losses that underflow are all level, but their upper bound is simply 0.
    is_level &= (estimate.headroom >= TINY) | (problem.sign >= 0)
    labels = strong_components(rows, problem.decided | ~is_level).labels
    return bool(np.bincount(labels + 1)[1:].max(initial=0) >= tuning.PLATEAU_STATES)


def bracket(problem: Problem, values: Floats, share: float, job: Job, *, is_close: bool) -> Bounds:
    """Return bounds by way of the problem in which each step costs this `share` of `values`.

    Those are the start too, if they are close to the optimum. If sweeps find no upper bound,
    nothing is claimed.
    """
    costs = Tolerance.of(problem, share, values).at(values, _LEAST_COST)
    margin = tuning.LIKELY_STEPS * costs * ~problem.decided
    errors = 0.0 if problem.reward_errors is None else 2 * problem.reward_errors
    rewards = problem.rewards - errors - problem.operator.by_pair(costs)
    perturbed = replace(problem.with_rewards(rewards), has_plateaus=True)
    # On a plateau values fall by only the cost in each sweep, so they must start from below.
    low = values - margin if is_close else problem.payoff_range[0]
    start = np.where(problem.decided, problem.terminal_values, low)
    lower = improve(perturbed, start, Tolerance(costs / 2), job).values
    policy = make_proper(problem, perturbed.greedy(lower)[1])
    guess = (np.maximum(lower, values) if is_close else lower) + margin
    guess = clipped(problem, Bounds(guess, guess, guess, policy)).upper
    upper = _superharmonic_above(
        problem.with_rewards(problem.rewards + errors), guess, tuning.PLATEAU_ROOM * costs, job
    )
    if upper is None:
        return Bounds.unknown(lower, policy)
    return Bounds(
        values.clip(lower, upper) if is_close else (lower + upper) / 2, lower, upper, policy
    )


def _superharmonic_above(problem: Problem, upper: Floats, rooms: Floats, job: Job) -> Floats | None:
    rows, (order, _) = problem.rows, sweep_order(problem, value_sources(problem))
    arguments = (*rows.arrays, problem.rewards), order, rooms, upper, problem.first_policy()
    raise_values = bind_loop(_raise_values, rows.size > tuning.INTERPRETED_SWEEP_SIZE, *arguments)
    for _ in range(tuning.PLATEAU_ROUNDS):
        job.spend(0, None)
        if not raise_values():
            return upper
    return None


def _raise_values(rows: Rows, order: Ints, rooms: Floats, upper: Floats, taken: Ints) -> bool:
    """Sweep all pairs, and then a few times those that raised a value. Return whether any did."""
    offsets, is_raised = rows[0], False
    for state in order:
        for pair in range(offsets[state], offsets[state + 1]):
            if _raise_value(rows, pair, state, rooms[state], upper):
                taken[state], is_raised = pair, True
    for _ in range(4 * is_raised):
        for state in order:
            _raise_value(rows, taken[state], state, rooms[state], upper)
    return is_raised


def _raise_value(rows: Rows, pair: int, state: int, room: float, upper: Floats) -> bool:
    """Put the state above the pair's backup by `room`, unless it is well above that already.

    A pair that pays nothing lifts no state above its best successor. So a plateau fills up to one
    exact level, at which its residuals are exactly 0.
    """
    _, indptr, indices, data, rewards = rows
    q, top = rewards[pair], np.inf if rewards[pair] > 0 else -np.inf
    for entry in range(indptr[pair], indptr[pair + 1]):
        q, top = q + data[entry] * upper[indices[entry]], max(top, upper[indices[entry]])
    is_low: bool = upper[state] < min(q + room / 8, top)
    upper[state] = min(q + room, top) if is_low else upper[state]
    return is_low
