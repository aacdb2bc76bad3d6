"""A model under one setting of its parameters, and intervals for all that a property can ask."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from mdpkit import limits
from mdpkit.core.mdp import MDP
from mdpkit.core.results import Solution
from mdpkit.core.rows import EPSILON, owners
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.errors import ModelError
from mdpkit.language import Model
from mdpkit.language.building.keysets import positions
from mdpkit.language.running.space import Keys
from mdpkit.language.running.values import Value, column, take
from mdpkit.solvers import solve
from mdpkit.testing.bellman import Bellman
from mdpkit.verification.intervals import AS_WRITTEN, Interval, outward

_CANCELLED = 1e-13
"""The share of a model's largest terms that may be left over where they cancel."""


class Solved:
    """The solver's bounds hold for the stored doubles; these hold for the model as written."""

    def __init__(self, model: Model, params: dict[str, Any], objective: str | None) -> None:
        self.params = params
        self.world = model.world(params)
        self._model = model
        self._objective = objective
        self._variants: dict[str, Solved | None] = {}

    @cached_property
    def mdp(self) -> MDP:
        return self._model.compile(self.params, self._objective)

    @cached_property
    def solution(self) -> Solution:
        return solve(self.mdp)

    def variant(self, changes: Mapping[str, Any]) -> Solved | None:
        """The same with some parameters changed, if that compiles."""
        if (key := repr(sorted(changes.items()))) not in self._variants:
            limits.VARIANTS.check(len(self._variants) + 1, "a property")
            other = Solved(self._model, {**self.params, **changes}, self._objective)
            self._variants[key] = other if other._compiles() else None
        return self._variants[key]

    def _compiles(self) -> bool:
        try:
            return self.mdp.n_states > 0
        except ModelError:
            return False

    @cached_property
    def keys(self) -> Keys:
        """Of each state but `end`, in order."""
        space, rows = self.world.space, self.world.rows_of(self.mdp.names)
        return space.keys(column(space.encode(rows, space.variables), rows.size))

    @cached_property
    def idle(self) -> Mask:
        """By state: whether no action is taken there."""
        return self._bellman.fixed

    @cached_property
    def value(self) -> Interval:
        values, errors = self.solution.values, self.solution.errors
        is_exact = (errors == 0) & np.isin(values, (0, 1))
        margins = np.where(is_exact, 0.0, errors + self._as_written(values))
        return Interval(values - margins, values + margins)

    @cached_property
    def start_value(self) -> Interval:
        states = np.flatnonzero(self.mdp.start)
        if len(states) == 1:
            return self.value.take(states[0])
        chances, values = self.mdp.start[states], self.value.take(states)
        margin = AS_WRITTEN * (chances @ _sizes(values.upper))
        return outward(chances @ values.lower, chances @ values.upper, margin)

    @cached_property
    def q(self) -> Interval:
        """By pair."""
        bounds, following = self.solution.action_values, _sizes(self.solution.values)
        terms = np.abs(self._bellman.rewards) + self.mdp.transitions @ following
        margins = self._as_written(bounds.q) + _CANCELLED * terms
        return Interval(bounds.lower - margins, bounds.upper + margins)

    @cached_property
    def optimal(self) -> Interval:
        """By pair. An action is surely among the best only if no other may be."""
        firsts, states = self.mdp.offsets[:-1], owners(self.mdp.offsets)
        may = self.solution.action_values.best
        if self.solution.bias is None:
            lower, upper = self.q.lower, self.q.upper
            worst, best = (-upper, -lower) if self.mdp.objective.minimize else (lower, upper)
            may = may | (best >= np.maximum.reduceat(worst, firsts)[states])
        return Interval(may & (np.add.reduceat(may, firsts, dtype=int) == 1)[states], may)

    def states(self, values: Mapping[str, Value], size: int) -> Ints:
        """The number of the state with these variables in each of `size` rows, or else -1."""
        space, inside, stored = self.world.space, np.ones(size, bool), {}
        for name, variable in space.variables.items():
            if isinstance(values[name], tuple) and variable.count not in (None, len(values[name])):
                return np.full(size, -1)
            stored[name] = variable.accept(values[name])
            for item in variable.items(stored[name]):
                inside &= variable.domain.codes(item)[1]
        found, rows = np.full(size, -1), np.flatnonzero(inside)
        if len(rows):
            keys = space.encode({name: take(each, rows) for name, each in stored.items()}, stored)
            found[rows] = positions(self.keys, column(keys, len(rows)))
        return found

    def codes(self, labels: Sequence[str]) -> Ints:
        """A number for each label of an action, or -1 if no state has it."""
        return np.array([self._code_of.get(label, -1) for label in labels])

    def pairs(self, states: Ints, codes: Ints) -> Ints:
        """The pair of each state and action, or -1 if the state has no such action."""
        keys, order = self._pair_keys
        found = positions(keys, states * len(self._code_of) + codes)
        return np.where((found < 0) | (codes < 0), -1, order[found])

    @cached_property
    def _code_of(self) -> dict[str, int]:
        labels = dict.fromkeys(self.mdp.names.action_labels)
        return {label: code for code, label in enumerate(labels)}

    @cached_property
    def _pair_keys(self) -> tuple[Ints, Ints]:
        codes = self.codes(self.mdp.names.action_labels)[self.mdp.names.action_codes]
        keys = owners(self.mdp.offsets).astype(np.int64) * len(self._code_of) + codes
        order = np.argsort(keys, kind="stable")
        return keys[order], order

    @cached_property
    def _bellman(self) -> Bellman:
        return Bellman(self.mdp)

    def _as_written(self, values: Floats) -> Floats:
        """How far the rounding of 0.1 to a double, and its like, may have moved these values."""
        discount, share = self._bellman.discount, AS_WRITTEN
        if discount < 1:
            share = max(share, 4 * EPSILON / (1 - discount))
        earned = self.mdp.rewards[self.mdp.offsets[:-1] + self.solution.policy]
        terms = np.concatenate([earned, self.solution.values])
        cancels = terms.min() < 0 < terms.max()
        left_over = _CANCELLED * float(_sizes(terms).max()) if cancels else 0.0
        return share * _sizes(values) + left_over


def _sizes(values: Floats) -> Floats:
    """An infinity needs no margin."""
    sizes: Floats = np.nan_to_num(np.abs(values), posinf=0)
    return sizes
