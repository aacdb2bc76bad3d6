"""Gauss-Seidel sweeps, in the order in which news travels.

A component is settled before those that lead to it. Within a large one, sweeps keep to a window
that fits the cache and slides away from the sources as its front settles. A component that is slow
goes to policy iteration.
"""

import math
from collections.abc import Iterator

import numpy as np

from mdpkit.core.types import Floats, Ints
from mdpkit.solvers.accuracy import ROUNDING, Tolerance
from mdpkit.solvers.job import Job, Stopped
from mdpkit.solvers.methods import packing, sweep_loops
from mdpkit.solvers.methods.offer import Offer
from mdpkit.solvers.methods.ordering import sweep_order
from mdpkit.solvers.methods.pace import Pace
from mdpkit.solvers.methods.policy_iteration import policy_iteration
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.running import run_loop
from mdpkit.solvers.workers import interruptible

_WINDOW_DEPTH = 30
"""A window's width in moves against the order. What lies beyond it hardly affects its front."""

_SMALL_BLOCK = 30_000
"""Nonzeros up to which components are settled many to a call."""

_CALL_BUDGET = 20_000_000
"""Nonzeros to read in one call, which then returns in time for Ctrl-C."""

_INTERPRETED_SIZE = 1_000
"""Nonzeros that Python can sweep hundreds of times before numba would have loaded."""

_RESCUES = 50
"""Slow components that are solved one by one, before all are solved together."""


def gauss_seidel(problem: Problem, values: Floats | None, slack: Tolerance, job: Job) -> Offer:
    return _Sweeper(problem, values, slack, job, sweeps=0, patience=20_000).run()


def ordered_sweeps(problem: Problem, values: Floats | None, slack: Tolerance, job: Job) -> Offer:
    """Gauss-Seidel, with extrapolation, and sweeps over the policy's rows at twice its own cost."""
    sweeps = int(np.clip(2.5 * problem.rows.n_pairs / problem.n_states + 0.5, 4, 20))
    # News that has no source travels every way, and then equations soon beat sweeps.
    patience = (2000 if problem.sources.any() else 400) // sweeps
    return _Sweeper(problem, values, slack, job, sweeps=sweeps, patience=patience).run()


class _Sweeper:
    """States go by their place in the order. `patience` is the rounds that a block may need."""

    def __init__(
        self,
        problem: Problem,
        start: Floats | None,
        slack: Tolerance,
        job: Job,
        *,
        sweeps: int,
        patience: int,
    ) -> None:
        job.using("gauss-seidel")
        job.spend(0, start)
        self.problem, self.job, self.sweeps, self.patience = problem, job, sweeps, patience
        self.compiled, self.lanes = (
            problem.rows.size > _INTERPRETED_SIZE or problem.large,
            packing.lanes_for(problem.rows),
        )
        self.order, self.bounds = sweep_order(problem)
        self.packed, self.reaches = packing.pack(problem, self.order, self.lanes)
        n = len(self.order)
        self.policy = packing.empty(
            self.packed[0], n, min(n * max(problem.rows.longest, 2), len(self.packed[3]))
        )
        self.values = np.zeros(n) if start is None else start.take(self.order)
        self.history = np.zeros(n), np.zeros(n), np.zeros(n)
        floors = (
            np.full(n, slack.floor)
            if np.ndim(slack.floor) == 0
            else np.take(slack.floor, self.order)
        )
        self.slack = floors, slack.relative, ROUNDING, 0.0
        # Values should start low: from above, a policy loops until they have all counted down.
        self.guessed = 0 if start is None and problem.payoffs[0] < 0 else n
        self.rescues, self.work = 0, 0.0

    def run(self) -> Offer:
        try:
            settled = self._settle_all()
        except Stopped as stop:
            raise self.job.stopped(str(stop), self._result()) from None
        values = self._result()
        # Where sweeps alone could not find the values, they would not find the weights either.
        return Offer(values, settled) if self.rescues else Offer(values, weights=self._weights)

    def _weights(self) -> Iterator[Floats]:
        """What the values gain if each step earns a few slacks more, where sweeps can tell."""
        settled, (floors, relative, rounding, _) = self.values.copy(), self.slack
        self.slack = 4 * floors, 4 * relative, 4 * rounding, 2.0
        self.job, self.rescues, self.guessed = self.job.aside(), _RESCUES, len(settled)
        if self._settle_all():
            weights = np.zeros(self.problem.n_states)
            weights[self.order] = self.values - settled
            yield weights

    def _result(self) -> Floats:
        values = self.problem.prizes.copy()
        values[self.order] = self.values
        return values

    def _settle_all(self) -> bool:
        offsets, indptr, *_ = self.packed
        shared = np.flatnonzero(np.diff(self.bounds) > 1)
        sizes = indptr[offsets[self.bounds[shared + 1]]] - indptr[offsets[self.bounds[shared]]]
        begin = 0
        for block in shared[sizes > _SMALL_BLOCK].tolist():
            if not (
                self._settle_small(begin, block)
                and self._settle_large(*self._span(block, block + 1))
            ):
                return False
            begin = block + 1
        return self._settle_small(begin, len(self.bounds) - 1)

    def _span(self, begin: int, end: int) -> tuple[int, int]:
        return self.bounds.item(begin), self.bounds.item(end)

    def _settle_small(self, begin: int, end: int) -> bool:
        first, stop = self._span(begin, end)
        if stop - first > end - begin:
            self._guess(first, stop, stop)
        rounds = 0, min(2 * self.patience, 5_000 if self.compiled else 1_000)
        while begin < end:
            settled, _, worst = self._sweep(self.bounds[begin : end + 1], rounds)
            begin += settled
            if worst:
                if not self._rescue(*self._span(begin, begin + 1)):
                    return False
                begin += 1
        return True

    def _settle_large(self, first: int, stop: int) -> bool:
        reach = int((self.reaches[first:stop] - np.arange(first, stop, dtype=np.int32)).max())
        width = max(_WINDOW_DEPTH * reach, 1000)
        while 2 * width < stop - first and self.problem.sources.any():
            if self._slide(first, stop, width, reach):
                return True
            width *= 3
        self._guess(first, stop, stop)
        pace, bounds = Pace(), np.array([first, stop], np.int32)
        while not self._is_stuck(pace):
            settled, _, worst = self._sweep(bounds, (pace.rounds, pace.rounds + 1))
            if settled:
                return True
            pace.record(worst)
        return self._rescue(first, stop)

    def _slide(self, first: int, stop: int, width: int, reach: int) -> bool:
        """Pass a window over a component, as far as it will go. True if nothing moved."""
        still, pace, mark, front = True, Pace(), first, first
        while front < stop and not self._is_stuck(pace):
            back = min(front + width, stop)
            self._guess(front, back, min(back + reach, stop))
            # What still moves can unsettle the states just behind it, so the front may fall back.
            window = np.array([max(first, front - reach), back], np.int32)
            settled, front, worst = self._sweep(window, (0, 1))
            still &= bool(settled)
            if front > mark + width // 2:
                pace, mark = Pace(), front
            pace.record(worst)
        return still

    def _is_stuck(self, pace: Pace) -> bool:
        return (
            pace.rounds >= max(25, self.patience // 50)
            and pace.rounds + pace.rounds_left > self.patience
        )

    def _sweep(self, bounds: Ints, rounds: tuple[int, int]) -> tuple[int, int, float]:
        """Blocks settled, and the first state that still moves, with how many times too much."""
        state = self.packed, self.policy, self.lanes, self.values, self.history, self.slack
        plan = bounds, rounds, self.sweeps, _CALL_BUDGET
        work = len(self.packed[3]) * int(bounds[1] - bounds[0]) // len(self.values)
        settled, improved, moving, worst = interruptible(
            work, run_loop, sweep_loops.sweep, self.compiled, *state, *plan
        )
        # An iteration is as much improving as one sweep over all states.
        before, self.work = self.work, self.work + improved / len(self.values)
        self.job.spend(math.ceil(self.work) - math.ceil(before), None, moving / len(self.values))
        return settled, moving, worst

    def _guess(self, first: int, stop: int, beyond: int) -> None:
        """Give first values up to `stop`, and fresh stand-ins from there to `beyond`."""
        if self.guessed < stop:
            problem, first = self.problem, max(first, self.guessed)
            lowest = (
                problem.payoffs[0] / (1 - problem.discount) if problem.discount < 1 else -np.inf
            )
            arguments = self.packed, self.values, first, beyond, lowest
            work = problem.rows.size * (beyond - first) // len(self.values)
            interruptible(work, run_loop, sweep_loops.guess, self.compiled, *arguments)
            self.guessed = stop

    def _rescue(self, first: int, stop: int) -> bool:
        """Solve a slow component by policy iteration, unless there have been too many."""
        self.rescues += 1
        if self.rescues > _RESCUES:
            return False
        part = self.problem.among(self.order[first:stop], self._result())
        floors, relative, *_ = self.slack
        outside = 0, part.n_states - (stop - first)
        start = part.prizes + np.pad(self.values[first:stop], outside)
        slack = Tolerance(np.pad(floors[first:stop], outside, "edge"), relative)
        self.values[first:stop] = policy_iteration(part, start, slack, self.job).values[
            : stop - first
        ]
        return True
