"""Gauss-Seidel sweeps over a copy of the model that is laid out in the order of the sweeps.

A component is settled before those that lead to it. Within a large one, sweeps keep to a window
that fits the cache and slides on as its front settles. One that is slow goes to policy iteration.
"""

import os

import numpy as np

from mdpkit.core.types import Floats, Ints
from mdpkit.solvers.accuracy import ROUNDING, Tolerance
from mdpkit.solvers.job import Job, Stopped
from mdpkit.solvers.methods import sweep_loops
from mdpkit.solvers.methods.ordering import sweep_order
from mdpkit.solvers.methods.pace import Pace
from mdpkit.solvers.methods.policy_iteration import policy_iteration
from mdpkit.solvers.methods.sweep_loops import Packed
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.running import needs_compiling, run_loop, run_over

_POLICY_SWEEPS = int(os.environ.get("K", 10))
_WINDOW_DEPTH = int(os.environ.get("D", 30))
_CAUTION = float(os.environ.get("C", 2))
_PATIENCE = int(os.environ.get("P", 150))
_SMALL_BLOCK = 30_000
"""Nonzeros of a component that is settled in one call, with its neighbours."""

_CALL_BUDGET = 20_000_000
_RESCUES = 50
"""Slow components that are solved one by one, before all are solved together."""


def gauss_seidel(
    problem: Problem, values: Floats | None, slack: Tolerance, job: Job
) -> tuple[Floats, bool]:
    return _Sweeper(problem, values, slack, job, 0).run()


def ordered_sweeps(
    problem: Problem, values: Floats | None, slack: Tolerance, job: Job
) -> tuple[Floats, bool]:
    """Gauss-Seidel, with cheap sweeps over the policy's rows after each improvement."""
    return _Sweeper(problem, values, slack, job, _POLICY_SWEEPS).run()


def _empty(n_states: int, n_rows: int, size: int) -> Packed:
    offsets, indptr = np.zeros(n_states + 1, np.int32), np.zeros(n_rows + 1, np.int32)
    return offsets, indptr, np.empty(size + 1, np.int32), np.empty(size + 1), np.empty(n_rows)


def _pack(problem: Problem, order: Ints) -> tuple[Packed, Ints]:
    rows, n = problem.rows, len(order)
    width = int(np.diff(rows.indptr).max())
    width *= width * rows.n_pairs <= min(1.5 * rows.size, 2**31 - 2)
    places, reaches = np.full(problem.n_states, n, np.int32), np.empty(n, np.int32)
    places[order] = np.arange(n, dtype=np.int32)
    model = rows.offsets, rows.indptr, rows.indices, rows.data, problem.rewards
    packed = _empty(n, rows.n_pairs, max(rows.size, width * rows.n_pairs))
    arguments = problem.discount, problem.prizes, order, places, width, packed, reaches
    run_over(sweep_loops.pack, rows, model, *arguments)
    return packed, reaches


class _Sweeper:
    def __init__(
        self, problem: Problem, start: Floats | None, slack: Tolerance, job: Job, sweeps: int
    ) -> None:
        job.using("gauss-seidel")
        job.spend(0, start)
        self.problem, self.slack, self.job, self.sweeps = problem, slack, job, sweeps
        self.order, self.bounds = sweep_order(problem)
        self.packed, self.reaches = _pack(problem, self.order)
        n = len(self.order)
        self.policy = _empty(0, n, len(self.packed[3]))
        self.values = np.zeros(n) if start is None else start[self.order]
        self.floors = np.broadcast_to(slack.floor, problem.n_states)[self.order]
        self.guessed = 0 if start is None and problem.payoffs[0] < 0 else n
        self.rescues = 0
        self.work = 0.0

    def run(self) -> tuple[Floats, bool]:
        offsets, indptr = self.packed[:2]
        bounds = self.bounds
        sizes = np.diff(indptr[offsets[bounds]])
        large = np.flatnonzero((sizes > _SMALL_BLOCK) & (np.diff(bounds) > 1))
        try:
            begin = 0
            for block in [*large.tolist(), len(sizes)]:
                if not self._settle_small(begin, block) or (
                    block < len(sizes)
                    and not self._settle_large(*bounds[block : block + 2].tolist())
                ):
                    return self._result(), False
                begin = block + 1
        except Stopped as stop:
            stop.values = None if self.job.is_aside else self._result()
            raise
        return self._result(), True

    def _result(self) -> Floats:
        values = self.problem.prizes.copy()
        values[self.order] = self.values
        return values

    def _sweep(self, bounds: Ints, rounds: int) -> tuple[int, int, float]:
        """Blocks settled, and the first state that still moves, with how many times too much."""
        slack = self.floors, self.slack.relative, ROUNDING
        arguments = self.packed, self.policy, self.values, slack, bounds, rounds, self.sweeps
        settled, spent, moving, worst = run_loop(
            sweep_loops.sweep, needs_compiling(self.problem.rows), *arguments, _CALL_BUDGET
        )
        # An iteration is as much improving as one sweep over all states.
        before = self.work
        self.work += spent * int(bounds[max(settled, 1)] - bounds[0]) / len(self.values)
        whole = int(np.ceil(self.work) - np.ceil(before))
        self.job.spend(whole, None, moving / len(self.values))
        return settled, moving, worst

    def _guess(self, first: int, stop: int) -> None:
        if self.guessed < stop:
            arguments = self.packed, self.values, max(first, self.guessed), stop, _CAUTION
            run_over(sweep_loops.guess, self.problem.rows, *arguments)
            self.guessed = stop

    def _settle_small(self, begin: int, end: int) -> bool:
        rounds = 10_000 // (self.sweeps + 1) if self.problem.large else 1000
        while begin < end:
            settled, _, worst = self._sweep(self.bounds[begin : end + 1], rounds)
            begin += settled
            if worst:
                if not self._rescue(*self.bounds[begin : begin + 2].tolist()):
                    return False
                begin += 1
        return True

    def _settle_large(self, first: int, stop: int) -> bool:
        bandwidth = int((self.reaches[first:stop] - np.arange(first, stop, dtype=np.int32)).max())
        width = max(_WINDOW_DEPTH * bandwidth, 1000)
        while True:
            moved = self._slide(first, stop, width if 2 * width < stop - first else stop - first)
            if moved is None:
                self._guess(first, stop)
                return self._rescue(first, stop)
            if not moved or 2 * width >= stop - first:
                return True
            width *= 2

    def _slide(self, front: int, stop: int, width: int) -> bool | None:
        """One pass of a window: whether anything moved, or None if the window is stuck."""
        moved, pace, mark = False, Pace(), front
        whole = width >= stop - front
        while front < stop:
            back = min(front + width, stop)
            self._guess(front, back)
            settled, moving, worst = self._sweep(np.array([front, back], np.int32), 1)
            if os.environ.get("V"):
                print(front, back, worst)
            moved |= not settled
            front = moving if settled or not whole else front
            if front > mark + width // 2:
                pace, mark = Pace(), front
            pace.record(worst)
            if (
                pace.rounds >= _PATIENCE // 8
                and pace.rounds + pace.rounds_left > _PATIENCE * (11 / (self.sweeps + 1)) ** 2
            ):
                return None
        return moved

    def _rescue(self, first: int, stop: int) -> bool:
        """Solve a slow component by policy iteration."""
        self.rescues += 1
        if self.rescues > _RESCUES:
            return False
        states, values = self.order[first:stop], self._result()
        part = self.problem.among(states, values)
        start = part.prizes.copy()
        start[: len(states)] = values[states]
        floors = np.pad(self.floors[first:stop], (0, part.n_states - len(states)), mode="edge")
        solved, _ = policy_iteration(part, start, Tolerance(floors, self.slack.relative), self.job)
        self.values[first:stop] = solved[: len(states)]
        return True
