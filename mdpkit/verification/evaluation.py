"""Expressions that ask about the solution. The language evaluates all their ordinary parts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from mdpkit.core.types import Mask
from mdpkit.language import program as core
from mdpkit.language.lowering.liveness import reads
from mdpkit.language.running import lists
from mdpkit.language.running.arithmetic import number
from mdpkit.language.running.evaluate import evaluate
from mdpkit.language.running.faults import Fault
from mdpkit.language.running.functions import FUNCTIONS
from mdpkit.language.running.rows import ORIGIN, Rows
from mdpkit.language.running.values import Lists, Value, column, is_list, item_rows, spread
from mdpkit.verification import intervals, queries
from mdpkit.verification.intervals import Interval, around
from mdpkit.verification.reductions import OF_LISTS
from mdpkit.verification.solved import Solved

T = TypeVar("T")
Result: TypeAlias = Value
"""An `Interval`, or an ordinary value."""

_COMPARISONS = (*intervals.COMPARISONS, "in")


class Evaluator:
    """It works on a batch of `size` states, and marks as `skipped` those that have no verdict.

    They are where a term names what does not exist, or an index and its like are not certain.
    """

    def __init__(self, solved: Solved, size: int) -> None:
        self.solved = solved
        self.skipped = np.zeros(size, bool)
        self._uncertain = {core.SOLUTION}
        self._parameters = {each.constant for each in solved.world.program.parameters.values()}

    def condition(self, node: core.Expression, rows: Rows) -> Interval:
        """Two masks. It follows ordinary conditions down too, since their reals are rounded."""
        if isinstance(node, core.Constant) and node not in self._parameters:
            return self.condition(node.value, rows)
        if isinstance(node, core.Logic):
            return self._connect(node, rows)
        if isinstance(node, core.Apply) and node.function == "not":
            return intervals.negation(self.condition(node.arguments[0], rows))
        return _at(node, rows, self._test).map(lambda end: column(end, rows.size))

    def value(self, node: core.Expression, rows: Rows) -> Result:
        if self._uncertain.isdisjoint(reads(node)):
            return evaluate(node, rows)
        return _at(node, rows, self._uncertain_value)

    def compare(self, node: core.Apply, sides: list[Result], rows: Rows) -> Interval:
        """Ordinary reals that differ only by rounding may be in either order."""
        result = around(self._apply(node.function, sides, rows))
        if any(isinstance(side, Interval) or not around(side).is_numeric for side in sides):
            return result
        loose = around(self._apply(node.function, [around(side) for side in sides], rows))
        exact = np.logical_or.reduce([column(sides[0] == side, rows.size) for side in sides[1:]])
        exact &= node.function not in ("close", "in")
        return Interval(*(np.where(exact, result.lower, end) for end in (loose.lower, loose.upper)))

    def _test(self, node: core.Expression, rows: Rows) -> Interval:
        if isinstance(node, core.Apply) and node.function in _COMPARISONS:
            parts = map(_as_list, node.arguments) if node.function == "in" else node.arguments
            sides = [self.value(part, rows) for part in parts]
            return self.compare(node, sides, rows)
        return intervals.truth(around(self.value(node, rows)))

    def _connect(self, node: core.Logic, rows: Rows) -> Interval:
        """`a or b` is `not (not a and not b)`. An operand runs only where the rest is undecided."""
        oriented = intervals.negation if node.operator == "or" else intervals.truth
        so_far = around(np.ones(rows.size, bool))
        for operand in node.operands:
            if so_far.upper.any():
                holds = _within(so_far.upper, self.condition, operand, rows)
                so_far = intervals.both(so_far, oriented(holds))
        return oriented(so_far)

    def _uncertain_value(self, node: core.Expression, rows: Rows) -> Result:
        match node:
            case core.Slot():
                return Interval(*rows[node.name])
            case core.Apply(_, function, arguments):
                if function in ("not", *_COMPARISONS):
                    return self.condition(node, rows)
                return self._apply(function, [self.value(each, rows) for each in arguments], rows)
            case core.Logic():
                return self._deciding_operand(node, rows)
            case core.Conditional():
                return self._choose(node, rows)
            case core.Invoke(_, function, arguments):
                given = [self.value(argument, rows) for argument in arguments]
                slots = dict(zip(function.slots, given, strict=True))
                return self.value(function.body, self._bind(rows, slots))
            case core.Comprehension():
                return self._comprehension(node, rows)
        assert isinstance(node, core.Query)
        return self._query(node, rows)

    def _deciding_operand(self, node: core.Logic, rows: Rows) -> Interval:
        """As in Python, `value or 1` is a number. Of conditions alone, more can be told."""
        at, operator, (first, *others) = node
        rest = core.Logic(at, operator, tuple(others)) if len(others) > 1 else others[0]
        sides = (rest, first) if operator == "and" else (first, rest)
        result = self._choose(core.Conditional(at, first, *sides), rows)
        is_condition = result.is_numeric and result.lower.dtype.kind == "b"
        return self._connect(node, rows) if is_condition else result

    def _apply(self, function: str, arguments: list[Result], rows: Rows) -> Result:
        if any(isinstance(argument, Interval) for argument in arguments):
            boxes = [around(argument) for argument in arguments]
            if function in intervals.OF_NUMBERS and all(box.is_numeric for box in boxes):
                return intervals.OF_NUMBERS[function](*(box.map(number) for box in boxes))
            if function in OF_LISTS and (function != "in" or boxes[0].is_numeric):
                return OF_LISTS[function](rows.size, *boxes)
            if function == "index":
                index = self._certain(arguments[1], rows)
                return boxes[0].map(lambda items: lists.item(items, index))
            if function == "len":
                return FUNCTIONS["len"].run(boxes[0].lower)
            arguments = [self._certain(argument, rows) for argument in arguments]
        run, _, sized = FUNCTIONS[function]
        return run(rows.size, *arguments) if sized else run(*arguments)

    def _certain(self, result: Result, rows: Rows) -> Value:
        """An ordinary value, for where an interval will not do. A rounded real is an integer."""
        if not isinstance(result, Interval):
            return result
        self._skip(~column(lists.equal(rows.size, result.lower, result.upper), rows.size), rows)
        value = result.lower
        if is_list(value) or value.dtype.kind != "f":
            return value
        value = np.where(self.skipped[rows[ORIGIN]], 0.0, value)
        is_whole = (value == np.floor(value)) & (abs(value) < 2**53)
        return value.astype(np.int64) if is_whole.all() else value

    def _choose(self, node: core.Conditional, rows: Rows) -> Interval:
        """Where the test is undecided, the result spans both sides."""
        test = self.condition(node.test, rows)
        if test.lower.all() or not test.upper.any():
            return around(self.value(node.then if test.lower.all() else node.otherwise, rows))
        then = _within(test.upper, self.value, node.then, rows)
        otherwise = _within(~test.lower, self.value, node.otherwise, rows)
        first, second = (
            Interval(
                lists.select(taken, then.lower, otherwise.lower),
                lists.select(taken, then.upper, otherwise.upper),
            )
            for taken in (test.lower, test.upper)
        )
        if first.is_numeric and second.is_numeric:
            ends = np.minimum(first.lower, second.lower), np.maximum(first.upper, second.upper)
            return Interval(*ends)
        self._skip(test.lower != test.upper, rows)
        return first

    def _comprehension(self, node: core.Comprehension, rows: Rows) -> Interval:
        inner, owner = rows, np.arange(rows.size)
        for slot, domain, test in node.clauses:
            if inner.size:
                lengths, items = _spread(self.value(domain, inner), inner.size)
                index = item_rows(lengths)
                inner, owner = self._bind(inner.take(index), {slot: items}), owner[index]
            if test and inner.size:
                holds = self.condition(test, inner)
                self._skip(holds.lower != holds.upper, inner)
                inner, owner = inner.where(holds.upper), owner[holds.upper]
        lengths = np.bincount(owner, minlength=rows.size)
        pool = around(self.value(node.item, inner) if inner.size else np.zeros(0, np.int64))
        return pool.map(lambda end: Lists.packed(end, lengths))

    def _query(self, node: core.Query, rows: Rows) -> Interval:
        def ordinary(part: core.Expression) -> Value:
            return self._certain(self.value(part, rows), rows)

        if node.term in ("q", "optimal"):
            arguments = tuple(map(ordinary, node.arguments))
            result, missing = queries.of_action(self.solved, node, arguments, rows)
        else:
            changes = {name: ordinary(part) for name, part in node.changes}
            result, missing = queries.value(self.solved, node, changes, rows)
        self._skip(missing, rows)
        return result

    def _bind(self, rows: Rows, results: dict[str, Result]) -> Rows:
        """A slot holds an interval as a list of its two ends, which follows its row around."""
        ends = {s: (r.lower, r.upper) for s, r in results.items() if isinstance(r, Interval)}
        self._uncertain = self._uncertain - set(results) | set(ends)
        return rows.bind({**results, **ends})

    def _skip(self, mask: Mask, rows: Rows) -> None:
        self.skipped[rows[ORIGIN][mask]] = True


def _at(node: core.Expression, rows: Rows, function: Callable[[Any, Rows], T]) -> T:
    try:
        return function(node, rows)
    except Fault as fault:
        raise fault.locate(node.at, rows[ORIGIN]) from None


def _within(
    needed: Mask, function: Callable[[Any, Rows], Result], node: core.Expression, rows: Rows
) -> Interval:
    """A result that is right in the `needed` rows, which exist. The others never run."""
    return around(function(node, rows.where(needed))).take(np.maximum(np.cumsum(needed) - 1, 0))


def _as_list(node: core.Expression) -> core.Expression:
    """Which intervals in a set are repeats cannot be told, and does not matter to `in`."""
    return node.arguments[0] if isinstance(node, core.Apply) and node.function == "set" else node


def _spread(items: Result, size: int) -> tuple[Any, Result]:
    if not isinstance(items, Interval):
        return spread(items, size)
    return spread(items.lower, size)[0], items.map(lambda end: spread(end, size)[1])
