"""The best long-run gain within each end component, with a proof.

For any bias h, a pair's gap is `r + E[h'] - h`. No policy gains more than the largest gap, and a
policy gains at least the smallest of its own. A good h is the value at a discount just below 1,
which is indifferent to periods and to the number of recurrent classes; solving again on the
shaped rewards removes what the discount distorted.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.solvers import precise
from mdpkit.solvers.accuracy import EXACT, TINY, UNCERTIFIED, Tolerance, excess, is_acceptable
from mdpkit.solvers.job import Job, Stopped
from mdpkit.solvers.methods import improve, is_worth_polishing, polish
from mdpkit.solvers.methods.linear_program import least_values
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.structure.components import EndComponents
from mdpkit.solvers.structure.reachability import first_choices

_LEAKS = (1e-8, 1e-9, 1e-10, 1e-12, 1e-13)
"""One minus the discount, round by round."""


@dataclass(frozen=True, eq=False)
class Gains:
    """By state: its component's gain within `errors`, and a bias. The policy `choices` gains it."""

    values: Floats
    errors: Floats
    bias: Floats
    choices: Mask
    failure: str | None = None


def best_gains(
    problem: Problem,
    components: EndComponents,
    job: Job,
    is_enough: Callable[[Gains], bool] | None = None,
) -> Gains:
    """The first gains that are enough (by default, for the job's tolerance), or a failure."""
    inner, inside, states, pairs = _inner_problem(problem, components)

    def lift(gains: Gains) -> Gains:
        if inner is problem:
            return gains
        values, errors, bias = by_state = np.zeros((3, problem.n_states))
        by_state[:, states] = gains.values, gains.errors, gains.bias
        return Gains(values, errors, bias, problem.rows.mask(pairs[gains.choices]), gains.failure)

    def will_do(gains: Gains, *, at_a_pinch: bool) -> bool:
        if is_enough:
            return is_enough(lift(gains))
        if at_a_pinch:
            return is_acceptable(inner, gains.values, gains.errors, job.tol)
        return excess(inner, gains.values, gains.errors, job.tol) <= 1

    for gains in _in_doubles(inner, inside, job):
        if gains.failure or will_do(gains, at_a_pinch=False):
            return lift(gains)
    finer = _in_decimals(inner, inside, gains.bias, job)
    while not will_do(gains, at_a_pinch=True):
        gains = next(finer, replace(gains, failure=UNCERTIFIED))
        if gains.failure:
            break
    return lift(gains)


def _inner_problem(
    problem: Problem, components: EndComponents
) -> tuple[Problem, EndComponents, Ints, Ints]:
    """The components alone, and the old numbers of their states and pairs."""
    states, pairs = np.flatnonzero(components.states), np.flatnonzero(components.pairs)
    if len(pairs) == problem.rows.n_pairs:
        return problem, components, states, pairs
    inner = problem.keeping(pairs)[0].among(states, problem.prizes)
    labels = np.unique(components.labels[states], return_inverse=True)[1]
    return inner, EndComponents(inner.rows, np.ones(len(pairs), bool), labels), states, pairs


def _in_doubles(problem: Problem, components: EndComponents, job: Job) -> Iterator[Gains]:
    bias, centred = np.zeros(problem.n_states), problem.rewards
    start, size = None, max(np.abs(problem.payoffs))
    if job.method == "linear-program":
        start, job = least_values(problem, job, components.labels), job.aside(job.activity)
    for leak in _LEAKS:
        size = min(max(size, TINY), 1.0)
        slack, failure = job.tol / 8 * size, None
        discounted = replace(problem, rewards=centred, discount=1 - leak)
        try:
            step = improve(discounted, start, Tolerance(slack), job).values
        except Stopped as stop:
            step, failure = 0 * bias if stop.values is None else stop.values, str(stop)
        near_best = partial(_count_within, discounted, step, 2 * job.tol)
        if polished := not failure and is_worth_polishing(discounted, job, near_best):
            slack = min(slack, EXACT * size)
            step = polish(discounted, step, Tolerance(slack), job)
        bias = bias + np.nan_to_num(step - components.highest(step), posinf=0, neginf=0)
        gaps, noise = problem.all_gaps(bias)
        gains = replace(
            _certify(problem, components, bias, gaps - noise, gaps + noise, slack), failure=failure
        )
        # The first values are as large as the gain over the leak, which blurs their differences.
        if not (polished and leak == _LEAKS[0]):
            yield gains
        start, centred = np.zeros_like(bias), gaps - problem.rows.by_pair(gains.values)
        sizes = np.abs(gains.values) + gains.errors
        size = sizes[sizes > TINY].min(initial=1.0) if problem.sign else sizes.max()


def _count_within(problem: Problem, values: Floats, gap: float) -> int:
    return len(problem.contenders(values, gap)[0])


def _certify(
    problem: Problem,
    components: EndComponents,
    bias: Floats,
    lows: Floats,
    highs: Floats,
    slack: float,
) -> Gains:
    """Gains from each pair's least and greatest gap. Within `slack`, the first pair is chosen."""
    rows, best = problem.rows, problem.arithmetic.best
    surest = best(lows, rows.offsets)[0] - np.maximum(slack, 8 * EPSILON * np.abs(bias))
    policy = first_choices(rows, highs >= rows.by_pair(surest))
    return _between(problem, components, lows[policy], best(highs, rows.offsets)[0], bias, policy)


def _in_decimals(
    problem: Problem, components: EndComponents, bias: Floats, job: Job
) -> Iterator[Gains]:
    """A component's gain lies between the least and the most of its values times the leak."""
    leaders = components.lowest(np.arange(problem.n_states, dtype=float)).astype(np.intp)
    for bounds in precise.narrowing(problem, bias, job, vanishing=True):
        job.using("elimination")
        rates, errors = precise.as_doubles(bounds.lower * bounds.leak, bounds.upper * bounds.leak)
        bias = (bounds.lower - bounds.lower[leaders]).astype(float)
        policy = first_choices(problem.rows, bounds.choices)
        yield _between(problem, components, rates - errors, rates + errors, bias, policy)


def _between(
    problem: Problem,
    components: EndComponents,
    lows: Floats,
    highs: Floats,
    bias: Floats,
    policy: Ints,
) -> Gains:
    """Gains from bounds by state. The rewards are bounds too, and exact where all are equal."""
    doubts = 0.0 if problem.reward_errors is None else problem.reward_errors
    best_rewards, _ = problem.arithmetic.best(problem.rewards + doubts, problem.rows.offsets)
    lower = np.maximum(
        components.lowest(lows), components.lowest((problem.rewards - doubts)[policy])
    )
    upper = np.minimum(components.highest(highs), components.highest(best_rewards))
    errors = (upper - lower) / 2 + 2 * EPSILON * np.maximum(upper, -lower) * (lower < upper)
    return Gains((lower + upper) / 2, errors, bias, problem.rows.mask(policy))
