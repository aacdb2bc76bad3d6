"""Topological Gauss-Seidel value iteration (Dai and Goldsmith, 2007).

A strong component is solved before those that lead to it. Within a large one, sweeps keep to a
window that fits the cache, and that slides away from the sources as its front converges. A
component that converges slowly goes to policy iteration.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from mdpkit.core.loops import bind_loop, run_loop
from mdpkit.core.rows import offsets_of
from mdpkit.core.types import Floats, Ints
from mdpkit.core.workers import Stopped, interruptible
from mdpkit.solvers import tuning
from mdpkit.solvers.accuracy import ROUNDING, Tolerance
from mdpkit.solvers.job import Job
from mdpkit.solvers.methods import sweep_loops
from mdpkit.solvers.methods.iterate import Convergence, MethodResult, NearlyImproper
from mdpkit.solvers.methods.ordering import sweep_order, value_sources
from mdpkit.solvers.methods.policy_iteration import policy_iteration
from mdpkit.solvers.methods.sweep_loops import Lanes, Packed
from mdpkit.solvers.problem import Problem


def gauss_seidel(
    problem: Problem, values: Floats | None, tolerance: Tolerance, job: Job
) -> MethodResult:
    """Back up the states in place, in the order in which values propagate."""
    return _Sweeper(problem, values, tolerance, job, sweeps=0).run()


def accelerated_gauss_seidel(
    problem: Problem, values: Floats | None, tolerance: Tolerance, job: Job
) -> MethodResult:
    """Follow each such round with sweeps over the policy's rows, and with an Anderson step."""
    sweeps = int(np.clip(2.5 * problem.operator.n_pairs / problem.n_states + 0.5, 4, 20))
    return _Sweeper(problem, values, tolerance, job, sweeps=sweeps).run()


class _Allowance(NamedTuple):
    """A `Tolerance` as the loops read it, and how many times that each step earns as a bonus."""

    floors: Floats
    relative: float
    rounding: float = ROUNDING
    bonus: float = 0.0


class _Sweeper:
    """One run of Gauss-Seidel, over a copy of the rows that is packed in the order of the sweeps.

    States go by their place in that order. `patience` is the rounds that a component may take.
    """

    def __init__(
        self, problem: Problem, start: Floats | None, tolerance: Tolerance, job: Job, *, sweeps: int
    ) -> None:
        job.using("gauss-seidel")
        job.spend(0, start)
        rows, sources = problem.rows, value_sources(problem)
        self.problem, self.job, self.has_sources = problem, job, bool(sources.any())
        self.sweeps = sweeps, sweeps * (3 if self.has_sources else 1)
        self.patience = _patience(problem, sweeps, self.has_sources)
        self.compiled = rows.is_large or rows.size > tuning.INTERPRETED_SWEEP_SIZE
        self.order, self.components = sweep_order(problem, sources)
        lanes, self.packed, self.reaches = _pack(problem, self.order)
        n = len(self.order)
        self.values = np.zeros(n) if start is None else start.take(self.order)
        self.choices, history = np.empty(n, np.int32), tuple(np.zeros((3, n)))
        chosen = _empty(self.packed[0], n, min(n * max(rows.longest, 2), len(self.packed[3])))
        state = self.packed, chosen, self.choices, lanes, self.values, history
        self._run_sweeps = bind_loop(sweep_loops.sweep, self.compiled, *state)
        self._run_guess = bind_loop(sweep_loops.guess, self.compiled, self.packed, self.values)
        floor = tolerance.floor
        floors = floor.take(self.order) if isinstance(floor, np.ndarray) else np.full(n, floor)
        self.allowance = _Allowance(floors, tolerance.relative)
        # Values should start low: from above, a policy loops until they have all counted down.
        self.guessed = 0 if start is None and problem.payoff_range[0] < 0 else n
        self.slow_components, self.work = 0, 0.0

    def run(self) -> MethodResult:
        try:
            converged = self._solve_all()
        except Stopped as stop:
            raise Stopped(str(stop), None if self.job.is_auxiliary else self._result()) from None
        result = MethodResult(self._result(), converged)
        if self.slow_components:
            # Sweeps alone could not find the values, and would not find a Lyapunov function either.
            return result
        policy = self.problem.first_policy()
        policy[self.order] += self.choices
        return result._replace(policy=policy, lyapunov=self._lyapunov)

    def _lyapunov(self) -> Floats | None:
        """Return what the values gain if each step earns a bonus of a few times the tolerance.

        That is a Lyapunov function, or None if the sweeps stall. It overwrites `self.values`.
        """
        plain, (floors, relative, rounding, _) = self.values.copy(), self.allowance
        self.allowance = _Allowance(4 * floors, 4 * relative, 4 * rounding, bonus=2.0)
        self.job, self.guessed = self.job.auxiliary("proving the bound"), len(plain)
        self.slow_components = tuning.SLOW_COMPONENTS
        if not self._solve_all():
            return None
        weights = np.zeros(self.problem.n_states)
        weights[self.order] = self.values - plain
        return weights

    def _result(self) -> Floats:
        values = self.problem.terminal_values.copy()
        values[self.order] = self.values
        return values

    def _solve_all(self) -> bool:
        (offsets, indptr, *_), firsts = self.packed, self.components
        shared = np.flatnonzero(np.diff(firsts) > 1)
        sizes = indptr[offsets[firsts[shared + 1]]] - indptr[offsets[firsts[shared]]]
        begin = 0
        for large in shared[sizes > tuning.SMALL_COMPONENT].tolist():
            if not (
                self._solve_small(begin, large) and self._solve_large(*self._span(large, large + 1))
            ):
                return False
            begin = large + 1
        return self._solve_small(begin, len(firsts) - 1)

    def _span(self, begin: int, end: int) -> tuple[int, int]:
        return self.components.item(begin), self.components.item(end)

    def _solve_small(self, begin: int, end: int) -> bool:
        first, stop = self._span(begin, end)
        if stop - first > end - begin:
            self._guess(first, stop, stop)
        rounds = 0, min(2 * self.patience, 5_000 if self.compiled else 1_000)
        while begin < end:
            solved, _, worst = self._sweep(self.components[begin : end + 1], rounds)
            begin += solved
            if worst:
                if not self._solve_slow(*self._span(begin, begin + 1)):
                    return False
                begin += 1
        return True

    def _solve_large(self, first: int, stop: int) -> bool:
        reach = int((self.reaches[first:stop] - np.arange(first, stop, dtype=np.int32)).max())
        width, trial = max(tuning.WINDOW_DEPTH * reach, 1000), self._trial_rounds(reach)
        while 2 * width < stop - first and self.has_sources and not self.problem.has_plateaus:
            if self._slide(first, stop, width, reach, trial):
                return True
            width *= 3
        self._guess(first, stop, stop)
        run, whole = Convergence(), np.array([first, stop], np.int32)
        while not self._is_stuck(run, trial):
            solved, _, worst = self._sweep(whole, (run.rounds, run.rounds + 1))
            if solved:
                return True
            run.record(worst)
        return self._solve_slow(first, stop)

    def _trial_rounds(self, reach: int) -> int:
        """Return the rounds before their rate is judged: about what a few LUs would cost."""
        problem, rounds = self.problem, max(tuning.TRIAL_ROUNDS, self.patience // 50)
        if problem.terminal_values.any() and not self.allowance.bonus:
            depth = 2 * reach * problem.n_states // problem.operator.n_pairs
            # On a plateau, policy iteration does far worse than usual.
            rounds = max(rounds, depth * (4 if problem.has_plateaus else 1))
        return min(rounds, 2 * self.patience)

    def _slide(self, first: int, stop: int, width: int, reach: int, trial: int) -> bool:
        """Pass a window over a component, as far as it will go. Return whether nothing moved."""
        is_still, run, mark, front = True, Convergence(), first, first
        while front < stop and not self._is_stuck(run, trial):
            back = min(front + width, stop)
            self._guess(front, back, min(back + reach, stop))
            # What still moves can disturb the states just behind it, so the front may fall back.
            window = np.array([max(first, front - reach), back], np.int32)
            solved, front, worst = self._sweep(window, (0, 1))
            is_still &= bool(solved)
            if front > mark + width // 2:
                run, mark = Convergence(), front
            run.record(worst)
        return is_still

    def _is_stuck(self, run: Convergence, trial: int) -> bool:
        if run.rounds < trial or run.rounds + run.rounds_left <= self.patience:
            return False
        is_wide = trial > self._trial_rounds(0) and not self.problem.has_plateaus
        if is_wide and self.allowance.relative and self.problem.may_be_nearly_improper:
            raise NearlyImproper(self._result())
        return True

    def _sweep(self, blocks: Ints, rounds: tuple[int, int]) -> tuple[int, int, float]:
        """Run the rounds `range(*rounds)` on each block `blocks[i]:blocks[i + 1]` of the order.

        Return the blocks solved, the first state that still moves, and the largest residual.
        """
        # An Anderson step may overshoot, and on a plateau nothing undoes that.
        extrapolates = self.sweeps[0] > 0 and not self.problem.has_plateaus
        plan = self.allowance, blocks, rounds, self.sweeps, extrapolates, tuning.CALL_BUDGET
        work = len(self.packed[3]) * int(blocks[1] - blocks[0]) // len(self.values)
        solved, improved, moving, worst = interruptible(work, self._run_sweeps, *plan)
        # An iteration is as much improving as one sweep over all states.
        before, self.work = self.work, self.work + improved / len(self.values)
        self.job.spend(
            math.ceil(self.work) - math.ceil(before), self._result, moving / len(self.values)
        )
        return solved, moving, worst

    def _guess(self, first: int, stop: int, beyond: int) -> None:
        """Give first values up to `stop`, and fresh stand-ins from there to `beyond`."""
        if self.guessed < stop:
            problem, first = self.problem, max(first, self.guessed)
            lowest = (
                problem.payoff_range[0] / (1 - problem.discount)
                if problem.discount < 1
                else -np.inf
            )
            work = problem.operator.size * (beyond - first) // len(self.values)
            interruptible(work, self._run_guess, first, beyond, float(lowest))
            self.guessed = stop

    def _solve_slow(self, first: int, stop: int) -> bool:
        """Solve a slow component by policy iteration, unless there have been too many."""
        self.slow_components += 1
        if self.slow_components > tuning.SLOW_COMPONENTS:
            return False
        part = self.problem.among(self.order[first:stop], self._result())
        (floors, relative, *_), outside = self.allowance, (0, part.n_states - (stop - first))
        start = part.terminal_values + np.pad(self.values[first:stop], outside)
        tolerance = Tolerance(np.pad(floors[first:stop], outside, "edge"), relative)
        self.values[first:stop] = policy_iteration(part, start, tolerance, self.job).values[
            : stop - first
        ]
        return True


def _patience(problem: Problem, sweeps: int, has_sources: bool) -> int:
    if not sweeps:
        return tuning.HOPELESS_BACKUPS // 5
    if problem.is_nearly_undiscounted:
        # No number of sweeps would do, but policy iteration's incomplete LU gains by the order.
        return 1
    return (tuning.SWEEPS_WITH_SOURCES if has_sources else tuning.SWEEPS_WITHOUT_SOURCES) // sweeps


def _empty(offsets: Ints, n_rows: int, size: int) -> Packed:
    indptr = np.zeros(n_rows + 1, np.int32)
    return offsets, indptr, np.empty(size, np.int32), np.empty(size), np.empty(n_rows)


def _pack(problem: Problem, order: Ints) -> tuple[Lanes, Packed, Ints]:
    """Copy the states of `order`, in that order; also return the furthest place that each leads to.

    All rows are padded to one length, if that is short and at most doubles them.
    """
    rows, n = problem.rows, len(order)
    width = max(rows.longest, 2)
    is_padded = width <= tuning.PADDED_WIDTH and width * rows.n_pairs <= min(
        2 * rows.size, 2**31 - 1
    )
    lanes = (0,) * width * is_padded
    places, reaches = np.full(problem.n_states, n, np.int32), np.empty(n, np.int32)
    places[order] = np.arange(n, dtype=np.int32)
    offsets = offsets_of(np.diff(rows.offsets).take(order))
    if lanes:
        packed = _empty(offsets, offsets[-1], offsets[-1] * width)
    else:
        starts = offsets_of(np.diff(rows.indptr.take(rows.offsets)).take(order))
        packed = _empty(offsets, offsets[-1], starts[-1])
        packed[1][offsets] = starts
    model = (*rows.arrays, problem.rewards), problem.discount, problem.terminal_values
    rows.over_states(
        partial(
            run_loop, sweep_loops.pack, rows.is_compiled, *model, places, lanes, packed, reaches
        )
    )
    return lanes, packed, reaches
