"""Synchronous backups: value iteration, and modified policy iteration with span extrapolation."""

from collections.abc import Callable

import numpy as np

from mdpkit.core.types import Floats
from mdpkit.solvers.accuracy import Tolerance
from mdpkit.solvers.bellman.rows import Ceilings, Sweep
from mdpkit.solvers.job import Job
from mdpkit.solvers.methods.offer import Offer
from mdpkit.solvers.methods.pace import Pace
from mdpkit.solvers.methods.policy_rows import PolicyRows
from mdpkit.solvers.methods.spreading import is_narrow, spread
from mdpkit.solvers.problem import Problem

_HOPELESS_BACKUPS = 100_000
_CALL_COST = 20_000
"""The nonzeros that a backup could read in the time that it takes to call it."""

_CREEPING = 12
"""Rounds to go, beyond which it pays to look for a short cut."""

_ALIKE = 1e3
"""Within this ratio, holding all states to the tightest slack costs less than a finer proof."""

_NEARLY_UNDISCOUNTED = 1 - 1e-6
_FORCING = 0.1
"""The share of a backup's residual that sweeps may leave, while the policy is still changing."""


def value_iteration(problem: Problem, values: Floats | None, slack: Tolerance, job: Job) -> Offer:
    job.using("value-iteration")
    return Iteration(problem, values, slack, job).run(0, _patience(problem, _HOPELESS_BACKUPS))


def modified_policy_iteration(
    problem: Problem, values: Floats | None, slack: Tolerance, job: Job
) -> Offer:
    job.using("modified-policy-iteration")
    sweeps = most_sweeps(problem)
    return Iteration(problem, values, slack, job).run(
        sweeps, _patience(problem, _HOPELESS_BACKUPS // sweeps)
    )


def _patience(problem: Problem, rounds: int) -> Callable[[Pace], bool]:
    """Give up after `rounds`, or once news has crossed the model if they won't do."""
    grace = min(2 * problem.n_states + 200, rounds)
    return lambda pace: pace.rounds > grace and pace.rounds + pace.rounds_left > rounds


def most_sweeps(problem: Problem) -> int:
    """How many sweeps over a policy's rows may follow a backup: about eight times its cost."""
    rows = problem.rows
    sweep = rows.size * rows.n_states / rows.n_pairs
    return 8 * round((rows.size + _CALL_COST) / (sweep + _CALL_COST)) + 8


class Iteration:
    def __init__(self, problem: Problem, start: Floats | None, slack: Tolerance, job: Job) -> None:
        self.problem, self.slack, self.job = problem, slack, job
        self.values = problem.prizes.copy() if start is None else start.copy()
        self.previous, self.policy = np.empty_like(self.values), problem.first_policy()
        self.ceilings = Ceilings()
        self.may_have_core = problem.large and problem.is_endless

    def run(self, sweeps: int, is_hopeless: Callable[[Pace], bool]) -> Offer:
        """Alternate a backup with up to `sweeps` sweeps over its policy's rows."""
        pace, rows = Pace(), PolicyRows(self.problem) if sweeps else None
        while True:
            self.job.spend(1, self.values, pace.done)
            before = self.policy.copy() if sweeps else None
            sweep = self._backup(self.problem)
            self.job.keep(self.values, self.policy)
            factor = self._settle(sweep)
            if factor <= 1:
                return Offer(self.values)
            pace.record(factor)
            if np.isnan(factor) or is_hopeless(pace):
                return Offer(self.values, settled=False)
            self._damp()
            if not rows:
                continue
            changed = np.flatnonzero(before != self.policy)
            if is_narrow(self.problem, len(changed)) and pace.rounds_left > _CREEPING:
                least = (sweep.most_change - sweep.least_change) / 100
                spread(self.problem, self.values, self.policy, changed, least, self.job)
            share = len(changed) / len(self.policy) if pace.rounds > 1 else 1.0
            goal = max(factor * min(_FORCING, share), 0.5)
            last = self._follow(rows.of(self.policy), sweeps, goal)
            if last is None:
                return Offer(self.values, settled=False)
            if not len(changed) and self._settle(last) <= 1:
                return Offer(self.values)

    def _backup(self, problem: Problem) -> Sweep:
        ceilings = self.ceilings if problem is self.problem else None
        sweep = problem.backup(self.values, self.previous, self.policy, ceilings)
        self.values, self.previous = self.previous, self.values
        return sweep

    def _measure(self, sweep: Sweep) -> tuple[float, float, float]:
        """The residual in units of the tightest and of the loosest slack, after the best shift
        of all values (MacQueen's), and that shift."""
        residual, shift = max(sweep.most_change, -sweep.least_change), 0.0
        # Kept iterates are for teaching, and should be seen to converge by themselves.
        may_shift = self.problem.is_endless and self.job.iterates is None
        if may_shift:
            middle, discount = (sweep.most_change + sweep.least_change) / 2, self.problem.discount
            residual, shift = sweep.most_change - middle, middle * discount / (1 - discount)
        tightest, loosest = self.slack.between(sweep.least_value + shift, sweep.most_value + shift)
        if may_shift and loosest < _ALIKE * tightest:
            loosest = tightest
        return residual / tightest, residual / loosest, shift

    def _settle(self, sweep: Sweep) -> float:
        """How many times too large the residual is. If at most 1, the values are final."""
        most, least, shift = self._measure(sweep)
        if most <= 1:
            self.values += shift
            return most
        if not least <= 1:
            return least
        return float(np.max(np.abs(self.values - self.previous) / self.slack.at(self.values)))

    def _damp(self) -> None:
        """Half steps still the swing of a periodic chain, where no discount is there to do it."""
        problem = self.problem
        if problem.discount > _NEARLY_UNDISCOUNTED and problem.is_endless:
            self.values += self.previous
            self.values /= 2

    def _follow(self, chain: Problem, sweeps: int, goal: float) -> Sweep | None:
        """The last of up to `sweeps` sweeps over a policy's rows, or None if they are too slow."""
        pace = Pace()
        while True:
            sweep = self._backup(chain)
            most, least, _ = self._measure(sweep)
            pace.record(factor := least if least > 1 else most)
            if factor <= goal:
                return sweep
            if not self.tend(chain, pace, is_last := pace.rounds >= sweeps):
                return None
            if is_last:
                return sweep
            if pace.rounds == 2 and self.may_have_core and pace.rounds_left > _CREEPING:
                self._follow_core(chain, sweeps, goal)

    def tend(self, chain: Problem, pace: Pace, is_last: bool) -> bool:
        """Step in after a sweep that has not reached its goal. False gives up."""
        return True

    def _follow_core(self, chain: Problem, sweeps: int, goal: float) -> None:
        """Where a policy leads to few states, as one that resets does, sweep only those."""
        is_core = np.zeros(chain.n_states, bool)
        is_core[chain.rows.indices] = True
        saving = chain.n_states // int(np.count_nonzero(is_core))
        self.may_have_core = saving >= 8
        if self.may_have_core:
            core = np.flatnonzero(is_core)
            inner = chain.among(core, self.values)
            slack = Tolerance(np.min(self.slack.floor), self.slack.relative)
            iteration = Iteration(inner, self.values[core], slack, self.job)
            iteration._follow(inner, sweeps * min(saving, 32), goal / 4)
            self.values[core] = iteration.values
