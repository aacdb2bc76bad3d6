"""The order in which bounds are tried: the cheapest first, and long decimals last."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from mdpkit.core.types import Floats
from mdpkit.solvers import accuracy, tuning
from mdpkit.solvers.accuracy import EXACT, Tolerance
from mdpkit.solvers.bounds import decimals, lyapunov, plateaus
from mdpkit.solvers.bounds.lyapunov import ValueEstimate
from mdpkit.solvers.certificate.checks import Rejected, check_sums
from mdpkit.solvers.certificate.residuals import residuals
from mdpkit.solvers.certificate.rounding import backup_rounding, errors_of
from mdpkit.solvers.graph.attractors import make_proper
from mdpkit.solvers.graph.ranking import rank_states
from mdpkit.solvers.job import Job, Uncertified, Unproven
from mdpkit.solvers.methods import MethodResult, improve, polish
from mdpkit.solvers.methods.iterate import NearlyImproper
from mdpkit.solvers.methods.ordering import has_sparse_rewards
from mdpkit.solvers.problem import TINY, Bounds, Problem


def proven(problem: Problem, bounds: Bounds) -> Bounds | None:
    """Return the bounds, cut to the range of the payoffs, if the certificate accepts them."""
    clipped = lyapunov.clipped(problem, bounds)
    # Where a bound is cut its residual may be exactly 0, which products, or rewards with errors,
    # cannot show. The cut is then trusted.
    is_exact = problem.is_flat and problem.reward_errors is None
    for checked in [clipped] if is_exact else [clipped, bounds] if problem.is_flat else [bounds]:
        with suppress(Rejected):
            check_sums(problem, checked, rank_states)
            return clipped
    return None


def proven_bounds(problem: Problem, job: Job) -> Bounds:
    """Return the first bounds of a search that are proven, or raise `Unproven`."""
    for bounds in Search(problem, job):
        if holding := proven(problem, bounds):
            return holding
    raise Uncertified()


def bounds_so_far(problem: Problem, values: Floats | None) -> Iterator[Bounds]:
    """Yield what can be claimed, at no further cost, of the values of a method that was stopped."""
    if values is not None and np.isfinite(values).all():
        yield from lyapunov.closed_forms(
            ValueEstimate.of(problem, values, problem.greedy(values)[1])
        )


class Search:
    """Iterating yields bounds in the order of preference, so the caller takes the first that holds.

    Those that meet the aim of `accuracy.excess` come as they are found. The others are held back
    until nothing better is left to try.
    """

    def __init__(self, problem: Problem, job: Job, start: Floats | None = None) -> None:
        self.problem, self.job, self.values = problem, job, start
        self._held: list[tuple[float, Bounds]] = []
        self._least_excess = np.inf

    def __iter__(self) -> Iterator[Bounds]:
        problem = self.problem
        if not problem.n_undecided:
            values = problem.terminal_values
            yield Bounds(values, values, values, problem.first_policy())
            return
        yield from self._in_doubles()
        yield from self._release(accuracy.has_relative_accuracy)
        if problem.is_flat and any(self._is(accuracy.is_acceptable, b) for _, b in self._held):
            yield from self._in_decimals(tuning.OPTIONAL_DECIMAL_OPERATIONS)
        yield from self._release(accuracy.is_acceptable)
        yield from self._in_decimals(tuning.DECIMAL_OPERATIONS)
        yield from (bounds for _, bounds in self._held)

    def _release(self, is_enough: accuracy.Criterion) -> Iterator[Bounds]:
        for entry in [each for each in self._held if self._is(is_enough, each[1])]:
            self._held = [each for each in self._held if each is not entry]
            yield entry[1]

    def _is(self, criterion: accuracy.Criterion, bounds: Bounds) -> bool:
        return criterion(self.problem, bounds.values, errors_of(bounds), self.job.tol)

    def _excess(self, bounds: Bounds) -> float:
        return accuracy.excess(self.problem, bounds.values, errors_of(bounds), self.job.tol)

    def _in_doubles(self) -> Iterator[Bounds]:
        """Run the method with ever smaller residuals, and then solve for what they leave."""
        estimate = None
        for _ in range(tuning.ROUNDS):
            tolerance = Tolerance.of(self.problem, self._level, self.values)
            try:
                iterate = improve(self.problem, self.values, tolerance, self.job)
            except NearlyImproper as stall:
                self._give_up_digits(stall.values)
                yield from self._bracketed(stall.values, self.job, is_close=False)
                continue
            if not np.isfinite(iterate.values).all():
                return
            estimate, tolerance = self._estimate(iterate, tolerance)
            self.values, self._least_excess = estimate.values, np.inf
            yield from self._around(estimate, iterate, tolerance)
            is_exact = (estimate.residual <= 4 * EXACT * np.abs(self.values)).all()
            if is_exact or self._level <= EXACT:
                break
            if not self.problem.is_flat and self._lacks_only_unprovable_digits():
                break
            self._level /= 4 * max(self._least_excess, 1) if self._least_excess < np.inf else 1e3
        if estimate and self.problem.is_flat:
            yield from self._refined(estimate)

    def _lacks_only_unprovable_digits(self) -> bool:
        """Whether the bounds are acceptable, and the rounding of products, which is relative to the
        largest value, rules out the digits of the smallest.
        """
        if not (self._held and self._is(accuracy.is_acceptable, best := self._held[0][1])):
            return False
        problem, tol, sizes = self.problem, self.job.tol, np.abs(best.values)
        return bool(tol * sizes[~problem.decided].min() < backup_rounding(problem) * sizes.max())

    def first_estimate(self) -> ValueEstimate:
        """Return values and a policy as good as the first that would be put to the proof."""
        tolerance = Tolerance.of(self.problem, self._level)
        return self._estimate(improve(self.problem, None, tolerance, self.job), tolerance)[0]

    @cached_property
    def _level(self) -> float:
        """Return the residual that is likely to keep the error within the job's tolerance."""
        problem = self.problem
        decay = 0 if has_sparse_rewards(problem) else 1 - problem.discount
        level = self.job.tol / 4 * max(decay, 1 / self._likely_steps)
        is_dense = self.job.n_states <= tuning.DENSE_STATES and self.job.method == "auto"
        return min(level, EXACT) if is_dense else level

    @property
    def _likely_steps(self) -> float:
        return max(tuning.LIKELY_STEPS, 3 * math.sqrt(self.problem.n_undecided))

    def _estimate(
        self, iterate: MethodResult, tolerance: Tolerance
    ) -> tuple[ValueEstimate, Tolerance]:
        """Return the values with a policy, and the residual tolerance that they now meet.

        A small problem gets exact values, and the first of tied actions.
        """
        problem, job, values = self.problem, self.job, iterate.values
        if job.n_states > tuning.TIE_STATES:
            policy = problem.greedy(values)[1] if iterate.policy is None else iterate.policy
            return ValueEstimate.of(problem, values, policy, iterate.residual), tolerance
        exact = Tolerance.of(problem, min(EXACT, job.tol), values)
        if not iterate.is_exact and problem.n_undecided > tuning.DENSE_STATES:
            estimate, has_ties = ValueEstimate.breaking_ties(
                problem, values, Tolerance(2 * job.tol)
            )
            if not has_ties:
                return estimate, tolerance
        if not iterate.is_exact:
            values = polish(problem, values, exact, job)
        return ValueEstimate.breaking_ties(problem, values, exact)[0], exact

    def _around(
        self, estimate: ValueEstimate, iterate: MethodResult | None, tolerance: Tolerance
    ) -> Iterator[Bounds]:
        job = self.job
        yield from self._offer(lyapunov.closed_forms(estimate))
        if iterate and iterate.lyapunov:
            yield from self._offer(lyapunov.from_method(estimate, iterate.lyapunov))
            if self._least_excess < tuning.NEAR_MISS:
                return
        # No Lyapunov function makes up for residuals that are larger than an error may be.
        if not estimate.residual.max() <= estimate.widest(job.tol) / 4:
            return
        if plateaus.has_plateaus(estimate):
            self.problem = replace(self.problem, has_plateaus=True)
            values = estimate.values.astype(float)
            yield from self._bracketed(values, job.auxiliary("proving the bound"), is_close=True)
        yield from self._offer(lyapunov.from_residuals(estimate, tolerance, job))

    def _offer(self, found: Iterable[Bounds]) -> Iterator[Bounds]:
        for bounds in found:
            if (excess := self._excess(bounds)) <= 1:
                yield bounds
            elif excess < np.inf:
                self._least_excess = min(self._least_excess, excess)
                self._held.append((excess, bounds))
                self._held.sort(key=lambda entry: entry[0])

    def _bracketed(self, values: Floats, job: Job, *, is_close: bool) -> Iterator[Bounds]:
        """Yield bounds for plateaus, and narrower ones if the policy is too slow for the first."""
        share = max(self._level * tuning.PLATEAU_SHARE, tuning.PLATEAU_COST)
        for _ in range(tuning.ROUNDS):
            bounds = plateaus.bracket(self.problem, values, share, job, is_close=is_close)
            if tuning.NEAR_MISS**2 < self._excess(bounds) < np.inf:
                self._give_up_digits(bounds.values)
            yield from self._offer([bounds])
            self.values, excess = bounds.values, self._excess(bounds)
            if not 1 < excess < np.inf:
                return
            values, share, is_close = bounds.values, share / (4 * excess), True

    def _give_up_digits(self, values: Floats) -> None:
        """Ask only for absolute accuracy, as small values may rest on nearly improper policies."""
        size = float(np.clip(np.abs(values).max(), TINY, 1.0))
        self.problem = replace(self.problem, least_size=size, has_plateaus=True)

    def _refined(self, estimate: ValueEstimate) -> Iterator[Bounds]:
        """Take a step of iterative refinement, with the residuals and the sum in long doubles."""
        problem, job, values = self.problem, self.job, estimate.values.astype(np.longdouble)
        rewards = residuals(problem, values)[0].astype(float)
        remainder = replace(problem.with_rewards(rewards), terminal_values=np.zeros(len(values)))
        remainder, pairs = remainder.keeping(
            rewards > -estimate.widest(job.tol) - estimate.residual.max()
        )
        aim = Tolerance.of(problem, job.tol / 4, estimate.values).at(estimate.values)
        tolerance = Tolerance(aim * max(1 - problem.discount, self._likely_steps**-3) / 8)
        rest = improve(remainder, np.zeros(len(values)), tolerance, job.auxiliary("refining"))
        if np.isfinite(rest.values).all():
            policy = remainder.greedy(rest.values)[1] if rest.policy is None else rest.policy
            refined = ValueEstimate.of(problem, values + rest.values, pairs[policy])
            yield from self._around(refined, None, tolerance)

    def _in_decimals(self, operations: int) -> Iterator[Bounds]:
        problem, job = self.problem, self.job
        values = problem.terminal_values if self.values is None else self.values
        policy = make_proper(problem, problem.greedy(values)[1])
        for bounds in decimals.sum_bounds(problem, policy, operations, job):
            if not np.isfinite(bounds.values).all():
                raise Unproven("the values are too large for doubles")
            errors = errors_of(bounds)
            is_final = (errors <= np.maximum(job.tol, EXACT * np.abs(bounds.values))).all()
            if self._is(accuracy.has_relative_accuracy, bounds):
                job.using("elimination")
                if is_final or problem.reward_errors is not None or problem.probability_error:
                    yield bounds
            if self._is(accuracy.is_acceptable, bounds):
                self._held.insert(0, (np.inf, bounds))
