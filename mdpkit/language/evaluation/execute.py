"""This module executes statements on a batch. A draw repeats rows, and equal rows merge."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mdpkit import limits
from mdpkit.core.grouping import group, sums_by
from mdpkit.core.rows import EPSILON, LEAST_PROBABILITY
from mdpkit.core.types import Floats
from mdpkit.language import program as core
from mdpkit.language.evaluation import arithmetic, budget
from mdpkit.language.evaluation.arithmetic import number, truth
from mdpkit.language.evaluation.budget import TooLarge
from mdpkit.language.evaluation.distributions import (
    DISTRIBUTIONS,
    as_probability,
    remainder,
    without_rounding,
)
from mdpkit.language.evaluation.evaluate import evaluate, evaluate_as
from mdpkit.language.evaluation.faults import EvaluationError
from mdpkit.language.evaluation.rows import ORIGIN, Rows
from mdpkit.language.evaluation.values import Value, column, columns_of, interleave, require, take

WEIGHT = "#weight"
"""The slot of a row's probability, given its origin."""

EARNED = "#earned"
"""The slot of what a row has earned, if rewards are itemized."""

Watcher = Callable[[core.Assign, Value], None]


class Ledger(NamedTuple):
    """What a run records besides the expected reward.

    Attributes:
        tallies: The names of the amounts to sum.
        itemized: Whether each row carries its own reward, in place of that expectation.
        watch: It is told of each assignment to a state variable.
    """

    tallies: tuple[str, ...] = ()
    itemized: bool = False
    watch: Watcher | None = None


class Execution:
    """One execution of statements on `rows`, each of which is an origin.

    By origin, `rewards` and `tallies` are expectations, and `absolute_rewards` is that of the sum
    of the absolute values behind `rewards`.
    """

    def __init__(self, rows: Rows, ledger: Ledger) -> None:
        self.rows = rows.renumbered().bind({WEIGHT: np.float64(1), EARNED: np.float64(0)})
        self.ledger = ledger
        self.rewards: Floats = np.zeros(rows.size)
        self.absolute_rewards: Floats = np.zeros(rows.size)
        self.tallies = {name: np.zeros(rows.size) for name in ledger.tallies}
        self.stopped: list[Rows] = []
        self._always = (ORIGIN, WEIGHT, EARNED)
        self._budget = budget.current()
        self._merge_from = 4 * max(rows.size, 64)
        self._branchings: Any = 0
        self._earns = 0

    @property
    def rounding(self) -> Any:
        """By origin, a bound on the error of `rewards`, relative to `absolute_rewards`.

        It is measured from the exact mean of the itemized rewards. Each row that a draw makes costs
        at most half an epsilon in a product and in a sum, here and in the itemized run, and two
        more in its distribution's distance from 1. Each amount is added once in either run, where
        a sum that cancels may lose two more.
        """
        return 4 * EPSILON * (self._branchings + self._earns)

    def block(self, statements: core.Block, rows: Rows) -> Rows:
        """Return the rows that reach the end of the statements."""
        for statement in statements:
            if not rows.size:
                break
            try:
                self._budget.spend(rows.size)
                rows = _STATEMENTS[type(statement)](self, statement, rows)
            except EvaluationError as error:
                raise error.locate(statement.at, rows[ORIGIN]) from None
        return rows

    def _assign(self, node: core.Assign, rows: Rows) -> Rows:
        value = evaluate(node.value, rows)
        if variable := rows.world.space.variables.get(node.slot):
            value = variable.accept(value)
            if self.ledger.watch:
                self.ledger.watch(node, value)
        return rows.bind({node.slot: value})

    def _draw(self, node: core.Draw, rows: Rows) -> Rows:
        arguments = [evaluate(argument, rows) for argument in node.arguments]
        index, values, probabilities = DISTRIBUTIONS[node.distribution](rows.size, *arguments)
        is_first = not isinstance(rows[WEIGHT], np.ndarray) and rows[WEIGHT] == 1
        weights = probabilities if is_first else take(rows[WEIGHT], index) * probabilities
        self._branch(rows, sums_by(index, None, rows.size))
        return rows.take(index).bind({node.slot: values, WEIGHT: weights})

    def _branch(self, rows: Rows, counts: Value) -> None:
        self._branchings = self._branchings + self._by_origin(counts, rows)

    def _earn(self, node: core.Earn, rows: Rows) -> Rows:
        amount = np.asarray(evaluate_as(number, node.amount, rows))[()]
        for name in self.tallies.keys() & node.tallies:
            self.tallies[name] += self._by_origin(amount * rows[WEIGHT], rows)
            if not np.isfinite(self.tallies[name]).all():
                arithmetic.finite(self.tallies[name].take(rows[ORIGIN]))
        if not node.weight:
            return rows
        amount = np.multiply(amount, node.weight, dtype=np.float64)
        if self.ledger.itemized:
            earned = rows[EARNED]
            is_first = not isinstance(earned, np.ndarray) and earned == 0
            return rows.bind({EARNED: amount + 0.0 if is_first else arithmetic.add(earned, amount)})
        self._earns += 1
        weighted = amount * rows[WEIGHT]
        expected = self._by_origin(weighted, rows)
        mixed = isinstance(amount, np.ndarray) and amount.min() < 0 < amount.max()
        self.rewards += expected
        self.absolute_rewards += self._by_origin(abs(weighted), rows) if mixed else abs(expected)
        return rows

    def _by_origin(self, amounts: Value, rows: Rows) -> Any:
        if rows[ORIGIN] is self.rows[ORIGIN]:
            return amounts
        return sums_by(rows[ORIGIN], column(amounts, rows.size), self.rows.size)

    def _require(self, node: core.Require, rows: Rows) -> Rows:
        values = (evaluate(value, rows) for value in node.values)
        require(evaluate(node.test, rows), node.message, *values)
        return rows

    def _stop(self, _: core.Stop, rows: Rows) -> Rows:
        self.stopped.append(rows.only(self._always))
        return rows.where(False)

    def _if(self, node: core.If, rows: Rows) -> Rows:
        parts, indices = [], []
        left = rows
        positions: Any = None
        for test, body in node.arms:
            holds = True if test is None else evaluate_as(truth, test, left)
            count = np.count_nonzero(holds) if isinstance(holds, np.ndarray) else left.size * holds
            if count == left.size:
                parts.append(self.block(body, left))
                indices.append(positions)
                break
            if count:
                sides = np.flatnonzero(holds), np.flatnonzero(~holds)
                taken, positions = sides if positions is None else (positions[s] for s in sides)
                parts.append(self.block(body, rows.take(taken)))
                indices.append(taken)
                left = rows.take(positions)
        if not node.in_place or len(parts) == 1:
            return rows.join(parts, (*node.keep, *self._always))
        changed = (*node.keep, EARNED) if self.ledger.itemized else node.keep
        return rows.bind({s: interleave([part[s] for part in parts], indices) for s in changed})

    def _chance(self, node: core.Chance, rows: Rows) -> Rows:
        probabilities = [evaluate_as(as_probability, head, rows) for head, _ in node.arms if head]
        if len(probabilities) < len(node.arms):
            probabilities.append(remainder(*probabilities))
        probabilities = without_rounding(probabilities)
        self._branch(rows, len(probabilities))
        parts, count = [], 0
        for probability, (_, body) in zip(probabilities, node.arms, strict=True):
            part = rows.bind({WEIGHT: rows[WEIGHT] * probability}).where(probability > 0)
            parts.append(self.block(body, part))
            count += parts[-1].size
            self._budget.hold(limits.OUTCOMES, count, "one step")
        return rows.join(parts, (*node.keep, *self._always))

    def _while(self, node: core.While, rows: Rows) -> Rows:
        done, count, left = [], 0, rows
        rounds_left = np.inf if node.counted else limits.WHILE_ROUNDS.value
        while left.size:
            goes_on = evaluate_as(truth, node.test, left)
            if (leaving := left.where(~goes_on)).size:
                done.append(leaving.only((*node.keep, *self._always)))
                count += leaving.size
                self._budget.hold(limits.OUTCOMES, count, "one step")
            if (left := left.where(goes_on)).size:
                if (rounds_left := rounds_left - 1) < 0:
                    raise TooLarge(limits.WHILE_ROUNDS, "this `while` can go on and on: it")
                self._budget.count_round()
                left = self.block(node.body, left)
                left = left.only((*node.carry, *self._always)) if left.size else left
        return rows.join(done, (*node.keep, *self._always))

    def _merge(self, node: core.Merge, rows: Rows) -> Rows:
        slots = (ORIGIN, *sorted(node.keep), EARNED)
        rows = rows.only((*slots, WEIGHT))
        if rows.size <= self._merge_from:
            return rows
        groups = group(columns_of(tuple(rows[slot] for slot in slots)), rows.size)
        weights = np.maximum(groups.sums(column(rows[WEIGHT], rows.size)), LEAST_PROBABILITY)
        # Merging costs about as much as a few draws, so unless it has just paid well, it waits
        # until the rows have multiplied.
        has_paid = 3 * len(weights) < rows.size
        self._merge_from = 4 * max(self.rows.size if has_paid else len(weights), 64)
        return rows.take(groups.firsts).only(slots).bind({WEIGHT: weights})


_STATEMENTS: dict[type, Callable[[Execution, Any, Rows], Rows]] = {
    core.Assign: Execution._assign,
    core.Draw: Execution._draw,
    core.Earn: Execution._earn,
    core.Require: Execution._require,
    core.Stop: Execution._stop,
    core.If: Execution._if,
    core.Chance: Execution._chance,
    core.While: Execution._while,
    core.Merge: Execution._merge,
}
