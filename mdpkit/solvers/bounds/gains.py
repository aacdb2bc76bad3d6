"""Bounds on the optimal gain within each end component.

For any bias h, no policy gains more than the largest residual `r + E[h(next)] - h`, and a policy
gains at least the smallest of its own (Odoni, 1969). A good h is the value at a discount just below
1, which is indifferent to periods and to the number of recurrent classes. Solving again, with the
residuals as rewards, removes what the discount has distorted.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats, Ints
from mdpkit.core.workers import Stopped
from mdpkit.solvers import accuracy, tuning
from mdpkit.solvers.accuracy import EXACT, Tolerance
from mdpkit.solvers.bounds import decimals
from mdpkit.solvers.bounds.lyapunov import ValueEstimate, clipped
from mdpkit.solvers.certificate.residuals import ceilings, residuals
from mdpkit.solvers.certificate.rounding import errors_of, round_up
from mdpkit.solvers.graph.components import EndComponents
from mdpkit.solvers.job import Job, Uncertified, Unproven
from mdpkit.solvers.methods import MethodResult, improve, polish
from mdpkit.solvers.methods.linear_program import least_values
from mdpkit.solvers.problem import TINY, Bounds, Problem, Reals


class Gains:
    """By state, `bounds` on the gain of its component, and the `bias` that proves them."""

    def __init__(self, bounds: Bounds, bias: Reals) -> None:
        self.bounds, self.bias = bounds, bias
        self.values, self.policy = bounds.values, bounds.policy

    @cached_property
    def errors(self) -> Floats:
        return errors_of(self.bounds)


def optimal_gains(
    problem: Problem,
    components: EndComponents,
    job: Job,
    is_enough: Callable[[Gains], bool] | None = None,
) -> Gains:
    """Return the first gains that are enough; by default, for the job's tolerance.

    Outside the components, all is 0. If no gains are enough, `Unproven` has the last bounds.
    """
    inner, inside, lift = _inner_problem(problem, components)

    def meets(criterion: accuracy.Criterion, gains: Gains) -> bool:
        if is_enough:
            return is_enough(lift(gains))
        return criterion(inner, gains.values, gains.errors, job.tol)

    gains = None
    try:
        for gains in _in_doubles(inner, inside, job, is_rough=is_enough is not None):
            if meets(accuracy.meets_aim, gains):
                return lift(gains)
        assert gains is not None
        for criterion, operations in (
            (accuracy.has_relative_accuracy, tuning.OPTIONAL_DECIMAL_OPERATIONS),
            (accuracy.is_acceptable, tuning.DECIMAL_OPERATIONS),
        ):
            if meets(criterion, gains):
                return lift(gains)
            for finer in _in_decimals(inner, inside, gains.policy.copy(), operations, job):
                if meets(accuracy.has_relative_accuracy, finer):
                    job.using("elimination")
                    return lift(finer)
                gains = min(gains, finer, key=lambda each: each.errors.max())
            if meets(criterion, gains):
                return lift(gains)
        raise Uncertified(lift(gains).bounds)
    except Stopped as stop:
        raise Unproven(str(stop), lift(gains).bounds if gains else None) from None


def _inner_problem(
    problem: Problem, components: EndComponents
) -> tuple[Problem, EndComponents, Callable[[Gains], Gains]]:
    """Return the problem of the components alone, and the way back for its gains."""
    if components.pairs.all():
        return problem, components, lambda gains: gains
    states, pairs = np.flatnonzero(components.states), np.flatnonzero(components.pairs)
    inner = problem.keeping(components.pairs)[0].among(states, problem.terminal_values)
    labels = np.unique(components.labels[states], return_inverse=True)[1]

    def spread(array: Reals) -> Reals:
        whole = np.zeros(problem.n_states, array.dtype)
        whole[states] = array
        return whole

    def lift(gains: Gains) -> Gains:
        policy = problem.first_policy()
        policy[states] = pairs[gains.policy]
        return Gains(gains.bounds.map(spread, policy), spread(gains.bias))

    return inner, EndComponents.of(inner.operator, np.ones(len(pairs), bool), labels), lift


def _in_doubles(
    problem: Problem, components: EndComponents, job: Job, *, is_rough: bool
) -> Iterator[Gains]:
    """Yield ever better gains. Each round solves for what the last one's residuals leave."""
    bias: Reals = np.zeros(problem.n_states)
    start, rewards, size = None, problem.rewards, problem.scale
    is_large = job.method == "auto" and (job.n_states > tuning.TIE_STATES or not problem.is_flat)
    if is_large and (components.labels.any() or (is_rough and not problem.operator.is_chain)):
        for gains in _relative_iteration(problem, components, job, is_rough):
            yield gains
        bias = gains.bias
        rewards = residuals(problem, bias)[0] - problem.operator.by_pair(gains.values)
    if job.method == "linear-program":
        start, job = least_values(problem, job, components.labels), job.auxiliary()
    for round_, discount in enumerate(tuning.VANISHING_DISCOUNTS):
        discounted = replace(problem.with_rewards(rewards), discount=discount, is_relative=True)
        iterate, tolerance, stop = _solve(discounted, start, min(max(size, TINY), 1.0), job)
        # Two rounds use up the digits of a double.
        bias = bias.astype(np.longdouble) if round_ >= 2 and problem.is_flat else bias
        step = iterate.values - components.highest(iterate.values)
        bias = bias + np.nan_to_num(step, posinf=0, neginf=0)
        # The first values are as large as the gain times the horizon, which blurs an exact bias.
        is_blurred = not round_ and iterate.is_exact
        if not (round_ or is_blurred or problem.is_flat):
            # This is mostly enough, and takes no array by pair.
            policy = problem.greedy(bias)[1] if iterate.policy is None else iterate.policy
            yield _gains(problem, components, bias, policy, ceilings(problem, bias))
        found, errors = residuals(problem, bias)
        gains = _from_residuals(problem, components, bias, (found, errors), tolerance)
        if not is_blurred:
            yield gains
        if stop:
            raise stop
        if round_ and _is_lost_in_rounding(gains, errors, job.tol):
            return
        start = np.zeros(len(bias))
        rewards = (found - problem.operator.by_pair(gains.values)).astype(float, copy=False)
        sizes = np.abs(gains.values) + gains.errors
        size = sizes[sizes > TINY].min(initial=1.0) if problem.sign else sizes.max()


def _relative_iteration(
    problem: Problem, components: EndComponents, job: Job, is_rough: bool
) -> Iterator[Gains]:
    """Yield the gains after each round of modified policy iteration, for as long as they narrow.

    Under a discount, the methods could not tell that components have converged to different gains.
    """
    job.using("modified-policy-iteration")
    (bias, policy), last = problem.greedy(np.zeros(problem.n_states)), np.inf
    for count in itertools.count():
        job.spend(1, None)
        # Only full backups lower the upper bound steadily, which soon shows that cycles lose.
        chain, ahead = problem if is_rough else problem.following(policy), np.empty_like(bias)
        for _ in range(tuning.RELATIVE_SWEEPS):
            chain.backup(bias, ahead, policy.copy())
            bias, ahead = ahead, bias
        # Half a step stills the oscillation of a periodic chain.
        bias += ahead
        bias = (bias - components.highest(bias)) / 2
        policy = problem.greedy(bias)[1]
        yield (gains := _gains(problem, components, bias.copy(), policy, ceilings(problem, bias)))
        if not (width := gains.errors.mean()) < last / 2 and count >= tuning.QUICK_ROUNDS:
            return
        last = width


def _solve(
    problem: Problem, start: Floats | None, size: float, job: Job
) -> tuple[MethodResult, float, Stopped | None]:
    """Return discounted values for gains of this `size`, their tolerance, and any limit reached."""
    tolerance = job.tol / 8 * size
    try:
        iterate = improve(problem, start, Tolerance(tolerance), job)
    except Stopped as stop:
        values = 0 * problem.terminal_values if stop.values is None else stop.values
        return MethodResult(values, converged=False), tolerance, stop
    if not _is_worth_polishing(problem, iterate.values, job):
        return iterate._replace(is_exact=False), tolerance, None
    tolerance = min(tolerance, EXACT * size)
    values = polish(problem, iterate.values, Tolerance(tolerance), job)
    return MethodResult(values, is_exact=True), tolerance, None


def _from_residuals(
    problem: Problem,
    components: EndComponents,
    bias: Reals,
    residuals: tuple[Reals, Reals],
    tolerance: float,
) -> Gains:
    """Return the gains that `bias` proves, for the first action within `tolerance` of the best."""
    operator, (found, errors) = problem.operator, residuals
    highs, lows = round_up(found + errors), (found - errors).astype(float, copy=False)
    noise = np.maximum(tolerance, 8 * np.finfo(bias.dtype).eps * np.abs(bias).astype(float))
    policy = operator.first(highs >= operator.by_pair(operator.best(lows)[0] - noise))
    # The certificate rounds a factored operator's ceilings in a way of its own.
    highest = operator.best(highs)[0] if problem.is_flat else ceilings(problem, bias)
    return _gains(problem, components, bias, policy, highest)


def _is_worth_polishing(problem: Problem, values: Floats, job: Job) -> bool:
    if job.n_states > tuning.TIE_STATES:
        return False
    is_small = problem.n_states <= tuning.DENSE_STATES
    return is_small or ValueEstimate.breaking_ties(problem, values, Tolerance(2 * job.tol))[1]


def _is_lost_in_rounding(gains: Gains, rounding: Reals, tol: float) -> bool:
    """Whether the gains are within `tol`, and too small for long doubles to give their digits."""
    finest = np.finfo(np.longdouble).eps / np.finfo(rounding.dtype).eps * rounding.max()
    size = np.max(np.abs(gains.values) + gains.errors)
    return bool(tol > EPSILON and gains.errors.max() <= tol and accuracy.SIX_DIGITS * size < finest)


def _in_decimals(
    problem: Problem, components: EndComponents, policy: Ints, operations: int, job: Job
) -> Iterator[Gains]:
    if not problem.is_flat and operations < tuning.DECIMAL_OPERATIONS:
        return
    firsts = components.lowest(np.arange(problem.n_states, dtype=float)).astype(np.intp)
    for bias, found in decimals.biases(problem, policy, firsts, operations, job):
        yield _gains(problem, components, bias, found, round_up(ceilings(problem, bias)))


def _gains(
    problem: Problem, components: EndComponents, bias: Reals, policy: Ints, highs: Floats
) -> Gains:
    upper = components.highest(highs)
    lower = 0.0 - components.highest(round_up(ceilings(problem, bias, policy, -1)))
    bounds = Bounds(lower, lower, upper, policy)
    # The certificate knows the sign of the rewards of the whole model, not of one component.
    bounds = clipped(problem, bounds) if problem.sign else bounds
    return Gains(replace(bounds, values=(bounds.lower + bounds.upper) / 2), bias)
