"""Policy iteration in long decimals, for models on which doubles prove nothing.

Where an episode takes 1e30 steps, no residual that doubles can show is small enough. Here every
reward is raised by a bonus far above the rounding, so that the raised problem's values are an upper
bound with room to spare, and the same policy's values with the bonus taken off are a lower bound.
"""

from __future__ import annotations

import decimal
import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.solvers.job import Job
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.structure.reachability import ending

Decimals: TypeAlias = NDArray[Any]

_OPERATIONS = 20_000_000
"""The most multiplications to spend, counted at 100 digits: some ten seconds."""


class _Spent(Exception):
    """The operations have run out."""


class _TooShort(Exception):
    """These digits are too few."""


@dataclass(frozen=True, eq=False)
class Bounds:
    """The optimum lies between `lower` and `upper`; any policy of `choices` earns `lower`."""

    lower: Decimals
    upper: Decimals
    choices: Mask
    leak: Decimal

    def is_finer_than(self, tol: float) -> bool:
        return bool((self.upper - self.lower).max() <= tol)

    def overflows(self) -> bool:
        return bool(np.isinf([float(max(self.lower.max(), -self.upper.min(), 0))]).any())


def as_doubles(lower: Decimals, upper: Decimals) -> tuple[Floats, Floats]:
    """Values and errors whose intervals hold those from `lower` to `upper`."""
    values = ((lower + upper) / 2).astype(float)
    errors = ((upper - lower) / 2).astype(float) * (1 + EPSILON) + EPSILON * np.abs(values)
    return values, errors + np.finfo(float).tiny


def narrowing(
    problem: Problem, values: Floats, job: Job, *, vanishing: bool = False
) -> Iterator[Bounds]:
    """Ever tighter bounds, starting from the policy of `values`, while operations last.

    With `vanishing`, the discount is not the problem's, but ever nearer to 1.
    """
    budget = _Budget(job.aside("solving in long decimals"))
    policy = problem.greedy(values)[1]
    policy = policy if vanishing else ending(problem, policy)
    while True:
        budget.digits *= 2
        context = decimal.Context(budget.digits, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)
        try:
            with decimal.localcontext(context):
                bounds = _Attempt(problem, budget, vanishing).solve(policy)
        except _TooShort:
            continue
        except _Spent:
            return
        yield bounds


@dataclass
class _Budget:
    job: Job
    digits: int = 30
    left: float = _OPERATIONS

    def spend(self, operations: int) -> None:
        self.left -= operations * max(1, self.digits / 100) ** 1.5
        if self.left < 0:
            raise _Spent
        self.job.spend(0, None, 1 - self.left / _OPERATIONS)


def _decimals(values: Floats) -> Decimals:
    return np.array([Decimal(value) for value in values.tolist()], object)


class _Attempt:
    """The problem in one precision, which must be the current decimal context's."""

    def __init__(self, problem: Problem, budget: _Budget, vanishing: bool) -> None:
        rows, self.problem, self.budget = problem.rows, problem, budget
        budget.spend(5 * rows.size)
        self.leak = (
            Decimal(10) ** (-budget.digits // 3) if vanishing else 1 - Decimal(problem.discount)
        )
        data = _decimals(rows.data)
        scales = (1 - self.leak) / np.add.reduceat(data, rows.indptr[:-1])
        self.data = data * np.repeat(scales, np.diff(rows.indptr))
        self.rewards, self.prizes = _decimals(problem.rewards), _decimals(problem.prizes)
        self.size = Decimal(max(np.abs(problem.payoffs)) or 1)
        self.bonus = self.size.scaleb(-budget.digits // 2)
        self.doubts = _decimals(problem.doubts)

    def solve(self, policy: Ints) -> Bounds:
        problem, rows = self.problem, self.problem.rows
        while True:
            values, room = self._evaluate(policy)
            self._check_rounding(values, room)
            gaps = self._gaps(values + room) + self.doubts + self.bonus
            better = (gaps > self.bonus / 2) & problem.free_pairs
            if not better.any():
                break
            best = np.maximum.reduceat(gaps, rows.offsets[:-1])
            pairs = np.flatnonzero(better & (gaps == rows.by_pair(best)))
            policy = policy.copy()
            policy[rows.owners[pairs]] = pairs
        choices = (self._gaps(values - room) - self.doubts > self.bonus / 4) & problem.free_pairs
        if not (rows.states_of(choices) | problem.fixed).all():
            raise _TooShort
        return Bounds(values - room, values + room, choices, self.leak)

    def _gaps(self, values: Decimals) -> Decimals:
        rows = self.problem.rows
        self.budget.spend(rows.size)
        means = np.add.reduceat(self.data * values[rows.indices], rows.indptr[:-1])
        gaps: Decimals = self.rewards + means - rows.by_pair(values)
        return gaps

    def _check_rounding(self, values: Decimals, room: Decimals) -> None:
        """Make sure that no gap can be off by a quarter of the bonus."""
        largest = self.size + np.abs(values).max() + room.max()
        terms = self.problem.rows.longest + 5
        if 4 * terms * largest.scaleb(1 - self.budget.digits) >= self.bonus / 4:
            raise _TooShort

    def _evaluate(self, policy: Ints) -> tuple[Decimals, Decimals]:
        """By state: the policy's values, and what the bonus and the doubts add up to under it."""
        rows, fixed = self.problem.rows, self.problem.fixed.tolist()
        self.budget.spend(20 * self.problem.n_free)
        equations = {}
        for state in np.flatnonzero(~self.problem.fixed).tolist():
            pair = policy[state]
            equation = _Equation({}, self.leak, self.rewards[pair], self.bonus + self.doubts[pair])
            entries = slice(rows.indptr[pair], rows.indptr[pair + 1])
            for other, chance in zip(
                rows.indices[entries].tolist(), self.data[entries], strict=True
            ):
                if fixed[other]:
                    equation.exit += chance
                    equation.reward += chance * self.prizes[other]
                elif other != state:
                    equation.chances[other] = equation.chances.get(other, 0) + chance
            equations[state] = equation
        values, room = self.prizes.copy(), np.full(rows.n_states, Decimal(0))
        for state in reversed(_eliminate(equations, self.budget)):
            equation = equations[state]
            values[state] = equation.solve(equation.reward, values)
            room[state] = equation.solve(equation.room, room)
        return values, room


@dataclass(slots=True)
class _Equation:
    """A state's way out: `chances` of other free states and of an `exit`, and what it earns."""

    chances: dict[int, Decimal]
    exit: Decimal
    reward: Decimal
    room: Decimal

    def leaving(self) -> Decimal:
        # A sum, not one minus the chance of staying: nothing cancels, however near 1 it is.
        return sum(self.chances.values(), self.exit)

    def solve(self, earned: Decimal, values: Decimals) -> Decimal:
        earned = sum((chance * values[other] for other, chance in self.chances.items()), earned)
        return earned / self.leaving()


def _eliminate(equations: dict[int, _Equation], budget: _Budget) -> list[int]:
    """Substitute each equation into those that use it, cheapest first, and return the order."""
    users: dict[int, set[int]] = {state: set() for state in equations}
    for state, equation in equations.items():
        for other in equation.chances:
            users[other].add(state)
    order, heap = [], [(0, state) for state in equations]
    while heap:
        expected, state = heapq.heappop(heap)
        equation = equations[state]
        if (cost := len(users[state]) * (len(equation.chances) + 4)) > expected:
            heapq.heappush(heap, (cost, state))
            continue
        budget.spend(cost)
        if not (leaving := equation.leaving()):
            raise _TooShort  # The bonus has made a losing cycle pay.
        for user in users[state]:
            _substitute(equation, equations[user], equations[user].chances.pop(state) / leaving)
            equations[user].chances.pop(user, None)
        for other in equation.chances:
            users[other] |= users[state]
            users[other] -= {state, other}
        order.append(state)
    return order


def _substitute(source: _Equation, target: _Equation, share: Decimal) -> None:
    target.exit += share * source.exit
    target.reward += share * source.reward
    target.room += share * source.room
    for other, chance in source.chances.items():
        target.chances[other] = target.chances.get(other, 0) + share * chance
