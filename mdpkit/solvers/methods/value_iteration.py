"""Value iteration, and modified policy iteration (Puterman and Shin, 1978), with span bounds."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from mdpkit.core.types import Floats, Ints
from mdpkit.solvers import tuning
from mdpkit.solvers.accuracy import Tolerance
from mdpkit.solvers.job import Job
from mdpkit.solvers.methods.anderson import Anderson
from mdpkit.solvers.methods.iterate import Convergence, MethodResult
from mdpkit.solvers.methods.propagation import propagate
from mdpkit.solvers.operators.base import Extremes
from mdpkit.solvers.problem import Problem


def value_iteration(
    problem: Problem, values: Floats | None, tolerance: Tolerance, job: Job
) -> MethodResult:
    """Repeat synchronous Bellman backups."""
    job.using("value-iteration")
    is_hopeless = _needs_more_than(tuning.HOPELESS_BACKUPS, problem)
    return _Iteration(problem, values, tolerance, job).run(0, is_hopeless)


def modified_policy_iteration(
    problem: Problem, values: Floats | None, tolerance: Tolerance, job: Job
) -> MethodResult:
    """Follow each backup with sweeps over the rows of its greedy policy."""
    job.using("modified-policy-iteration")
    sweeps = _most_sweeps(problem)
    is_hopeless = _needs_more_than(tuning.HOPELESS_BACKUPS // sweeps, problem)
    return _Iteration(problem, values, tolerance, job).run(sweeps, is_hopeless)


def while_mixing(
    problem: Problem, values: Floats | None, tolerance: Tolerance, job: Job, *, probing: bool
) -> MethodResult:
    """Run modified policy iteration with Anderson acceleration, while its sweeps converge quickly.

    When `probing`, it stops at once if the first sweeps gain little beyond the discount.
    """
    if problem.is_relative:
        # Relative value iteration (White, 1963) needs no discount, which would distort the bias.
        problem = replace(problem, discount=1.0)
    if problem.is_flat:
        iteration = _FlatAccelerated(problem, values, tolerance, job)
        iteration.probing = probing
        iterate = iteration.run(
            _most_sweeps(problem), lambda run: run.rounds > tuning.MIXING_ROUNDS
        )
    else:
        sweeps = (tuning.ANDERSON_STRIDE - 1) * problem.operator.has_cheap_sweeps
        is_slow = partial(_has_stalled, problem, 1 + sweeps)
        iterate = _FactoredAccelerated(problem, values, tolerance, job).run(sweeps, is_slow)
    if iterate.converged:
        job.using("modified-policy-iteration")
    return iterate


def _has_stalled(problem: Problem, products: int, run: Convergence) -> bool:
    """With absorption the residual may stay level for a whole episode, and then fall at once."""
    trial = tuning.LIKELY_STEPS if problem.is_absorbing else tuning.MIXING_ROUNDS
    return products * run.rounds > trial and products * run.rounds_left > tuning.MIXING_SWEEPS


def _needs_more_than(rounds: int, problem: Problem) -> Callable[[Convergence], bool]:
    """The rate says little until values have had the time to propagate through all states."""
    grace = min(2 * problem.n_states + 200, rounds)
    return lambda run: run.rounds > grace and run.rounds + run.rounds_left > rounds


def _most_sweeps(problem: Problem) -> int:
    """Return how many sweeps over a policy's rows cost about as much as eight backups."""
    operator = problem.operator
    sweep = operator.size * operator.n_states / operator.n_pairs
    return 8 * round((operator.size + tuning.CALL_COST) / (sweep + tuning.CALL_COST)) + 8


class _Iteration:
    _residual: float | None = None
    """The last backup's largest residual, if that is within the tolerance of every state."""

    def __init__(
        self, problem: Problem, start: Floats | None, tolerance: Tolerance, job: Job
    ) -> None:
        self.problem, self.tolerance, self.job = problem, tolerance, job
        self.values = (problem.terminal_values if start is None else start).copy()
        self.previous, self.policy = np.empty_like(self.values), problem.first_policy()
        self._may_have_core = (
            problem.is_flat and problem.operator.is_large and not problem.is_absorbing
        )

    def run(self, sweeps: int, is_hopeless: Callable[[Convergence], bool]) -> MethodResult:
        """Alternate a backup with up to `sweeps` sweeps over its policy's rows."""
        run, chain = Convergence(), None
        while True:
            self.job.spend(1, self.values, run.done)
            before = self.policy.copy() if sweeps else None
            moved = self._backup(self.problem)
            self.job.keep(self.values, self.policy)
            factor = self._finish(moved)
            if factor <= 1:
                return MethodResult(self.values, policy=self.policy, residual=self._residual)
            run.record(factor)
            if np.isnan(factor) or is_hopeless(run):
                return MethodResult(self.values, converged=False)
            self._damp()
            if sweeps:
                changed = np.flatnonzero(before != self.policy)
                switched = len(changed) / len(self.policy)
                is_narrow = self.problem.is_flat and 0 < switched <= tuning.NARROW_SHARE
                if is_narrow and run.rounds_left > tuning.SLOW_ROUNDS:
                    least = (moved.most_change - moved.least_change) / 100
                    propagate(self.problem, self.values, self.policy, changed, least)
                    changed = np.flatnonzero(before != self.policy)
                goal = max(factor * min(tuning.FORCING, switched if run.rounds > 1 else 1), 0.5)
                if not self._evaluate(chain := self._chain(chain, changed), sweeps, goal):
                    return MethodResult(self.values, converged=False)

    def _chain(self, last: Problem | None, changed: Ints) -> Problem:
        """Return the policy's chain, in the memory of the `last` one where that is possible."""
        problem, pairs = self.problem, self.policy.take(changed)
        if last and not len(changed):
            return last
        if (
            last
            and problem.is_flat
            and (rows := problem.rows.switch_rows(last.rows, changed, pairs))
        ):
            rewards = last.rewards.copy()
            rewards[changed] = problem.rewards.take(pairs)
            return replace(last, operator=rows, rewards=rewards)
        return problem.chain(self.policy)

    def _backup(self, problem: Problem) -> Extremes:
        moved = problem.backup(self.values, self.previous, self.policy)
        self.values, self.previous = self.previous, self.values
        return moved

    def _measure(self, moved: Extremes) -> tuple[float, float, float]:
        """Return the residual in units of the least and of the greatest tolerance, after the shift
        of all values to the middle of MacQueen's bounds; and that shift.
        """
        residual, shift = max(moved.most_change, -moved.least_change), 0.0
        # Kept iterates are for teaching, and should be seen to converge by themselves.
        may_shift = not self.problem.is_absorbing and self.job.iterates is None
        if may_shift:
            middle, discount = (moved.most_change + moved.least_change) / 2, self.problem.discount
            residual = moved.most_change - middle
            shift = middle * discount / (1 - discount) if discount < 1 else 0.0
        least, most = self.tolerance.between(moved.least_value + shift, moved.most_value + shift)
        if may_shift and most < tuning.ALIKE_TOLERANCES * least:
            most = least
        self._residual = residual if residual <= least else None
        return residual / least, residual / most, shift

    def _finish(self, moved: Extremes) -> float:
        """Return the residual in units of the tolerance. At 1 or less, the values are final."""
        most, least, shift = self._measure(moved)
        if most <= 1:
            self.values += shift
            return most
        if not least <= 1:
            return least
        factor = np.max(np.abs(self.values - self.previous) / self.tolerance.at(self.previous))
        if factor <= 1:
            # The last backup may have carried a residual into a state that tolerates less.
            self.values = self.previous
        return float(factor)

    def _damp(self) -> None:
        """Take half a step, which is Schweitzer's aperiodicity transformation."""
        if self.problem.is_nearly_undiscounted:
            self.values += self.previous
            self.values /= 2

    def _evaluate(self, chain: Problem, sweeps: int, goal: float) -> bool:
        """Sweep until the residual is `goal` times the tolerance. Return False to give up."""
        run = Convergence()
        while True:
            self.job.spend(0, self.values)
            most, least, _ = self._measure(self._backup(chain))
            run.record(factor := least if least > 1 else most)
            if factor <= goal:
                return True
            if run.rounds >= sweeps:
                return self._may_go_on(run)
            if not self._between_sweeps(chain, run):
                return False
            if run.rounds == 2 and self._may_have_core and run.rounds_left > tuning.SLOW_ROUNDS:
                self._evaluate_core(chain, sweeps, goal)

    def _may_go_on(self, run: Convergence) -> bool:
        return True

    def _between_sweeps(self, chain: Problem, run: Convergence) -> bool:
        return True

    def _evaluate_core(self, chain: Problem, sweeps: int, goal: float) -> None:
        """Where a policy leads to few states, as one that resets does, sweep only those."""
        is_core = np.zeros(chain.n_states, bool)
        is_core[chain.rows.indices] = True
        saving = chain.n_states // int(np.count_nonzero(is_core))
        self._may_have_core = saving >= 8
        if self._may_have_core:
            core = np.flatnonzero(is_core)
            inner = chain.among(core, self.values)
            tolerance = Tolerance(np.min(self.tolerance.floor), self.tolerance.relative)
            iteration = _Iteration(inner, self.values[core], tolerance, self.job.auxiliary())
            iteration._evaluate(inner, sweeps * min(saving, 32), goal / 4)
            self.values[core] = iteration.values


class _FlatAccelerated(_Iteration):
    """A sweep costs no more than a pass over the values, so only every few iterates are mixed."""

    probing = False

    @cached_property
    def _anderson(self) -> Anderson:
        return Anderson(self.problem, tuning.FLAT_ANDERSON_DEPTH)

    def _may_go_on(self, run: Convergence) -> bool:
        return run.rounds_left <= tuning.MIXING_SWEEPS

    def _between_sweeps(self, chain: Problem, run: Convergence) -> bool:
        if self.probing and run.rounds == tuning.MIXING_PROBE:
            self.probing = False
            return run.rate > 1 - chain.discount + tuning.LEAST_MIXING
        if run.rounds % tuning.ANDERSON_STRIDE == 0 and run.rate < tuning.ANDERSON_RATE:
            self._anderson.record(self.previous, self.values)
            self._anderson.mix(self.values)
        return True


class _FactoredAccelerated(_Iteration):
    """A product is dear, so all iterates are mixed, and no policy is evaluated beyond its worth."""

    @cached_property
    def _anderson(self) -> Anderson:
        return Anderson(self.problem, tuning.ANDERSON_DEPTH)

    def _backup(self, problem: Problem) -> Extremes:
        if self._anderson.count % tuning.ANDERSON_STRIDE == 0:
            self._anderson.mix(self.values)
        moved = super()._backup(problem)
        self._anderson.record(self.previous, self.values)
        return moved

    def _damp(self) -> None:
        """Mixing the iterates stills an oscillation too."""

    def _evaluate(self, chain: Problem, sweeps: int, goal: float) -> bool:
        is_settled = goal <= 0.5
        return super()._evaluate(chain, sweeps + 3 * tuning.ANDERSON_STRIDE * is_settled, 0.5)
