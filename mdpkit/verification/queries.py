"""This module answers terms such as `value` and `q(a)`, in every row of a batch of states."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mdpkit.core.grouping import group
from mdpkit.core.types import Ints, Mask
from mdpkit.language import program as core
from mdpkit.language.evaluation.faults import Fault, blaming
from mdpkit.language.evaluation.rows import Rows
from mdpkit.language.evaluation.values import Value, columns_of, take, to_python
from mdpkit.verification.intervals import Interval
from mdpkit.verification.solved import SolvedModel

STATE = "#state"
"""The slot that holds the number of each row's state."""

BOOL_TERMS = ("optimal", "reachable")


def answer(
    solved: SolvedModel,
    query: core.Query,
    arguments: tuple[Value, ...],
    changes: Mapping[str, Value],
    rows: Rows,
) -> tuple[Interval, Mask]:
    """Return the term in each row, and the mask of the rows in which it does not exist."""
    lower, upper = np.zeros((2, rows.size), bool if query.term in BOOL_TERMS else float)
    missing = np.ones(rows.size, bool)
    for other, index, states in subjects(solved, query, changes, rows):
        if other.mdp.constraints and query.term in ("q", "optimal", "bias"):
            message = "`{}` has no meaning under `subject to`, which holds from the start"
            hint = "ask about `start_value`, or about `under(optimal, ...)`"
            raise Fault(message, query.term, help=hint)
        if query.term in ("q", "optimal"):
            codes = _codes(other, query, take(arguments, index), len(index))
            pairs = other.pair_index.find(states, codes)
            found, missing[index] = _of_pairs(other, query.term, states, pairs)
        else:
            found, missing[index] = _by_state(other, query.term).take(states), False
        lower[index], upper[index] = found.lower, found.upper
    return Interval(lower, upper), missing


def subjects(
    solved: SolvedModel, query: core.Query, changes: Mapping[str, Value], rows: Rows
) -> Iterator[tuple[SolvedModel, Any, Ints]]:
    """Yield each model that a query asks about, the rows that ask, and the state of each row.

    A row is left out if its changes lead to no model or to no state.
    """
    names = [name for name in changes if name in solved.world.program.parameters]
    settings = _distinct(solved, tuple(changes[name] for name in names), rows.size)
    for setting, index in zip(*settings, strict=True):
        other = solved.variant(query, dict(zip(names, setting, strict=True)))
        if other is None:
            continue
        if query.term == "start_value" or (other is solved and not changes):
            yield other, index, rows[STATE][index]
            continue
        changed = rows.bind(changes)
        variables = {name: take(changed[name], index) for name in other.world.space.variables}
        with blaming(index):
            states = other.states(variables, len(index))
        if (exists := states >= 0).any():
            yield other, index[exists], states[exists]


def _by_state(solved: SolvedModel, term: str) -> Interval:
    if term == "start_value":
        return solved.start_value
    if term == "reachable":
        return Interval(solved.reachable, solved.reachable)
    if term != "bias":
        return solved.value
    if not solved.mdp.objective.is_average:
        message = "only `average` has a `bias`, but the objective is `{}`"
        raise Fault(message, str(solved.mdp.objective), help="compare values with `value`")
    return solved.bias


def _of_pairs(solved: SolvedModel, term: str, states: Ints, pairs: Ints) -> tuple[Interval, Mask]:
    """Return `q` or `optimal` and where it is missing. An action that a state lacks is not best."""
    if term == "q":
        return solved.q.take(pairs), solved.mdp.ends[states] | (pairs < 0)
    return solved.optimal.take(pairs).map(lambda end: end & (pairs >= 0)), solved.mdp.ends[states]


def _codes(solved: SolvedModel, query: core.Query, arguments: tuple[Value, ...], size: int) -> Ints:
    """Return the code of the action that a query names in each row."""
    codes = np.empty(size, int)
    for given, index in zip(*_distinct(solved, arguments, size), strict=True):
        codes[index] = solved.code(query.action, given)
    return codes


def _distinct(
    solved: SolvedModel, values: tuple[Value, ...], size: int
) -> tuple[list[Any], list[Ints]]:
    """Return each different tuple of values, in Python's terms, and the rows that have it."""
    groups = group(columns_of(values), size)
    firsts, symbols = groups.firsts, solved.world.program.symbols
    return to_python(take(values, firsts), len(firsts), symbols), groups.members
