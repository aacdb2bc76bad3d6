"""This module evaluates a claim in one state, from the model's exact values."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from mdpkit.language import program as core
from mdpkit.language.evaluation.faults import Fault
from mdpkit.verification.evaluation import FALSE, MISSING, TRUE
from mdpkit.verification.exact.interpreter import (
    Bindings,
    ExactEvaluator,
    NoExactResult,
    WorkLimit,
    rational,
)
from mdpkit.verification.exact.model import ExactModel, variables_of
from mdpkit.verification.solved import SolvedModel

_MAX_WORK = 2_000_000

_FAILURES = NoExactResult, Fault, ArithmeticError, LookupError, TypeError, ValueError
"""Python raises the last four where the language would have a fault, or has no such value."""


class _Missing(Exception):
    """A term names a state or an action that does not exist."""


class ExactClaims(ExactEvaluator):
    """An exact evaluator of claims about a solved model and its variants, with one work limit.

    Attributes:
        last: The last comparison or term of a condition, which is the one that decided it; its
            slots; the values of its arguments; and its own value.
    """

    def __init__(self, solved: SolvedModel) -> None:
        super().__init__(solved.world, WorkLimit(_MAX_WORK))
        self.last: tuple[core.Expression, Bindings, list[Any], Any]
        self._solved = solved
        self._is_lenient = False
        self._models: dict[SolvedModel, ExactModel | None] = {}

    def truth(self, node: core.Expression, state: int, *, lenient: bool = False) -> int | None:
        """Return `FALSE`, `MISSING` or `TRUE`, or None if fractions cannot tell.

        If it is `lenient`, a quantifier passes over its missing items, unless there are no others.
        """
        self._is_lenient = lenient
        try:
            return self._condition(node, variables_of(self._solved, state))
        except _FAILURES:
            return None

    def value(self, node: core.Expression, slots: Bindings) -> Any:
        if isinstance(node, core.Query):
            return self._query(node, slots)
        return super().value(node, slots)

    def _condition(self, node: core.Expression, slots: Bindings) -> int:
        try:
            match node:
                case core.Apply(_, "not", (operand,)):
                    return TRUE - self._condition(operand, slots)
                case core.Logic(_, connective, operands):
                    return _fold(connective, (self._condition(each, slots) for each in operands))
                case core.Apply(_, "all" | "any", (core.Comprehension(_, item, clauses),)):
                    items = (self._condition(item, each) for each in self.expand(clauses, slots))
                    return _fold(node.function, items, self._is_lenient)
            if isinstance(node, core.Apply):
                holds = self.apply(node, sides := [self.value(a, slots) for a in node.arguments])
            else:
                holds, sides = self.value(node, slots), []
            self.last = node, slots, sides, holds
            return TRUE if holds else FALSE
        except _Missing:
            return MISSING

    def _query(self, node: core.Query, slots: Bindings) -> Any:
        changed = {name: self.value(part, slots) for name, part in node.changes}
        params = {name: changed[name] for name in changed if name in self.world.program.parameters}
        other = self._solved.variant(node, {n: _rounded(each) for n, each in params.items()})
        if other is None:
            raise _Missing
        model = self._model(other)
        if node.term == "start_value":
            return model.start_value
        if (state := model.number(slots | changed)) is None:
            # A real may be a point of its grid but for rounding.
            raise NoExactResult if any(v.is_real for v in other.mdp.names.variables) else _Missing
        if node.term == "reachable":
            return bool(other.reachable[state])
        if node.term not in ("q", "optimal"):
            return model.bias(state) if node.term == "bias" else model.values[state]
        arguments = [_rounded(self.value(argument, slots)) for argument in node.arguments]
        return self._of_action(node, model, state, arguments)

    def _of_action(
        self, node: core.Query, model: ExactModel, state: int, arguments: list[Any]
    ) -> Any:
        solved = model.solved
        code = solved.code(node.action, arguments)
        (pair,) = solved.pair_index.find(np.array([state]), np.array([code]))
        if solved.mdp.ends[state] or (node.term == "q" and pair < 0):
            raise _Missing
        action = int(pair - solved.mdp.offsets[state])
        if node.term == "q":
            return model.q(state, action)
        return action >= 0 and model.is_optimal(state, action)

    def _model(self, solved: SolvedModel) -> ExactModel:
        if solved not in self._models:
            self._models[solved] = None
            self._models[solved] = ExactModel(solved, self.work)
        if (model := self._models[solved]) is None:
            raise NoExactResult
        return model


def _fold(connective: str, operands: Iterator[int], lenient: bool = False) -> int:
    """Return a conjunction or a disjunction, and stop at the first operand that decides it."""
    decisive, seen = FALSE if connective in ("and", "all") else TRUE, set()
    for truth in operands:
        if truth == decisive:
            return truth
        seen.add(truth)
    is_missing = seen == {MISSING} if lenient else MISSING in seen
    return MISSING if is_missing else TRUE - decisive


def _rounded(value: Any) -> Any:
    """Return a value with doubles for fractions, provided that `rational` gives it back."""
    if isinstance(value, tuple):
        return tuple(map(_rounded, value))
    if isinstance(value, Fraction) and rational(float(value)) != value:
        raise NoExactResult
    return float(value) if isinstance(value, Fraction) else value
