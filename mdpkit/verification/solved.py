"""This module solves a model under one setting, and bounds all that a property can ask of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from mdpkit import limits
from mdpkit.core.loops import repeated
from mdpkit.core.matching import PairIndex
from mdpkit.core.mdp import MDP
from mdpkit.core.paths import ShortestPaths
from mdpkit.core.results import Evaluation, Solution
from mdpkit.core.rows import EPSILON, owners
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.errors import ModelError
from mdpkit.language import Model
from mdpkit.language import program as core
from mdpkit.language.evaluation.faults import Fault
from mdpkit.language.evaluation.space import Keys
from mdpkit.language.evaluation.values import Value, column, take
from mdpkit.language.exploration.keysets import positions
from mdpkit.language.exploration.labels import spell
from mdpkit.solvers import evaluate, solve
from mdpkit.testing.bellman import Bellman
from mdpkit.verification.intervals import DECIMAL_ERROR, Interval, outward

_CANCELLED = 1e-13
"""The share of a model's largest terms that may be left over where they cancel."""


_with_other_objectives: WeakKeyDictionary[Model, dict[str, Model]] = WeakKeyDictionary()
"""These models are kept from one setting to the next, since each remembers its last transitions."""


def with_objective(model: Model, objective: core.Objective) -> Model:
    """Return `model` as if its file had this objective."""
    other = copy(model)
    other.program = model.program._replace(objective=objective)
    return other


class SolvedModel:
    """A model under one setting of its parameters, with its values as intervals.

    The solver's bounds hold for the stored doubles. These are wider, and hold for the decimals of
    the model's text. Values are optimal, or else those of `policy`, which takes any form that
    `evaluate` does. Everything is computed on first use.
    """

    def __init__(self, model: Model, params: dict[str, Any], policy: Any = None) -> None:
        self.params = params
        self.policy = policy
        self.world = model.world(params)
        self._model = model
        self._variants: dict[str, SolvedModel | None] = {}
        self._under_policies: dict[tuple[str, str], SolvedModel] = {}

    @cached_property
    def mdp(self) -> MDP:
        return self._model.compile(self.params)

    @cached_property
    @repeated()
    def solution(self) -> Solution:
        return solve(self.mdp)

    @cached_property
    @repeated()
    def result(self) -> Evaluation:
        return self.solution if self.policy is None else evaluate(self.mdp, self.policy)

    def variant(self, query: core.Query, params: Mapping[str, Any]) -> SolvedModel | None:
        """Return the model that `query` asks about with `params` changed, if that compiles."""
        other = self._with(params) if params else self
        return other._under(query) if other and query.policy else other

    def _with(self, params: Mapping[str, Any]) -> SolvedModel | None:
        if (key := repr(sorted(params.items()))) not in self._variants:
            limits.VARIANTS.check(len(self._variants) + 1, "a property")
            other = SolvedModel(self._model, {**self.params, **params})
            self._variants[key] = other if other._compiles() else None
        return self._variants[key]

    def _compiles(self) -> bool:
        try:
            return self.mdp.n_states > 0
        except ModelError:
            return False

    def _under(self, query: core.Query) -> SolvedModel:
        """Return the model in which `query`'s policy is followed, for `query`'s objective."""
        goal, is_named = query.objective, query.policy in self.world.program.policies
        if (key := (query.policy, goal.at.text if goal else "")) not in self._under_policies:
            model = self._model
            if goal:
                known = _with_other_objectives.setdefault(model, {})
                model = known.setdefault(goal.at.text, self._model_for(goal))
            other = SolvedModel(model, self.params, query.policy if is_named else self.solution)
            if not goal:
                other.mdp = self.mdp
            steps = None if is_named else self.mdp.objective.steps
            if steps not in (None, other.mdp.objective.steps):
                message = f"the optimal policy is a plan for {steps} steps, but this is `{{}}`"
                hint = f"count the same steps, as in `horizon({steps})` or `within={steps}`"
                raise Fault(message, str(other.mdp.objective), help=hint)
            self._under_policies[key] = other
        return self._under_policies[key]

    def _model_for(self, goal: core.Objective) -> Model:
        """Return the model with another objective. It keeps its sense, and ends where it did."""
        own = self._model.objective()
        ends = [own.arguments[name] for name in ("condition", "until") if name in own.arguments]
        ends += [goal.arguments["until"]] if "until" in goal.arguments else []
        until = {"until": core.Logic(goal.at, "or", tuple(ends))} if ends else {}
        goal = goal._replace(minimize=own.minimize, arguments={**goal.arguments, **until})
        return with_objective(self._model, goal)

    @cached_property
    def keys(self) -> Keys:
        """The key of each state but `end`, in order."""
        space, rows = self.world.space, self.world.rows_of(self.mdp.names)
        return space.keys(column(space.encode(rows, space.variables), rows.size))

    @cached_property
    def paths(self) -> ShortestPaths:
        mdp = self.mdp
        return ShortestPaths(mdp.operator, mdp.offsets, np.flatnonzero(mdp.start), mdp.ends)

    @cached_property
    def reachable(self) -> Mask:
        return np.isfinite(self.paths.distances)

    @cached_property
    def value(self) -> Interval:
        """The value of each state. A value of 0 or 1 that has no error is exact."""
        values, errors = self.result.values, self.result.errors
        is_exact = (errors == 0) & np.isin(values, (0, 1))
        margins = np.where(is_exact, 0.0, errors + self._as_written(values))
        return Interval(values - margins, values + margins)

    @cached_property
    def bias(self) -> Interval:
        """The bias of each state. It has no proven bound, so its margin is an estimate.

        An error in the gain adds up until the chain has mixed, and the span of the bias over that
        of the rewards measures how long that takes.
        """
        bias = self.solution.bias
        assert bias is not None
        steps = max(np.ptp(bias) / (np.ptp(self._rewards_taken) or 1.0), 1.0)
        margin = 100 * steps * self.solution.error_bound + DECIMAL_ERROR * np.abs(bias).max()
        return Interval(bias - margin, bias + margin)

    @cached_property
    def start_value(self) -> Interval:
        states = np.flatnonzero(self.mdp.start)
        if len(states) == 1:
            return self.value.take(states[0])
        probabilities, values = self.mdp.start[states], self.value.take(states)
        margin = DECIMAL_ERROR * (probabilities @ _magnitudes(values.upper))
        return outward(probabilities @ values.lower, probabilities @ values.upper, margin)

    @cached_property
    def q(self) -> Interval:
        """The value of each pair."""
        bounds, following = self.solution.action_values, _magnitudes(self.solution.values)
        terms = np.abs(Bellman(self.mdp).rewards) + self.mdp.operator.expect(following)
        margins = self._as_written(bounds.q) + _CANCELLED * terms
        return Interval(bounds.lower - margins, bounds.upper + margins)

    @cached_property
    def optimal(self) -> Interval:
        """Whether each pair is among the best. It surely is only if no other may be."""
        firsts, states = self.mdp.offsets[:-1], owners(self.mdp.offsets)
        may = self.solution.action_values.best
        if self.solution.bias is None:
            lower, upper = self.q.lower, self.q.upper
            worst, best = (-upper, -lower) if self.mdp.objective.minimize else (lower, upper)
            may = may | (best >= np.maximum.reduceat(worst, firsts)[states])
        return Interval(may & (np.add.reduceat(may, firsts, dtype=int) == 1)[states], may)

    def states(self, values: Mapping[str, Value], size: int) -> Ints:
        """Return the number of the state with these variables in each of `size` rows, or -1."""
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

    @cached_property
    def pair_index(self) -> PairIndex:
        return PairIndex(owners(self.mdp.offsets), self.mdp.names)

    def code(self, action: str, arguments: Sequence[Any]) -> int:
        """Return the code of an action's label, or -1. Its reals may be off by rounding."""
        return self.mdp.names.label_index.find(spell(action, arguments))

    @cached_property
    def _rewards_taken(self) -> Floats:
        """The rewards that the values may be made of."""
        if self.policy is not None:
            return self.mdp.rewards
        return self.mdp.rewards.take(self.mdp.offsets[:-1] + self.solution.policy)

    def _as_written(self, values: Floats) -> Floats:
        """Return how far the rounding of 0.1 to a double, and its like, may move these values."""
        discount, share = self.mdp.objective.discount, DECIMAL_ERROR
        if self.mdp.durations is not None:
            discount **= self.mdp.durations.min()
        if discount < 1:
            share = max(share, 4 * EPSILON / (1 - discount))
        terms = np.concatenate([self._rewards_taken, self.result.values])
        cancels = terms.min() < 0 < terms.max()
        left_over = _CANCELLED * float(_magnitudes(terms).max()) if cancels else 0.0
        return share * _magnitudes(values) + left_over


def _magnitudes(values: Floats) -> Floats:
    """Return absolute values, with 0 for an infinity, which needs no margin."""
    sizes: Floats = np.nan_to_num(np.abs(values), posinf=0)
    return sizes
