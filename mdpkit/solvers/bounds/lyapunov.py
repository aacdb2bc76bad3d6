"""Bounds `v - w` and `v + w` around approximate values v, from a Lyapunov function w.

They hold if w falls, in expectation, by more than the residual of v in every step of a policy that
is nearly optimal. That fall is called the drift.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.solvers import tuning
from mdpkit.solvers.accuracy import SIX_DIGITS, Tolerance
from mdpkit.solvers.certificate.residuals import pair_ceilings, residuals
from mdpkit.solvers.certificate.rounding import UNDERFLOW, backup_rounding
from mdpkit.solvers.graph.attractors import make_proper, quickest_greedy
from mdpkit.solvers.job import Job
from mdpkit.solvers.methods import improve
from mdpkit.solvers.problem import Bounds, Problem, Reals

_SAFETY = 1.5
"""Only the policy's residuals and drifts are measured, and those of its rivals may be worse."""


@dataclass(frozen=True, eq=False)
class ValueEstimate:
    """Approximate values and their greedy policy. By state, a drift must exceed `residual`."""

    problem: Problem
    values: Reals
    policy: Ints
    residual: Floats

    @classmethod
    def of(
        cls, problem: Problem, values: Reals, policy: Ints, known: float | None = None
    ) -> "ValueEstimate":
        """Measure the policy's residuals, unless a `known` bound on them is far above rounding."""
        if known and problem.discount < 1 and known > 100 * _rounding(problem, values):
            return cls._from(problem, values, policy, np.full(len(values), known), 0.0)
        return cls._from(problem, values, policy, *residuals(problem, values, policy))

    @classmethod
    def breaking_ties(
        cls, problem: Problem, values: Floats, tolerance: Tolerance
    ) -> tuple["ValueEstimate", bool]:
        """Take the first action within `tolerance` of the best, and say if some state has two."""
        operator, (found, errors) = problem.operator, residuals(problem, values)
        surest, policy = operator.best(found - errors)
        ties = (
            found + errors >= operator.by_pair(surest - tolerance.at(values))
        ) & problem.open_pairs
        if has_ties := bool(np.count_nonzero(ties) > problem.n_undecided):
            policy = make_proper(problem, operator.first(ties))
        largest = np.maximum.reduceat((np.abs(found) + errors) * ties, operator.offsets[:-1])
        return cls._from(problem, values, policy, largest, 0.0), has_ties

    @classmethod
    def _from(
        cls, problem: Problem, values: Reals, policy: Ints, found: Reals, errors: Reals | float
    ) -> "ValueEstimate":
        residual = np.abs(found, out=found)
        residual += errors
        # Adding w to the values rounds them, which moves the residual too.
        residual += 2 * np.finfo(values.dtype).eps * np.abs(values) + 2 * UNDERFLOW
        residual[problem.decided] = 0
        return cls(problem, values, policy, residual.astype(float, copy=False))

    def bounds(self, weights: Floats) -> Bounds:
        values = self.values
        return Bounds(
            values.astype(float, copy=False), values - weights, values + weights, self.policy
        )

    def scaled(self, weights: Floats, drifts: Floats | float) -> Iterator[Bounds]:
        """Yield the bounds from the least multiple of `weights` that has enough drift."""
        decided = self.problem.decided
        if np.ndim(drifts):
            drifts = np.where(decided, 1.0, drifts)
        if np.min(drifts) > 0:
            weights *= _SAFETY * np.max(self.residual / drifts)
            weights[decided] = 0
            yield self.bounds(weights)

    def room(self, tolerance: Tolerance) -> Floats:
        """Return, by state, the drift to add to the residual: the tolerance, if it is used up."""
        room = tolerance.at(self.values.astype(float), rounding=0)
        room *= np.clip(np.max(self.residual / room), 1e-3, 1)
        return room

    @property
    def headroom(self) -> Floats:
        """How far each value is below the highest that the payoffs allow."""
        headroom: Floats = (self.problem.value_range[1] - self.values).astype(float)
        return headroom.clip(0)

    def at_ceiling(self, room: Floats) -> Mask:
        """Return the undecided states that have next to no headroom, as when values underflow."""
        is_close: Mask = self.headroom < 100 * room
        return is_close & ~self.problem.decided & self.problem.is_flat

    def widest(self, tol: float) -> float:
        """Return a gap to the best action that is beyond the width of all acceptable bounds."""
        size = float(np.abs(self.values).max())
        blur = min(tol, self.residual.max() / SIX_DIGITS)
        return 4 * max(tol * min(size, 1.0), SIX_DIGITS * size, blur)


def _rounding(problem: Problem, values: Reals) -> float:
    errors = 0.0 if problem.reward_errors is None else problem.reward_errors.max()
    return float(backup_rounding(problem) * np.abs(values).max() + errors)


def closed_forms(estimate: ValueEstimate) -> Iterator[Bounds]:
    """Yield bounds from the Lyapunov functions that cost nothing to find.

    Where each step earns, or each costs, the size of the value falls by that much. Under a
    discount, a constant falls by one minus the discount.
    """
    problem = estimate.problem
    if problem.sign and problem.is_absorbing and any(problem.reward_range):
        drifts = np.abs(problem.rewards.take(estimate.policy)) - estimate.residual
        yield from estimate.scaled(np.abs(estimate.values, dtype=float), drifts)
    if problem.discount < 1:
        yield from estimate.scaled(np.ones(problem.n_states), 1 - problem.discount)


def from_method(estimate: ValueEstimate, lyapunov: Callable[[], Floats | None]) -> Iterator[Bounds]:
    """Yield the bounds from the Lyapunov function that a method offers, if it finds one."""
    if (weights := lyapunov()) is not None:
        rises, errors = residuals(estimate.problem.without_rewards(), weights, estimate.policy)
        yield from estimate.scaled(weights, -(rises + errors))


def from_residuals(estimate: ValueEstimate, tolerance: Tolerance, job: Job) -> Iterator[Bounds]:
    """Yield the bounds from the Lyapunov function that is solved for."""
    problem, room = estimate.problem, estimate.room(tolerance)
    at_ceiling = estimate.at_ceiling(room)
    if (
        at_ceiling.any()
        and problem.may_be_nearly_improper
        and problem.n_undecided > tuning.DECIMAL_STATES
    ):
        policy = quickest_greedy(problem, estimate.values.astype(float), room)
        estimate = ValueEstimate.of(problem, estimate.values, policy)
    yield estimate.bounds(lyapunov_weights(estimate, room, at_ceiling, job))


def lyapunov_weights(estimate: ValueEstimate, room: Floats, at_ceiling: Mask, job: Job) -> Floats:
    """Return the maximal expected sum of residuals until absorption, each with some room added.

    That is a stochastic shortest path problem like any other, and a rough solution will do. The
    result has shape (n_states,), and is 0 on the decided states.
    """
    problem, values, policy = estimate.problem, estimate.values, estimate.policy
    room = np.maximum(room, estimate.residual)
    if not problem.sign:
        # Where values are next to 0, the weights need room for their own rounding.
        np.maximum(room, 1e-6 * estimate.residual.max(), out=room)
    rewards = pair_ceilings(problem, values, None, 1).astype(float, copy=False)
    rewards[policy] = estimate.residual
    rewards += problem.operator.by_pair(2 * room)
    is_rival = rewards > -estimate.widest(job.tol)
    if is_clipped := bool(at_ceiling.any()):
        # Where the upper bound is going to be clipped, only the policy's own pair needs a drift.
        is_rival &= ~problem.operator.by_pair(at_ceiling)
        is_rival[policy] = True
        rewards[policy] += 2 * np.where(at_ceiling, estimate.headroom, 0)
    perturbed = replace(problem.with_rewards(rewards), terminal_values=np.zeros(problem.n_states))
    if problem.is_flat and (is_clipped or not problem.operator.is_large or is_rival.mean() < 0.5):
        perturbed, _ = perturbed.keeping(is_rival)
    start, job = np.zeros(problem.n_states), job.auxiliary("proving the bound")
    return improve(perturbed, start, Tolerance(room / 2), job).values


def clipped(problem: Problem, bounds: Bounds) -> Bounds:
    """Cut the bounds to what the terminal values allow, on each side on which no reward lies.

    The least of two superharmonic functions is superharmonic, and states whose values are known
    exactly need their neighbours' bounds to end there too.
    """
    floor, ceiling = problem.value_range
    is_above = floor == -np.inf or floor <= bounds.lower.min()
    if is_above and (ceiling == np.inf or bounds.upper.max() <= ceiling):
        return bounds

    def clip(array: Reals) -> Reals:
        is_within = floor <= array.min() and array.max() <= ceiling
        return array if is_within else array.clip(floor, ceiling)

    return bounds.map(clip, bounds.policy)
