"""This module evaluates a claim on intervals, over a batch of states.

The parts of a claim that do not depend on the solution are left to the language's evaluator.

Conditions follow Kleene's three-valued logic, with the order `FALSE < MISSING < TRUE`. A condition
is `MISSING` if it needs a state or an action that does not exist. Its result is an interval of
these values, which is *open* if the error bounds leave more than one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from mdpkit.core.types import Ints, Mask
from mdpkit.language import program as core
from mdpkit.language.evaluation import lists
from mdpkit.language.evaluation.arithmetic import number
from mdpkit.language.evaluation.evaluate import evaluate
from mdpkit.language.evaluation.faults import Fault
from mdpkit.language.evaluation.functions import FUNCTIONS
from mdpkit.language.evaluation.rows import ORIGIN, Rows
from mdpkit.language.evaluation.values import Lists, Value, column, is_list, item_rows, spread
from mdpkit.language.lowering.liveness import reads
from mdpkit.verification import queries
from mdpkit.verification.intervals import COMPARISONS, Arithmetic, Interval, as_interval
from mdpkit.verification.solved import SolvedModel

FALSE, MISSING, TRUE = 0, 1, 2
_OPEN = 3
"""It marks a comparison that has no result, as the bounds leave an index or the like open."""

Operand: TypeAlias = Value
"""An `Interval`, or an ordinary value."""

Condition: TypeAlias = Callable[[Any, Rows], Interval]


def always(truth: int, size: int) -> Interval:
    """Return the condition that is `truth` in each of `size` rows."""
    return Interval(np.full(size, truth, np.int8), np.full(size, truth, np.int8))


def _negation(x: Interval) -> Interval:
    return Interval(TRUE - x.upper, TRUE - x.lower)


def _conjunction(x: Interval, y: Interval) -> Interval:
    return Interval(np.minimum(x.lower, y.lower), np.minimum(x.upper, y.upper))


def _orientation(connective: str) -> Callable[[Interval], Interval]:
    """Return the negation for `or` and `any`, which by De Morgan makes them `and` and `all`."""
    return _negation if connective in ("or", "any") else lambda x: x


class Evaluator:
    """An evaluator of conditions about one solved model.

    A `condition` gives an interval of truth values. A `value` is ordinary unless it reads the
    solution or a slot that holds an interval, and those slots are named in `_uncertain`.
    """

    def __init__(self, solved: SolvedModel, arithmetic: Arithmetic) -> None:
        self.solved = solved
        self._arithmetic = arithmetic
        self._uncertain = {core.SOLUTION}
        self._parameters = {each.constant for each in solved.world.program.parameters.values()}
        self._no_result = np.zeros(0, np.int8)
        """By origin of the innermost comparison: `MISSING` or `_OPEN` once it has no result."""

    def given(self, premise: Interval, node: core.Expression, rows: Rows) -> Interval:
        """Return a condition where `premise` may not be false, and `MISSING` in the other rows.

        A fault in a row where `premise` is not surely true is no fault.
        """
        return _skipping_faults(
            premise.lower < TRUE, premise.upper > FALSE, self.condition, node, rows
        )

    def condition(self, node: core.Expression, rows: Rows) -> Interval:
        """Return the truth of `node` in each row.

        Even a condition that does not read the solution is taken apart, since its reals are
        rounded.
        """
        match node:
            case core.Constant() if node not in self._parameters:
                first = np.zeros(rows.size, np.intp)
                return self.condition(node.value, rows.take(first[:1])).take(first)
            case core.Apply(_, "not", (operand,)):
                return _negation(self.condition(operand, rows))
            case core.Apply(_, "all" | "any", (core.Comprehension(),)):
                return self._atom(self._quantify, node, rows)
            case (
                core.Logic(_, connective, operands)
                | core.Apply(_, "all" | "any" as connective, (core.Apply(_, "list", operands),))
                | core.Apply(_, "all" | "any" as connective, (_, _, *_) as operands)
            ):
                return self._connect(connective, operands, rows)
        return self._atom(self._test, node, rows)

    def value(self, node: core.Expression, rows: Rows) -> Operand:
        """Return the value of `node` in each row, as an interval if it depends on one."""
        if self._uncertain.isdisjoint(reads(node)):
            return evaluate(node, rows)
        try:
            return self._uncertain_value(node, rows)
        except Fault as fault:
            raise fault.locate(node.at, rows[ORIGIN]) from None

    def compare(self, node: core.Apply, sides: list[Operand], rows: Rows) -> Interval:
        """Return a comparison. Reals that differ only by rounding may be in either order."""
        result = as_interval(self._apply(node.function, sides, rows))
        if any(isinstance(side, Interval) or not as_interval(side).is_numeric for side in sides):
            return result
        loose = as_interval(self._apply(node.function, [as_interval(side) for side in sides], rows))
        exact = np.logical_or.reduce([column(sides[0] == side, rows.size) for side in sides[1:]])
        exact &= node.function not in ("close", "in")
        return Interval(*(np.where(exact, result.lower, end) for end in (loose.lower, loose.upper)))

    def _connect(
        self, connective: str, operands: Sequence[core.Expression], rows: Rows
    ) -> Interval:
        """Return a conjunction or a disjunction, with short-circuit evaluation in each row."""
        oriented, so_far = _orientation(connective), always(TRUE, rows.size)
        for operand in operands:
            so_far = _conjunction(so_far, oriented(self.given(so_far, operand, rows)))
        return oriented(so_far)

    def _atom(self, function: Condition, node: core.Expression, rows: Rows) -> Interval:
        """Run a condition that is made of values, any of which can leave it without a result."""
        outer, no_result = self._no_result, np.zeros(rows.size, np.int8)
        self._no_result = no_result
        try:
            found = _skipping_faults(no_result, np.ones(rows.size, bool), function, node, rows)
        finally:
            self._no_result = outer
        found.lower[no_result == MISSING] = found.upper[no_result == MISSING] = MISSING
        found.lower[no_result == _OPEN], found.upper[no_result == _OPEN] = FALSE, TRUE
        return found

    def _test(self, node: core.Expression, rows: Rows) -> Interval:
        if isinstance(node, core.Apply) and node.function in COMPARISONS:
            parts = map(_as_list, node.arguments) if node.function == "in" else node.arguments
            holds = self.compare(node, [self.value(part, rows) for part in parts], rows)
        else:
            holds = self._arithmetic.truth(as_interval(self.value(node, rows)))
        return holds.map(lambda end: end * np.int8(TRUE))

    def _quantify(self, node: core.Apply, rows: Rows) -> Interval:
        """Return `all` or `any`. Lenient arithmetic ignores missing items, if there are others."""
        _, owner, selected, cases = self._items(node, rows)
        result = always(TRUE, rows.size)
        np.minimum.at(result.lower, owner, cases.lower)
        np.minimum.at(result.upper, owner, cases.upper)
        if self._arithmetic.is_lenient:
            tested = owner[_conjunction(selected, cases).lower == TRUE]
            tested = tested[result.lower[tested] == MISSING]
            result.lower[tested] = result.upper[tested] = TRUE
        return _orientation(node.function)(result)

    def _items(self, node: core.Apply, rows: Rows) -> tuple[Rows, Ints, Interval, Interval]:
        """Return what `_expand` does, and each item as an operand of the equivalent `all`."""
        (generator,), oriented = node.arguments, _orientation(node.function)
        assert isinstance(generator, core.Comprehension)
        inner, owner, selected = self._expand(generator.clauses, rows)
        items = oriented(self.given(selected, generator.item, inner))
        return inner, owner, selected, _negation(_conjunction(selected, _negation(items)))

    def _expand(self, clauses: Sequence[core.Clause], rows: Rows) -> tuple[Rows, Ints, Interval]:
        """Return a row for each item that may be selected, its row of `rows`, and whether it is."""
        owner, selected = np.arange(rows.size), always(TRUE, rows.size)
        for slot, domain, test in clauses:
            if rows.size:
                lengths, items = _spread(self.value(domain, rows), rows.size)
                index = item_rows(lengths)
                rows = self._bind(rows.take(index), {slot: items})
                owner, selected = owner[index], selected.take(index)
            if test:
                selected = _conjunction(selected, self.given(selected, test, rows))
                index = np.flatnonzero(selected.upper)
                rows, owner, selected = rows.take(index), owner[index], selected.take(index)
        return rows, owner, selected

    def _uncertain_value(self, node: core.Expression, rows: Rows) -> Operand:
        match node:
            case core.Slot():
                return Interval(*rows[node.name])
            case core.Query():
                return self._query(node, rows)
            case _ if _is_condition(node):
                return self._as_bools(self.condition(node, rows), rows)
            case core.Apply(_, function, arguments):
                return self._apply(function, [self.value(each, rows) for each in arguments], rows)
            case core.Logic(at, connective, (first, *others)):
                # As in Python, `value or 1` is a number.
                rest = core.Logic(at, connective, tuple(others)) if others[1:] else others[0]
                sides = (rest, first) if connective == "and" else (first, rest)
                return self._choose(core.Conditional(at, first, *sides), rows)
            case core.Conditional():
                return self._choose(node, rows)
            case core.Invoke(_, function, arguments):
                given = [self.value(argument, rows) for argument in arguments]
                slots = dict(zip(function.slots, given, strict=True))
                return self.value(function.body, self._bind(rows, slots))
        assert isinstance(node, core.Comprehension)
        return self._comprehension(node, rows)

    def _as_bools(self, holds: Interval, rows: Rows) -> Interval:
        """Return a condition as a value. One that ties do not settle must not count as a tie."""
        self._mark(MISSING, (holds.lower == MISSING) | (holds.upper == MISSING), rows)
        if self._arithmetic.is_lenient:
            self._mark(_OPEN, holds.lower != holds.upper, rows)
        return holds.map(lambda end: end == TRUE)

    def _apply(self, function: str, arguments: list[Operand], rows: Rows) -> Operand:
        of_numbers, of_lists = self._arithmetic.of_numbers, self._arithmetic.of_lists
        if any(isinstance(argument, Interval) for argument in arguments):
            boxes = [as_interval(argument) for argument in arguments]
            if function in of_numbers and all(box.is_numeric for box in boxes):
                return of_numbers[function](*(box.map(number) for box in boxes))
            if function in of_lists and (function != "in" or boxes[0].is_numeric):
                return of_lists[function](rows.size, *boxes)
            if function == "index":
                index = self._certain(arguments[1], rows)
                return boxes[0].map(lambda items: lists.item(items, index))
            if function == "len":
                return FUNCTIONS["len"].run(boxes[0].lower)
            arguments = [self._certain(argument, rows) for argument in arguments]
        run, _, sized = FUNCTIONS[function]
        return run(rows.size, *arguments) if sized else run(*arguments)

    def _certain(self, result: Operand, rows: Rows) -> Value:
        """Return an ordinary value, where an interval will not do. A rounded real is an integer."""
        if not isinstance(result, Interval):
            return result
        is_point = column(lists.equal(rows.size, result.lower, result.upper), rows.size)
        self._mark(_OPEN, ~is_point, rows)
        value = result.lower
        if is_list(value) or value.dtype.kind != "f":
            return value
        value = np.where(self._no_result[rows[ORIGIN]], 0.0, value)
        is_whole = (value == np.floor(value)) & (abs(value) < 2**53)
        return value.astype(np.int64) if is_whole.all() else value

    def _choose(self, node: core.Conditional, rows: Rows) -> Interval:
        """Return `a if test else b`. Where the test is open, the result spans both sides."""
        test = self._as_bools(self.condition(node.test, rows), rows)
        if test.lower.all() or not test.upper.any():
            return as_interval(self.value(node.then if test.lower.all() else node.otherwise, rows))
        then = self._value_where(test.upper, node.then, rows)
        otherwise = self._value_where(~test.lower, node.otherwise, rows)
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
        self._mark(_OPEN, test.lower != test.upper, rows)
        return first

    def _value_where(self, needed: Mask, node: core.Expression, rows: Rows) -> Interval:
        """Return a result that is right in the `needed` rows, of which there is at least one."""
        found = as_interval(self.value(node, rows.where(needed)))
        return found.take(np.maximum(np.cumsum(needed) - 1, 0))

    def _comprehension(self, node: core.Comprehension, rows: Rows) -> Interval:
        inner, owner, selected = self._expand(node.clauses, rows)
        self._mark(_OPEN, ~self._as_bools(selected, inner).lower, inner)
        lengths = np.bincount(owner, minlength=rows.size)
        pool = as_interval(self.value(node.item, inner) if inner.size else np.zeros(0, np.int64))
        return pool.map(lambda end: Lists.packed(end, lengths))

    def _query(self, node: core.Query, rows: Rows) -> Interval:
        result, missing = queries.answer(self.solved, node, *self._operands(node, rows), rows)
        self._mark(MISSING, missing, rows)
        if node.term == "optimal" and self._arithmetic.is_lenient:
            return Interval(result.upper, result.upper)
        return result

    def _operands(self, node: core.Query, rows: Rows) -> tuple[tuple[Value, ...], dict[str, Value]]:
        """Return the arguments of a query's action, and its changes by name."""

        def ordinary(part: core.Expression) -> Value:
            return self._certain(self.value(part, rows), rows)

        return tuple(map(ordinary, node.arguments)), {n: ordinary(e) for n, e in node.changes}

    def _bind(self, rows: Rows, results: dict[str, Operand]) -> Rows:
        """Bind slots. An interval is stored as a list of two ends, so that it follows its row."""
        ends = {s: (r.lower, r.upper) for s, r in results.items() if isinstance(r, Interval)}
        self._uncertain = self._uncertain - set(results) | set(ends)
        return rows.bind({**results, **ends})

    def _mark(self, reason: int, mask: Mask, rows: Rows) -> None:
        """Leave the comparison without a result in some rows. The first reason stands."""
        origins = rows[ORIGIN][mask]
        self._no_result[origins[self._no_result[origins] == 0]] = reason


def _skipping_faults(
    excused: Any, needed: Mask, function: Condition, node: core.Expression, rows: Rows
) -> Interval:
    """Run a condition in the `needed` rows, and again without any `excused` row that has a fault.

    The result is `MISSING` where it did not run.
    """
    result, numbered = always(MISSING, rows.size), rows.renumbered()
    while (some := numbered.where(needed)).size:
        try:
            found = function(node, some)
        except Fault as fault:
            faulty = np.asarray(fault.locate(node.at, some[ORIGIN]).rows)
            if not excused[faulty].any():
                raise fault.through(rows[ORIGIN]) from None
            needed[faulty[excused[faulty] != 0]] = False
        else:
            result.lower[needed], result.upper[needed] = found.lower, found.upper
            break
    return result


def _is_condition(node: core.Expression) -> bool:
    """Return whether `node` is a bool that `Evaluator.condition` takes apart."""
    match node:
        case core.Logic():
            return all(_is_condition(each) or _is_bool_term(each) for each in node.operands)
        case core.Apply(_, "all" | "any", (items,)):
            return isinstance(items, core.Comprehension)
    return isinstance(node, core.Apply) and node.function in ("not", *COMPARISONS)


def _is_bool_term(node: core.Expression) -> bool:
    return isinstance(node, core.Query) and node.term in queries.BOOL_TERMS


def _as_list(node: core.Expression) -> core.Expression:
    """Return a set as a list, since repeats among intervals cannot be told and do not matter."""
    return node.arguments[0] if isinstance(node, core.Apply) and node.function == "set" else node


def _spread(items: Operand, size: int) -> tuple[Any, Operand]:
    if not isinstance(items, Interval):
        return spread(items, size)
    return spread(items.lower, size)[0], items.map(lambda end: spread(end, size)[1])
