"""This module defines `Evaluation` and `Solution`, the results of `evaluate` and `solve`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from mdpkit.core.arguments import whole_number
from mdpkit.core.hooks import Displayable
from mdpkit.core.logit import soft_maximum
from mdpkit.core.mdp import MDP
from mdpkit.core.names import Names
from mdpkit.core.rows import members, sizes_of
from mdpkit.core.tables import Columns, Tabular, joined, state_columns
from mdpkit.core.types import Floats, Ints, Mask, freeze
from mdpkit.errors import MdpError


@dataclass(frozen=True, eq=False)
class Iterate:
    """One step of a method, kept for teaching: `values` and `policy` by state."""

    values: Floats
    policy: Ints


@dataclass(frozen=True, eq=False)
class ActionValues:
    """The values of all state-action pairs.

    Attributes:
        q: The value of taking the action, and of acting best from then on.
        lower: A proven lower bound on it.
        upper: A proven upper bound.
        best: Whether the action may be the best of its state.
    """

    q: Floats
    lower: Floats
    upper: Floats
    best: Mask

    def __post_init__(self) -> None:
        freeze(self.q, self.lower, self.upper, self.best)


class Measures(Protocol):
    """What a policy does from the start. `Evaluation` describes each of these."""

    def probabilities(self) -> Floats: ...
    def totals(self, names: Iterable[str]) -> dict[str, float]: ...
    def rates(self, names: Iterable[str]) -> dict[str, float]: ...
    def occupancy(self) -> Floats: ...
    def stationary(self) -> Floats: ...


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation(Tabular, Displayable):
    """What a policy is worth, as `evaluate` returns it.

    Attributes:
        mdp: The model.
        values: (n_states,) the values, which are gains under `Average`.
        errors: (n_states,) the proven bound on each value's error.
        iterations: The number of times that the method improved all states.
        method: The names of the methods that ran.
        iterates: With `keep_iterates`, the `values` and the `policy` after each iteration.
    """

    mdp: MDP
    values: Floats
    errors: Floats
    iterations: int
    method: str
    build_measures: Callable[[Evaluation], Measures]
    build_bias: Callable[[Evaluation], Floats | None]
    iterates: tuple[Iterate, ...] = ()

    def __post_init__(self) -> None:
        freeze(self.values, self.errors)

    @cached_property
    def bias(self) -> Floats | None:
        """Under `Average`, the advantage of starting in each state. It is centred on first use."""
        freeze(bias := self.build_bias(self))
        return bias

    @cached_property
    def error_bound(self) -> float:
        """No finite value is further than this from the exact one."""
        return float(self.errors.max())

    @cached_property
    def start_value(self) -> float:
        """The expected value under the start distribution."""
        states = np.flatnonzero(self.mdp.start)
        values = self.values[states]
        if np.isposinf(values).any() and np.isneginf(values).any():
            raise MdpError("the start has no value: some start states are worth inf, others -inf")
        return float(np.sum(self.mdp.start[states] * values))

    def value(self, number: int | None = None, /, **variables: Any) -> float:
        """Look up one state's value.

        Args:
            number: The state's number.
            **variables: Its variables instead, as in `stock=3`.

        Returns:
            Its entry of `values`.

        Raises:
            MdpError: There is no such state.
        """
        return float(self.values[self.mdp.index(number, **variables)])

    @cached_property
    def probabilities(self) -> Floats:
        """The probability that the policy takes each pair."""
        return self._measures.probabilities()

    def totals(self, *names: str) -> dict[str, float]:
        """Add up amounts from the start, as the objective adds up rewards.

        That is a gain under `Average`, and a plain total until the target under `Reach`.

        Args:
            *names: The amounts to add up; by default, all.

        Returns:
            The totals by name, as accurate as `evaluate`. One that has no limit is NaN.

        Raises:
            MdpError: The model has no such amount.
            SolveError: Doubles cannot give that accuracy.
        """
        return self._measures.totals(names)

    def rates(self, *names: str) -> dict[str, float]:
        """Average amounts over the long run, from the start.

        Args:
            *names: The amounts to average; by default, all.

        Returns:
            The mean of each per unit of time, by name.

        Raises:
            MdpError: The model has no such amount.
            SolveError: Doubles cannot give the accuracy of `evaluate`.
        """
        return self._measures.rates(names)

    def occupancy(self) -> Floats:
        """Count the visits to each state, from the start.

        Returns:
            (n_states,) the expected and discounted number of steps taken there. It is 0 where an
            episode is over, and infinite where undiscounted steps recur for ever.

        Raises:
            SolveError: The policy's chain is too large and mixes too slowly.
        """
        return self._measures.occupancy()

    def stationary(self) -> Floats:
        """Find the long-run distribution of the state, from the start.

        Returns:
            (n_states,) the share of time spent there. An episode stays where it has ended. A plan
            for a horizon keeps to its first policy.

        Raises:
            SolveError: The policy's chain is too large and mixes too slowly.
        """
        return self._measures.stationary()

    @cached_property
    def _measures(self) -> Measures:
        return self.build_measures(self)

    @property
    def significant_values(self) -> Floats:
        """The `values` to show, with 0 for each that its error does not tell from 0."""
        return np.where(np.abs(self.values) <= self.errors, 0.0, self.values)

    def columns(self) -> Columns:
        """Return a row for each state, with its variables and its value."""
        states = np.arange(self.mdp.n_states)
        return joined(state_columns(self.mdp.names, states), self.findings(states), "state")

    def findings(self, states: Ints) -> Columns:
        """Return the columns that follow the variables, for some states."""
        values: Columns = {"value": self.values[states]}
        return values if self.bias is None else values | {"bias": self.bias[states]}

    def __repr__(self) -> str:
        try:
            start = f"{self.start_value:.6g}"
        except MdpError:
            start = "undefined"
        return (
            f"<{type(self).__name__}: start value {start}, error at most {self.error_bound:.2g}, "
            f"{self.mdp.n_states:,} states, {self.method}>"
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Solution(Evaluation):
    """The optimal values and a policy that attains them. It has all that an `Evaluation` has.

    Attributes:
        policy: (n_states,) the number of an action within each state. Under constraints or logit
            choice the optimum is `probabilities`, and this is the likeliest action.
        mixture: (n_pairs,) the probabilities of a constrained optimum, and else None.
        prices: The Lagrange multiplier of each constrained amount, by name.
    """

    policy: Ints
    build_action_values: Callable[[Solution], ActionValues]
    build_stage: Callable[[int], Solution] | None = None
    mixture: Floats | None = None
    prices: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        freeze(self.policy, self.mixture)

    @property
    def is_randomized(self) -> bool:
        """Whether `probabilities` may say more than `policy` does."""
        return self.mixture is not None or self.mdp.objective.logit is not None

    @cached_property
    def probabilities(self) -> Floats:
        """The probability that the policy takes each pair."""
        objective = self.mdp.objective
        if objective.logit is not None:
            return soft_maximum(objective.sign * self.q, self.mdp.offsets, objective.logit)[1]
        return self._measures.probabilities() if self.mixture is None else self.mixture

    @cached_property
    def action_values(self) -> ActionValues:
        """The value of each pair, with its bounds. It is computed on first use."""
        return self.build_action_values(self)

    @property
    def q(self) -> Floats:
        """The value of each pair: of taking that action, and of acting best from then on."""
        return self.action_values.q

    def action(self, number: int | None = None, /, **variables: Any) -> str:
        """Look up what the policy does in one state.

        Args:
            number: The state's number.
            **variables: Its variables instead, as in `stock=3`.

        Returns:
            The action's label.

        Raises:
            MdpError: There is no such state.
        """
        state = self.mdp.index(number, **variables)
        return self.mdp.names.label(self.mdp.offsets[state] + self.policy[state])

    def best_actions(self, number: int | None = None, /, **variables: Any) -> list[str]:
        """List the actions of one state that are not provably worse than the best.

        Args:
            number: The state's number.
            **variables: Its variables instead, as in `stock=3`.

        Returns:
            Their labels, in the state's order.

        Raises:
            MdpError: There is no such state.
        """
        pairs = self.mdp.pairs(self.mdp.index(number, **variables))
        return list(self.mdp.names.labels(pairs)[self.action_values.best[pairs]])

    def findings(self, states: Ints) -> Columns:
        taken = self.mdp.offsets[states] + self.policy[states]
        found = super().findings(states) | {"action": self.mdp.names.labels(taken)}
        if self.is_randomized:
            found["probability"] = self.probabilities[taken]
            found["otherwise"] = self._other_actions(states, taken)
        return found

    def _other_actions(self, states: Ints, taken: Ints) -> NDArray[np.object_]:
        """Return, for each of `states`, what the policy may do besides its pair in `taken`."""
        pairs = members(self.mdp.offsets, states)
        rows = np.repeat(np.arange(len(states)), sizes_of(self.mdp.offsets, states))
        is_other = (self.probabilities[pairs] > 0) & (pairs != taken[rows])
        mixed, firsts = np.unique(rows[is_other], return_index=True)
        cells = np.full(len(states), None, object)
        for row, others in zip(mixed, np.split(pairs[is_other], firsts)[1:], strict=True):
            cells[row] = describe_mixture(self.mdp.names, others, self.probabilities)
        return cells

    def columns(self) -> Columns:
        """Return a row for each state: its variables, value, action and that action's arguments."""
        table, names = super().columns(), self.mdp.names
        codes = names.action_codes[self.mdp.offsets[:-1] + self.policy]
        for name, by_label in names.action_arguments.items():
            table[f"action.{name}" if name in table else name] = by_label[codes]
        return table

    def stage(self, steps: int) -> Solution:
        """Compute a later stage of the plan for a horizon.

        Args:
            steps: The number of steps that have been taken.

        Returns:
            The solution for the steps that remain.

        Raises:
            MdpError: The objective has no horizon, or a shorter one.
        """
        objective = self.mdp.objective
        if objective.steps is None or self.build_stage is None:
            raise MdpError(f"only a horizon has stages; this objective is `{objective}`")
        steps = whole_number("the stage", steps, 0, objective.steps)
        return self.build_stage(steps) if steps else self


def describe_mixture(names: Names, pairs: Ints, probabilities: Floats) -> str:
    """Return some pairs as in "wait 0.6 or buy 0.4", the likeliest first."""
    pairs = pairs[np.argsort(-probabilities[pairs], kind="stable")]
    shares = zip(names.labels(pairs).tolist(), probabilities[pairs].tolist(), strict=True)
    return " or ".join(f"{label} {probability:.7g}" for label, probability in shares)


def named_totals(result: Evaluation) -> dict[str, float]:
    """Return the totals worth showing: all but `reward` and `cost`, unless those are limited."""
    limited = {constraint.name for constraint in result.mdp.constraints}
    names = [name for name in result.mdp.amounts if name not in {"reward", "cost"} - limited]
    return result.totals(*names) if names else {}


def broken_constraints(result: Evaluation, totals: Mapping[str, float], tol: float) -> list[str]:
    """Return the constraints that a given policy's totals miss by more than `tol`."""
    limits = () if isinstance(result, Solution) else result.mdp.constraints
    return [str(c) for c in limits if not c.sign * (totals[c.name] - c.bound) <= tol]
