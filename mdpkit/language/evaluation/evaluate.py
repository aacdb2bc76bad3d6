"""This module evaluates an expression in every row of a batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from mdpkit import limits
from mdpkit.core.grouping import group
from mdpkit.core.types import Ints
from mdpkit.language import program as core
from mdpkit.language.evaluation import lists
from mdpkit.language.evaluation.arithmetic import number, truth
from mdpkit.language.evaluation.constructors import unpack
from mdpkit.language.evaluation.faults import EvaluationError, Fault
from mdpkit.language.evaluation.functions import FUNCTIONS
from mdpkit.language.evaluation.rows import ORIGIN, Rows
from mdpkit.language.evaluation.values import (
    Lists,
    Value,
    bounded,
    column,
    item_rows,
    spread,
    take,
)


def evaluate(node: core.Expression, rows: Rows) -> Value:
    """Return the value of an expression in each of `rows`, of which there is at least one.

    Raises:
        Fault: It has no value in some rows. The fault has a place, and the origins of those rows.
    """
    try:
        return _EVALUATORS[type(node)](node, rows)
    except EvaluationError as error:
        raise error.locate(node.at, rows[ORIGIN]) from None


def evaluate_as(check: Callable[[Value], Value], node: core.Expression, rows: Rows) -> Value:
    """Return the value after a `check`, such as `truth`, whose faults then point at `node`."""
    try:
        return check(evaluate(node, rows))
    except EvaluationError as error:
        raise error.locate(node.at, rows[ORIGIN]) from None


def expand(
    clauses: Sequence[core.Clause],
    rows: Rows,
    limit: limits.Limit = limits.ITEMS,
    subject: str = "this list",
) -> tuple[Rows, Ints]:
    """Return a row for each way to fill the clauses' slots, and the number of its old row."""
    owner = np.arange(rows.size)
    for slot, domain, test in clauses:
        if not rows.size:
            break
        spread_out = partial(spread, size=rows.size, limit=limit, subject=subject)
        lengths, items = evaluate_as(spread_out, domain, rows)
        index = item_rows(lengths)
        rows, owner = rows.take(index).bind({slot: items}), owner.take(index)
        if test and rows.size:
            kept = np.flatnonzero(column(evaluate_as(truth, test, rows), rows.size))
            rows, owner = rows.take(kept), owner[kept]
    return rows, owner


def _apply(node: core.Apply, rows: Rows) -> Value:
    run, _, sized = FUNCTIONS[node.function]
    arguments = [evaluate(argument, rows) for argument in node.arguments]
    return bounded(run(rows.size, *arguments) if sized else run(*arguments))


def _invoke(node: core.Invoke, rows: Rows) -> Value:
    slots, body, *_ = node.function
    arguments = [evaluate(argument, rows) for argument in node.arguments]
    return evaluate(body, rows.bind(dict(zip(slots, arguments, strict=True))) if slots else rows)


def _conditional(node: core.Conditional, rows: Rows) -> Value:
    test = evaluate_as(truth, node.test, rows)
    if not isinstance(test, np.ndarray):
        return evaluate(node.then if test else node.otherwise, rows)
    otherwise = _where_needed(node.otherwise, ~test, rows)
    return lists.select(test, _where_needed(node.then, test, rows), otherwise)


def _logic(node: core.Logic, rows: Rows) -> Value:
    value = evaluate(node.operands[0], rows)
    for operand in node.operands[1:]:
        goes_on = truth(value) if node.operator == "and" else ~truth(value)
        if isinstance(goes_on, np.ndarray):
            later = _where_needed(operand, goes_on, rows)
            if _is_bool(value) and _is_bool(later):
                value = _connected(node.operator, value, later)
            else:
                value = lists.select(goes_on, later, value)
        elif goes_on:
            value = evaluate(operand, rows)
    return value


def _is_bool(value: Value) -> bool:
    return isinstance(value, np.ndarray | np.bool_) and value.dtype == bool


def _connected(operator: str, mask: Value, other: Value) -> Value:
    """Join bools by `and` or `or`. NumPy takes far longer by `where`, or with a scalar."""
    if isinstance(other, np.ndarray):
        return mask & other if operator == "and" else mask | other
    return mask if other == (operator == "and") else other


def _where_needed(node: core.Expression, needed: Any, rows: Rows) -> Value:
    """Return a value that is right in the `needed` rows. The others raise no fault."""
    if _is_cheap(node):
        try:
            return evaluate(node, rows)
        except Fault:
            pass
    index = np.flatnonzero(needed)
    if len(index) in (0, rows.size):
        return evaluate(node, rows) if len(index) else None
    positions = np.zeros(rows.size, np.intp)
    positions[index] = np.arange(len(index))
    return take(evaluate(node, rows.take(index)), positions)


def _is_cheap(node: core.Expression) -> bool:
    """Return whether computing a node in all rows beats picking some out, and keeps its type."""
    if isinstance(node, core.Apply):
        return node.function in _CHEAP and all(map(_is_cheap, node.arguments))
    return isinstance(node, core.Literal | core.Slot | core.Constant)


_CHEAP = frozenset(("+", "neg", "*", "/", "//", "==", "!=", "<", "<=", ">", ">=", "not"))


def _comprehension(node: core.Comprehension, rows: Rows) -> Value:
    (slot, domain, test), *others = node.clauses
    if not others and not test:
        # With few items and many rows, a column for each item is quicker than a row for each.
        items = evaluate_as(lambda value: unpack(value, min(rows.size, 256)), domain, rows)
        if items is not None:
            return bounded(tuple(evaluate(node.item, rows.bind({slot: item})) for item in items))
    inner, owner = expand(node.clauses, rows)
    pool = evaluate(node.item, inner) if inner.size else None
    return Lists.packed(pool, np.bincount(owner, minlength=rows.size))


def _lookup(node: core.Lookup, rows: Rows) -> Value:
    cells = column(evaluate(node.cell, rows), rows.size)
    values, which = node.numbers.take(cells), node.which.take(cells)
    for index in group([which], rows.size).members if node.formulas else ():
        if (formula := which[index[0]]) >= 0:
            instances = node.instances[cells[index]]
            values[index] = _formula(node.formulas[formula], instances, rows.take(index))
    return values


def _formula(formula: core.Formula, instances: Ints, rows: Rows) -> Value:
    def filled_in(chosen: Any, some: Rows) -> Value:
        blanks = {slot: values[chosen] for slot, values in formula.blanks.items()}
        return evaluate_as(number, formula.body, some.bind(blanks))

    with suppress(Fault):
        return filled_in(instances, rows)
    # Some operations need a constant, and a fault belongs to one cell: go through them singly.
    values, faults = np.empty(rows.size), []
    for index in group([instances], rows.size).members:
        instance = instances[index[0]]
        try:
            values[index] = filled_in(instance, rows.take(index))
        except Fault as fault:
            if instance and fault.at and formula.cells[0].holds(fault.at):
                fault.at = formula.cells[instance]
            faults.append(fault.with_traceback(None))
    if faults:
        faults[0].rows = np.concatenate([np.asarray(fault.rows) for fault in faults])
        raise faults[0]
    return values


_EVALUATORS: dict[type, Callable[[Any, Rows], Value]] = {
    core.Literal: lambda node, rows: node.value,
    core.Slot: lambda node, rows: rows[node.name],
    core.Constant: lambda node, rows: rows.world.constant(node),
    core.Apply: _apply,
    core.Logic: _logic,
    core.Conditional: _conditional,
    core.Invoke: _invoke,
    core.Comprehension: _comprehension,
    core.Lookup: _lookup,
}
