"""The one form to which every objective is reduced, and bounds on its values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mdpkit.core.outcomes import Outcomes
from mdpkit.core.rows import members, offsets_of, sizes_of
from mdpkit.core.types import Floats, Ints, Mask, freeze
from mdpkit.core.workers import extremes
from mdpkit.solvers.operators.base import Extremes, Operator
from mdpkit.solvers.operators.flat import FlatOperator, flat

Reals: TypeAlias = NDArray[Any]
"""An array of doubles, of long doubles, or of `Decimal` objects."""

TINY = 1e-280
"""The least size of a value whose digits are asked for, which leaves room above underflow."""


def sign_of(payoffs: Floats) -> int:
    least, most = extremes(payoffs)
    return 1 if least >= 0 else -1 if most <= 0 else 0


@dataclass(frozen=True, eq=False)
class Bounds:
    """A claim, by state: the optimum lies from `lower` to `upper`, and `policy` earns `lower`.

    `values` is the estimate to report. A policy is the number of a pair for each state.
    """

    values: Floats
    lower: Reals
    upper: Reals
    policy: Ints

    @classmethod
    def unknown(cls, values: Floats, policy: Ints) -> Bounds:
        """Return an estimate of which nothing is claimed."""
        return cls(values, np.full(len(values), -np.inf), np.full(len(values), np.inf), policy)

    def map(self, change: Callable[[Reals], Reals], policy: Ints) -> Bounds:
        """Return the bounds with `change` applied to each of their arrays, for another policy."""
        return Bounds(change(self.values), change(self.lower), change(self.upper), policy)


@dataclass(frozen=True, eq=False)
class Problem:
    """Maximize the discounted rewards until a `decided` state, which pays its terminal value.

    The terminal value of an undecided state is 0, and the rows of a decided state mean nothing.
    """

    operator: Operator
    rewards: Floats
    discount: float
    decided: Mask
    terminal_values: Floats
    sign: int
    """1 if nothing in the user's model costs, -1 if something does and nothing pays, else 0."""
    reward_errors: Floats | None = None
    """By pair, how far the true reward may be from the stored one."""
    probability_error: float = 0.0
    """The relative error of each probability, where rows are mixtures of the user's."""
    origins: Ints | None = None
    """Each pair's number in the user's model, or -1, once pairs have been renumbered."""
    outcomes: Callable[[], Outcomes] | None = None
    """Builds the table of each pair's outcomes, unless they all have the pair's reward."""
    least_size: float = TINY
    """A smaller value need only have the absolute accuracy of one this large."""
    has_plateaus: bool = False
    """Whether regions of level values are known, in which a policy can stay almost for ever."""
    is_relative: bool = False
    """Whether the discount stands in for 1, and the values matter only up to a constant."""
    may_be_multichain: bool = False
    """Whether it is taken to have one gain on trial, which slow mixing would refute."""

    def __post_init__(self) -> None:
        freeze(self.rewards, self.decided, self.terminal_values)

    @property
    def n_states(self) -> int:
        return len(self.decided)

    @property
    def is_flat(self) -> bool:
        return isinstance(self.operator, FlatOperator)

    @property
    def rows(self) -> FlatOperator:
        """The operator, for code that reads its nonzeros."""
        return flat(self.operator, "this method")

    @cached_property
    def n_undecided(self) -> int:
        return self.n_states - int(np.count_nonzero(self.decided))

    @property
    def is_absorbing(self) -> bool:
        """Whether some state is decided. If none is, only a discount keeps the values finite."""
        return self.n_undecided < self.n_states

    @property
    def is_nearly_undiscounted(self) -> bool:
        """Whether no state is decided, and the discount only stands in for 1."""
        return self.discount > 1 - 1e-6 and not self.is_absorbing

    @cached_property
    def open_pairs(self) -> Mask:
        """The pairs of the undecided states."""
        if self.n_undecided > 0.99 * self.n_states:
            return ~self.operator.mask(members(self.operator.offsets, self.decided.nonzero()[0]))
        return self.operator.by_pair(~self.decided)

    @cached_property
    def reward_range(self) -> tuple[float, float]:
        return extremes(self.rewards)

    @cached_property
    def payoff_range(self) -> tuple[float, float]:
        """The least and the most that a reward or a terminal value pays."""
        least, most = self.reward_range
        if not self.is_absorbing:
            return least, most
        return min(least, self.terminal_values.min()), max(most, self.terminal_values.max())

    @property
    def value_range(self) -> tuple[float, float]:
        """What the terminal values allow a sum to be, on each side on which no reward lies."""
        if not self.sign and self.reward_errors is not None:
            return -np.inf, np.inf
        least, most = self.reward_range
        floor = min(self.payoff_range[0], 0.0) if least >= 0 else -np.inf
        return floor, max(self.payoff_range[1], 0.0) if most <= 0 else np.inf

    @property
    def scale(self) -> float:
        """The largest absolute reward or terminal value."""
        return max(-self.payoff_range[0], self.payoff_range[1])

    @cached_property
    def may_be_nearly_improper(self) -> bool:
        """Whether a policy can take 1e50 steps to end, and lose nothing by them."""
        if self.operator.is_chain or self.discount < 1:
            return False
        return self.has_plateaus or bool((self.open_pairs & (self.rewards >= 0)).any())

    def outcome_table(self) -> Outcomes:
        """Return each pair's outcomes, with the reward of each."""
        if self.outcomes:
            return self.outcomes()
        rows = self.rows
        return Outcomes(
            rows.indptr, rows.indices, rows.data, self.rewards.repeat(np.diff(rows.indptr))
        )

    def first_policy(self) -> Ints:
        return self.operator.offsets[:-1].copy()

    def backup(self, values: Floats, out: Floats, policy: Ints) -> Extremes:
        """Write one Bellman backup of `values` to `out`, and its greedy pairs to `policy`."""
        # From zeros no row need be read. The first two tests spare most calls a pass over `values`.
        if values[-1] or values[::64].any() or values.any():
            model = self.rewards, self.discount, self.decided
            return self.operator.backup(*model, values, out, policy)
        best, policy[:] = self.operator.best(self.rewards)
        np.multiply(best, ~self.decided, out=out)
        return Extremes.between(values, out)

    def greedy(self, values: Floats) -> tuple[Floats, Ints]:
        """Return one Bellman backup of `values`, and the greedy policy."""
        out, policy = np.empty(self.n_states), self.first_policy()
        self.backup(values, out, policy)
        return out, policy

    def with_rewards(self, rewards: Floats, errors: Floats | None = None) -> Problem:
        return replace(self, rewards=rewards, reward_errors=errors, outcomes=None)

    def without_rewards(self) -> Problem:
        return self.with_rewards(np.zeros_like(self.rewards))

    def deciding(self, states: Mask, values: Floats | float = 0.0) -> Problem:
        """Return the problem in which the undecided ones of `states` are worth `values`."""
        known = self.terminal_values
        if np.any(values):
            known = np.where(states & ~self.decided, values, known)
        return replace(self, decided=self.decided | states, terminal_values=known)

    def taking(self, pairs: Ints, offsets: Ints, **changes: Any) -> Problem:
        """Return the problem with just these pairs, grouped into states by `offsets`."""
        return replace(
            self,
            operator=self.operator.restrict(pairs, offsets),
            rewards=self.rewards.take(pairs),
            reward_errors=None if self.reward_errors is None else self.reward_errors.take(pairs),
            origins=self.origin_of(pairs.copy()),
            outcomes=None,
            **changes,
        )

    def following(self, policy: Ints) -> Problem:
        """Return the Markov chain of a policy."""
        if self.operator.is_chain:
            return self
        return self.taking(policy, np.arange(self.n_states + 1, dtype=np.int32))

    def chain(self, policy: Ints) -> Problem:
        """Return `following` with only what a method reads. The certificate must not use it."""
        if self.operator.is_chain:
            return self
        chain = self.with_rewards(self.rewards.take(policy))
        return replace(chain, operator=self.operator.chain(policy), origins=None)

    def keeping(self, usable: Mask) -> tuple[Problem, Ints]:
        """Return the problem with only the usable pairs, and the old number of each new pair.

        A state that would have no pair keeps its first.
        """
        operator, usable = self.operator, usable.copy()
        usable[operator.offsets[:-1].compress(~operator.states_of(usable))] = True
        pairs = usable.nonzero()[0].astype(np.int32)
        if len(pairs) == operator.n_pairs:
            return self, pairs
        counts = np.add.reduceat(usable, operator.offsets[:-1], dtype=np.int32)
        return self.taking(pairs, offsets_of(counts)), pairs

    def among(self, states: Ints, values: Floats) -> Problem:
        """Return the problem of `states`, in that order, followed by their other successors.

        Those successors are decided, at their entries of `values`.
        """
        operator = self.operator
        pairs = members(operator.offsets, states)
        is_outside = operator.successors(operator.mask(pairs))
        is_outside[states] = False
        order = np.concatenate([states, outside := np.flatnonzero(is_outside)])
        numbers = np.zeros(self.n_states, np.int32)
        numbers[order] = np.arange(len(order), dtype=np.int32)
        padding = 0, len(outside)
        return self.lumped(
            numbers,
            np.pad(pairs, padding, constant_values=-1),
            offsets_of(np.pad(sizes_of(operator.offsets, states), padding, constant_values=1)),
            decided=np.arange(len(order)) >= len(states),
            terminal_values=np.pad(values[outside], (len(states), 0)),
        )

    def lumped(self, classes: Ints, pairs: Ints, offsets: Ints, **changes: Any) -> Problem:
        """Return the problem on `Operator.lumped`. The pair -1 earns nothing."""

        def picked(by_pair: Floats) -> Floats:
            return np.where(pairs < 0, 0.0, by_pair.take(pairs))

        return replace(
            self,
            operator=self.operator.lumped(classes, pairs, offsets),
            rewards=picked(self.rewards),
            reward_errors=None if self.reward_errors is None else picked(self.reward_errors),
            origins=np.where(pairs < 0, -1, self.origin_of(pairs)),
            outcomes=None,
            **changes,
        )

    def origin_of(self, pairs: Ints) -> Ints:
        return pairs if self.origins is None else self.origins.take(pairs)
