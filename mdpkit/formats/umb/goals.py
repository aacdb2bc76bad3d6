"""An objective in a file's own names: its labels, variables and reward structures.

It is the language's objective with two more arguments, and the language evaluates it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mdpkit.core import objectives
from mdpkit.core.names import Variable
from mdpkit.errors import ModelError
from mdpkit.formats.umb.valuations import is_boolean
from mdpkit.language import Model
from mdpkit.language.building.objectives import objective_of
from mdpkit.language.lowering.declarations import lower_objective
from mdpkit.language.lowering.expressions import Expressions
from mdpkit.language.lowering.scope import Scope
from mdpkit.language.reading import tree
from mdpkit.language.reading.parser import parse_objective
from mdpkit.language.running.arithmetic import number, truth
from mdpkit.language.running.evaluate import evaluate_as
from mdpkit.language.running.rows import Rows
from mdpkit.language.running.values import column
from mdpkit.language.running.world import World
from mdpkit.language.source import Source

Terms = Mapping[str, Variable | NDArray[Any]]
"""What an expression may name, each with a value for every state or for every choice."""


class Goal:
    """An objective's text. `reward` and `until` are its two further arguments, if it has them."""

    def __init__(self, text: str) -> None:
        self._node = parse_objective(Source("objective", text).whole)
        self.minimize = self._node.minimize
        self._given: dict[str, tree.Expression] = {}
        if isinstance(call := self._node.term, tree.Call):
            ours = [each for each in call.keywords if each.name.text in ("reward", "until")]
            self._given = {name.text: value for name, value in ours}
            if len(self._given) < len(ours):
                raise ours[-1].name.at.error("an argument is given twice")
            keywords = tuple(each for each in call.keywords if each not in ours)
            self._node = self._node._replace(term=call._replace(keywords=keywords))

    def objective(self, terms: Terms, size: int) -> objectives.Objective:
        context = _Context(terms, size)
        goal = lower_objective(context.expressions, context.named(self._node))
        context.check_names()
        return objective_of(context.world, goal, context.column)

    def until(self, terms: Terms, size: int) -> Any:
        """By state: whether the episode ends there."""
        return self._evaluate("until", truth, terms, size) if "until" in self._given else False

    def reward(self, structures: Terms, size: int) -> Any:
        """By choice, or `None` if the objective names no reward."""
        if "reward" not in self._given:
            return None
        return self._evaluate("reward", number, structures, size).astype(np.float64)

    def _evaluate(self, argument: str, check: Callable[[Any], Any], terms: Terms, size: int) -> Any:
        context = _Context(terms, size)
        node = context.expressions.lower(context.named(self._given[argument]), {})
        context.check_names()
        return context.column(node, check)


class _Context:
    """A scope in which the terms are the variables."""

    def __init__(self, terms: Terms, size: int) -> None:
        self._terms, self._size = terms, size
        self._scope = Scope()
        self._scope.values |= dict.fromkeys(terms, Source("", "").whole)
        self.expressions = Expressions(self._scope)
        self._symbols = {
            name: np.array([self._scope.intern(str(s)).astype(np.uint64) for s in term.symbols])
            for name, term in terms.items()
            if isinstance(term, Variable) and term.symbols and not is_boolean(term)
        }
        self.world = World(Model("").program, {})

    def named(self, node: Any) -> Any:
        """The tree, with each quoted term, such as `"done"` in PRISM's style, as a name."""
        if isinstance(node, tree.Quoted) and node.text in self._terms:
            return tree.Name(*node)
        if not isinstance(node, tuple):
            return node
        return getattr(node, "_make", tuple)(map(self.named, node))

    def check_names(self) -> None:
        for finding in self._scope.findings.values():
            note = f"here the file has the names {', '.join(self._terms) or '(none)'}"
            raise ModelError(replace(finding, notes=(note,)))

    def column(self, node: Any, check: Callable[[Any], Any]) -> Any:
        slots = {name: self._slot(name) for name in self.expressions.read & set(self._terms)}
        rows = Rows(self.world, self._size, slots).renumbered()
        with self.world.running():
            return column(evaluate_as(check, node, rows), self._size)

    def _slot(self, name: str) -> Any:
        term = self._terms[name]
        if not isinstance(term, Variable):
            return term
        if name in self._symbols:
            values = self._symbols[name][term.codes]
        else:
            values = term.codes.astype(bool if term.symbols else np.int64)
        return values if values.ndim == 1 else tuple(values.T)
