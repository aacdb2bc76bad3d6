"""Policy iteration in long decimals, for problems on which doubles prove nothing.

Where an episode takes 1e30 steps, no residual that doubles can show is small enough. Here the
equations are solved by an elimination that never subtracts, in ever more digits.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import TypeVar

import numpy as np

from mdpkit.core.types import Ints
from mdpkit.solvers.certificate.residuals import residuals
from mdpkit.solvers.certificate.rounding import convert, in_digits
from mdpkit.solvers.job import Job
from mdpkit.solvers.methods.elimination import Elimination
from mdpkit.solvers.methods.linear import Singular, elimination_cost
from mdpkit.solvers.operators.flat import flat
from mdpkit.solvers.problem import Bounds, Problem, Reals

T = TypeVar("T")


class _Spent(Exception):
    """The operations have run out."""


class _TooFewDigits(Exception):
    """Rounding has made a cycle that loses look like one that pays."""


@dataclass
class _Budget:
    """The multiplications that are left, counted at 100 digits, and the digits in use."""

    job: Job
    left: float
    digits: int = 30

    def spend(self, operations: int) -> None:
        self.left -= operations * max(1, self.digits / 100) ** 1.5
        if self.left < 0:
            raise _Spent
        self.job.spend(0, None)


def sum_bounds(problem: Problem, policy: Ints, operations: int, job: Job) -> Iterator[Bounds]:
    """Yield ever narrower bounds on the values, starting from a proper policy."""

    def attempt(budget: _Budget) -> Bounds:
        values, weights = _iterate(problem, policy, 1 - Decimal(problem.discount), budget)
        return Bounds(values.astype(float), values - weights, values + weights, policy.copy())

    return _in_ever_more_digits(attempt, problem.following(policy), operations, job)


def biases(
    problem: Problem, policy: Ints, origins: Ints, operations: int, job: Job
) -> Iterator[tuple[Reals, Ints]]:
    """Yield the optimal values and policy under discounts that are ever nearer to 1.

    Each state's value is given relative to that of its entry of `origins`.
    """

    def attempt(budget: _Budget) -> tuple[Reals, Ints]:
        values, _ = _iterate(problem, policy, Decimal(10) ** (-budget.digits // 3), budget)
        return values - values[origins], policy.copy()

    return _in_ever_more_digits(attempt, problem.following(policy), operations, job)


def _in_ever_more_digits(
    attempt: Callable[[_Budget], T], chain: Problem, operations: int, job: Job
) -> Iterator[T]:
    flat(chain.operator, "a model that doubles cannot certify")
    # It takes a few eliminations to find the digits that are needed.
    if 4 * elimination_cost(chain) > operations:
        return
    budget = _Budget(job.auxiliary("solving in long decimals"), operations)
    with suppress(_Spent):
        while True:
            budget.digits *= 2
            with suppress(_TooFewDigits, Singular):
                with in_digits(budget.digits):
                    result = attempt(budget)
                yield result


def _iterate(
    problem: Problem, policy: Ints, stopping: Decimal, budget: _Budget
) -> tuple[Reals, Reals]:
    """Improve `policy` in place at discount `1 - stopping`, and return its values and weights.

    Each step earns a bonus far above the errors of the residuals, and the weights, a Lyapunov
    function, are the sum of the bonuses. The policy is optimal with them, so values plus weights
    are an upper bound.
    """
    rows, zeros = problem.rows, _decimals(np.zeros(problem.n_states))
    least_bonus = Decimal(problem.scale or 1).scaleb(-budget.digits // 2)
    budget.spend(20 * rows.size)
    while True:
        chain = _eliminated(problem.following(policy), stopping, budget)
        rewards, ends = _decimals(problem.rewards.take(policy)), _decimals(problem.terminal_values)
        values = chain.values(rewards, ends)
        bonus = least_bonus + 2 * residuals(problem, values, policy)[1]
        weights = chain.values(bonus, zeros)
        budget.spend(12 * rows.size)
        found, errors = residuals(problem, upper := values + weights)
        if problem.discount == 1:
            found -= stopping * (found - convert(problem.rewards, found) + rows.by_pair(upper))
        found += errors
        best = np.maximum.reduceat(found, rows.offsets[:-1])
        is_better = (best > -least_bonus / 2) & ~problem.decided
        if not is_better.any():
            return values, weights
        greedy = rows.first(found == rows.by_pair(best))
        if (is_better & (greedy == policy)).any():
            raise _TooFewDigits
        policy[is_better] = greedy[is_better]


def _eliminated(chain: Problem, stopping: Decimal, budget: _Budget) -> Elimination:
    budget.spend(20 * chain.n_undecided)
    data, indptr = _decimals(chain.rows.data), chain.rows.indptr
    data *= ((1 - stopping) / np.add.reduceat(data, indptr[:-1])).repeat(np.diff(indptr))
    return Elimination(chain, data, stopping, budget.spend)


def _decimals(numbers: Reals) -> Reals:
    exact: Reals = convert(numbers, np.empty(0, object))
    return exact
