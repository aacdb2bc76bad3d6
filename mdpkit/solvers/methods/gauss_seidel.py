"""Gauss-Seidel sweeps over a copy of the model that is laid out in the order of the sweeps.

A component is settled before those that lead to it. Within a large one, sweeps keep to a window
that fits the cache and slides on as its front settles. One that is slow goes to policy iteration.
"""

import os

import math
from functools import partial

import numpy as np

from mdpkit.core.rows import offsets_of
from mdpkit.solvers.bellman.rows import Rows
from mdpkit.solvers.workers import in_parts, interruptible
from mdpkit.core.types import Floats, Ints
from mdpkit.solvers.accuracy import ROUNDING, Tolerance
from mdpkit.solvers.job import Job, Stopped
from mdpkit.solvers.methods import sweep_loops
from mdpkit.solvers.methods.ordering import sweep_order
from mdpkit.solvers.methods.pace import Pace
from mdpkit.solvers.methods.policy_iteration import policy_iteration
from mdpkit.solvers.methods.sweep_loops import Lanes, Packed
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.running import needs_compiling, run_loop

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


def _empty(offsets: Ints, n_rows: int, size: int) -> Packed:
    return offsets, np.zeros(n_rows + 1, np.int32), np.empty(size, np.int32), np.empty(size), np.empty(n_rows)


def _lanes(rows: Rows) -> Lanes:
    """Pad all rows to one length, if that is short and wastes little."""
    if rows.size > 4 * rows.n_pairs:
        return ()
    width = max(rows.longest, 2)
    return (0,) * width if width <= 4 and width * rows.n_pairs <= min(2 * rows.size, 2**31 - 1) else ()


def _pack(problem: Problem, order: Ints, lanes: Lanes) -> tuple[Packed, Ints]:
    rows, n = problem.rows, len(order)
    places, reaches = np.full(problem.n_states, n, np.int32), np.empty(n, np.int32)
    places[order] = np.arange(n, dtype=np.int32)
    offsets = offsets_of(np.diff(rows.offsets)[order])
    starts = offsets * len(lanes) if lanes else offsets_of(np.diff(rows.indptr[rows.offsets])[order])
    packed = _empty(offsets, offsets[-1], starts[-1])
    packed[1][offsets] = starts
    model = rows.offsets, rows.indptr, rows.indices, rows.data, problem.rewards
    arguments = model, problem.discount, problem.prizes, places, lanes, packed, reaches
    in_parts(partial(run_loop, sweep_loops.pack, needs_compiling(rows), *arguments), problem.n_states, rows.size)
    return packed, reaches


class _Sweeper:
    def __init__(
        self, problem: Problem, start: Floats | None, slack: Tolerance, job: Job, sweeps: int
    ) -> None:
        job.using("gauss-seidel")
        job.spend(0, start)
        self.problem, self.slack, self.job, self.sweeps = problem, slack, job, sweeps
        self.order, self.bounds = sweep_order(problem)
        self.lanes = _lanes(problem.rows)
        self.packed, self.reaches = _pack(problem, self.order, self.lanes)
        n = len(self.order)
        self.policy = _empty(self.packed[0], n, len(self.packed[3]))
        self.values = np.zeros(n) if start is None else start[self.order]
        self.floors = np.broadcast_to(slack.floor, problem.n_states)[self.order]
        self.guessed = 0 if start is None and problem.payoffs[0] < 0 else n
        self.lowest = problem.payoffs[0] / (1 - problem.discount) if problem.discount < 1 else -np.inf
        self.history = np.zeros(n), np.zeros(n), np.zeros(n)
        self.compiled = needs_compiling(problem.rows)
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

    def _sweep(self, bounds: Ints, rounds: tuple[int, int]) -> tuple[int, int, float]:
        """Blocks settled, and the first state that still moves, with how many times too much."""
        slack = self.floors, self.slack.relative, ROUNDING
        arguments = self.packed, self.policy, self.lanes, self.values, self.history, slack, bounds, rounds
        settled, improved, moving, worst = run_loop(sweep_loops.sweep, self.compiled, *arguments, self.sweeps, _CALL_BUDGET)
        # An iteration is as much improving as one sweep over all states.
        before, self.work = self.work, self.work + improved / len(self.values)
        self.job.spend(math.ceil(self.work) - math.ceil(before), None, moving / len(self.values))
        return settled, moving, worst

    def _guess(self, first: int, stop: int, beyond: int) -> None:
        """Give first values up to `stop`, and fresh stand-ins from there to `beyond`."""
        if self.guessed < stop:
            arguments = self.packed, self.values, max(first, self.guessed), beyond, self.lowest
            work = self.problem.rows.size * (beyond - first) // len(self.values)
            interruptible(work, run_loop, sweep_loops.guess, self.compiled, *arguments)
            self.guessed = stop

    def _settle_small(self, begin: int, end: int) -> bool:
        rounds = 10_000 // (self.sweeps + 1) if self.problem.large else 1000
        first, stop = self.bounds[[begin, end]].tolist()
        if stop - first > end - begin:
            self._guess(first, stop, stop)
        while begin < end:
            settled, _, worst = self._sweep(self.bounds[begin : end + 1], (0, rounds))
            begin += settled
            if worst:
                if not self._rescue(*self.bounds[begin : begin + 2].tolist()):
                    return False
                begin += 1
        return True

    def _settle_large(self, first: int, stop: int) -> bool:
        reach = int((self.reaches[first:stop] - np.arange(first, stop, dtype=np.int32)).max())
        width = max(_WINDOW_DEPTH * reach, 1000)
        while 2 * width < stop - first:
            if self._slide(first, stop, width, reach):
                return True
            width *= 2
        self._guess(first, stop, stop)
        pace = Pace()
        while not self._is_stuck(pace):
            settled, _, worst = self._sweep(np.array([first, stop], np.int32), (pace.rounds, pace.rounds + 1))
            if os.environ.get("V"): print(first, stop, worst)
            if settled:
                return True
            pace.record(worst)
        return self._rescue(first, stop)

    def _slide(self, front: int, stop: int, width: int, reach: int) -> bool:
        """Pass a window over a component, as far as it will go. True if nothing moved."""
        still, pace, mark = True, Pace(), front
        while front < stop and not self._is_stuck(pace):
            back = min(front + width, stop)
            self._guess(front, back, min(back + reach, stop))
            settled, front, worst = self._sweep(np.array([front, back], np.int32), (0, 1))
            if os.environ.get("V"): print(front, back, worst)
            still &= bool(settled)
            if front > mark + width // 2:
                pace, mark = Pace(), front
            pace.record(worst)
        return still

    def _is_stuck(self, pace: Pace) -> bool:
        patience = _PATIENCE * (11 / (self.sweeps + 1)) ** 2
        return pace.rounds >= patience // 8 and pace.rounds + pace.rounds_left > patience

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
