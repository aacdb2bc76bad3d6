"""The terms `value`, `start_value`, `q` and `optimal`, in every row of a batch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from mdpkit.core.types import Ints, Mask
from mdpkit.language import program as core
from mdpkit.language.building.labels import spell
from mdpkit.language.running.faults import blaming
from mdpkit.language.running.grouping import group
from mdpkit.language.running.rows import Rows
from mdpkit.language.running.values import Value, columns_of, take, to_python
from mdpkit.verification.intervals import Interval, both
from mdpkit.verification.solved import Solved

STATE = "#state"
"""The slot that holds the number of each row's state."""


def value(
    solved: Solved, query: core.Query, changes: Mapping[str, Value], rows: Rows
) -> tuple[Interval, Mask]:
    """`value` or `start_value` after these changes, and the rows in which there is none."""
    if query.term == "value" and not changes:
        return solved.value.take(rows[STATE]), np.zeros(rows.size, bool)
    names = [name for name in changes if name in solved.world.program.parameters]
    settings, members = _distinct(tuple(changes[name] for name in names), rows)
    lower, upper, missing = np.zeros(rows.size), np.zeros(rows.size), np.ones(rows.size, bool)
    for setting, index in zip(settings, members, strict=True):
        other = solved.variant(dict(zip(names, setting, strict=True))) if names else solved
        if other is None:
            continue
        if query.term == "start_value":
            found, missing[index] = other.start_value, False
        else:
            states = _states(other, rows.bind(changes), index)
            found, missing[index] = other.value.take(states), states < 0
        lower[index], upper[index] = found.lower, found.upper
    return Interval(lower, upper), missing


def _states(solved: Solved, rows: Rows, index: Ints) -> Ints:
    variables = {name: take(rows[name], index) for name in solved.world.space.variables}
    with blaming(index):
        return solved.states(variables, len(index))


def of_action(
    solved: Solved, query: core.Query, arguments: tuple[Value, ...], rows: Rows
) -> tuple[Interval, Mask]:
    """`q` or `optimal`, and the rows in which it means nothing.

    An action that a state lacks has no value, and is not among its best.
    """
    distinct, members = _distinct(arguments, rows)
    as_given = solved.codes([spell(query.action, each) for each in distinct])
    as_integers = solved.codes([spell(query.action, [*map(_whole, each)]) for each in distinct])
    codes = np.empty(rows.size, int)
    for index, code in zip(members, np.where(as_given < 0, as_integers, as_given), strict=True):
        codes[index] = code
    pairs, is_idle = solved.pairs(rows[STATE], codes), solved.idle[rows[STATE]]
    if query.term == "q":
        return solved.q.take(pairs), is_idle | (pairs < 0)
    return both(solved.optimal.take(pairs), Interval(pairs >= 0, pairs >= 0)), is_idle


def _whole(argument: Any) -> Any:
    return int(argument) if isinstance(argument, float) and argument.is_integer() else argument


def _distinct(values: tuple[Value, ...], rows: Rows) -> tuple[list[Any], list[Ints]]:
    """Each different tuple of values, in Python's terms, and the rows that have it."""
    groups = group(columns_of(values), rows.size)
    firsts = groups.firsts
    return to_python(take(values, firsts), len(firsts), rows.world.program.symbols), groups.members
