"""The one form that every objective is reduced to."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mdpkit.core.rows import EPSILON, members, offsets_of, sizes_of
from mdpkit.core.types import Floats, Ints, Mask, freeze
from mdpkit.solvers.bellman import Arithmetic, arithmetic
from mdpkit.solvers.bellman.rows import Ceilings, Rows, Sweep

UNDERFLOW = 1e-300
"""More than all that a row's products can lose by being too small for a double."""


def sign_of(payoffs: Floats) -> int:
    return 1 if payoffs.min() >= 0 else -1 if payoffs.max() <= 0 else 0


@dataclass(frozen=True, eq=False)
class Problem:
    """Maximize the discounted rewards until a `fixed` state, which pays its entry of `prizes`.

    The other states are free; their prizes are 0. A fixed state's rows mean nothing. A policy is a
    pair for each state. Each true reward is within `reward_errors` of the stored one. `origins`
    gives each pair's number in the user's model, or -1, once pairs have been renumbered.
    """

    rows: Rows
    rewards: Floats
    discount: float
    fixed: Mask
    prizes: Floats
    sign: int
    """1 if nothing in the user's model costs, -1 if something does and nothing pays, else 0."""
    reward_errors: Floats | None = None
    origins: Ints | None = None
    roundings: int = 0
    """By how many epsilons each probability may be off, where rows are a policy's mixtures."""

    def __post_init__(self) -> None:
        freeze(self.rewards, self.fixed, self.prizes)

    @property
    def n_states(self) -> int:
        return self.rows.n_states

    @property
    def large(self) -> bool:
        return self.rows.large

    @property
    def arithmetic(self) -> Arithmetic:
        return arithmetic(self.large)

    @cached_property
    def n_free(self) -> int:
        return self.n_states - int(np.count_nonzero(self.fixed))

    @property
    def is_endless(self) -> bool:
        """Whether no state is fixed, so that only a discount keeps the values finite."""
        return self.n_free == self.n_states

    @cached_property
    def free_pairs(self) -> Mask:
        """The pairs of the free states."""
        rows = self.rows
        if self.n_free > 0.99 * self.n_states:
            return ~rows.mask(members(rows.offsets, np.flatnonzero(self.fixed)))
        free: Mask = ~self.fixed
        return rows.by_pair(free)

    @cached_property
    def payoffs(self) -> tuple[float, float]:
        """The least and the most that a reward or a prize pays."""
        payoffs = [self.rewards] if self.is_endless else [self.rewards, self.prizes]
        return float(min(map(np.min, payoffs))), float(max(map(np.max, payoffs)))

    @cached_property
    def fades(self) -> bool:
        """Whether rewards are so rare that values fade with distance, as fast as their errors."""
        return 0 in self.payoffs and bool(np.count_nonzero(self.rewards) < self.n_free / 8)

    @cached_property
    def has_free_steps(self) -> bool:
        """Whether a free state has a pair that costs nothing."""
        return bool((self.free_pairs & (self.rewards >= 0)).any())

    @cached_property
    def sources(self) -> Mask:
        """The states from which value spreads: prizes, or a few rewards, or else all the ends."""
        if self.prizes.any() and self.sign:
            return self.prizes.astype(bool)
        if self.payoffs[1] > 0:
            rewarding = self.rows.states_of((self.rewards > 0) & self.free_pairs)
            if 0 < np.count_nonzero(rewarding) < self.n_free / 8:
                return rewarding
        return self.fixed

    @cached_property
    def doubts(self) -> Floats:
        """By pair: how far to move its reward to cover all errors in the problem's own numbers.

        By the Markov chain tree theorem, a relative error d in each probability changes how often a
        state is visited by at most 2 n d, relatively.
        """
        doubts = np.zeros(self.rows.n_pairs) if self.reward_errors is None else self.reward_errors
        if not self.roundings:
            return doubts
        payoffs: Floats = np.abs(self.rewards) + self.rows.matrix @ np.abs(self.prizes)
        return doubts + 4 * self.n_states * self.roundings * EPSILON * payoffs

    def first_policy(self) -> Ints:
        return self.rows.offsets[:-1].copy()

    def backup(
        self, values: Floats, out: Floats, policy: Ints, ceilings: Ceilings | None = None
    ) -> Sweep:
        """One Bellman backup into `out` and `policy`. A method that repeats it keeps `ceilings`."""
        model = self.rows, self.rewards, self.discount, self.fixed
        # From zeros no row need be read. The first two tests spare most calls a pass over `values`.
        if not (values[-1] or values[::64].any() or values.any()):
            best, policy[:] = self.arithmetic.best(self.rewards, self.rows.offsets)
            np.multiply(best, ~self.fixed, out=out)
            return Sweep.between(values, out)
        return self.arithmetic.backup(*model, values, out, policy, ceilings)

    def greedy(self, values: Floats) -> tuple[Floats, Ints]:
        """The best action value of each state, and a policy that has them."""
        out, policy = np.empty(self.n_states), self.first_policy()
        self.backup(values, out, policy)
        return out, policy

    def contenders(self, values: Floats, margin: float) -> tuple[Ints, Ints]:
        """The free pairs, with their states, that fall short of `values` by at most `margin`."""
        model = self.rows, self.rewards, self.discount, self.fixed
        return self.arithmetic.contenders(*model, values, margin)

    def drifts(self, values: Floats, pairs: Ints, states: Ints) -> tuple[Floats, Floats]:
        """For each pair, `discount * E[values[next]] - values[state]`, and a bound on its error.

        Summing differences from the state's own value keeps the error as small as they are, however
        large the values, and makes a row's deviation from sum 1 a relative error. For k entries,
        that deviation is at most 2k epsilons and the arithmetic adds (k + 4) / 2.
        """
        drifts, errors = self.arithmetic.steps(self.rows, values, pairs, states)
        errors *= (3 + self.roundings / 3) * EPSILON * self.discount
        if self.discount < 1:
            leaks = values[states]
            leaks *= 1 - self.discount
            drifts *= self.discount
            drifts -= leaks
            errors += 2 * EPSILON * np.abs(leaks, out=leaks)
        errors += UNDERFLOW
        return drifts, errors

    def gaps(self, values: Floats, pairs: Ints, states: Ints) -> tuple[Floats, Floats]:
        """For each pair, its action value less its state's value, and a bound on its error."""
        gaps, errors = self.drifts(values, pairs, states)
        gaps += self.rewards.take(pairs)
        errors += 2 * EPSILON * np.abs(gaps)
        if self.reward_errors is not None:
            errors += self.reward_errors[pairs]
        return gaps, errors

    def all_gaps(self, values: Floats) -> tuple[Floats, Floats]:
        return self.gaps(values, np.arange(self.rows.n_pairs, dtype=np.int32), self.rows.owners)

    def shaped(self, potential: Floats, doubts: Floats | None = None) -> Problem:
        """The problem whose values are these less a potential, which is known within `doubts`."""
        gaps, errors = self._fine_gaps(potential)
        if doubts is not None:
            errors += self.rows.by_pair(doubts) + self.rows.matrix @ doubts
        prizes = np.where(self.fixed, self.prizes - potential, 0.0)
        return replace(self, rewards=gaps, reward_errors=errors, prizes=prizes)

    def _fine_gaps(self, values: Floats) -> tuple[Floats, Floats]:
        """`all_gaps` in the widest floats that the machine has, and with each row's true sum."""
        rows, wide, discount = self.rows, values.astype(np.longdouble), np.longdouble(self.discount)
        starts, lengths, own = rows.indptr[:-1], np.diff(rows.indptr), rows.by_pair(wide)
        terms = (wide[rows.indices] - np.repeat(own, lengths)) * rows.data
        shares = discount / np.add.reduceat(rows.data, starts, dtype=np.longdouble)
        gaps = (
            self.rewards + (shares * np.add.reduceat(terms, starts) - (1 - discount) * own)
        ).astype(float)
        unit = (2 * lengths + 6) * np.finfo(np.longdouble).eps
        errors = shares * np.add.reduceat(np.abs(terms), starts) * (unit + self.roundings * EPSILON)
        errors += unit * (1 - discount) * np.abs(own) + 2 * EPSILON * np.abs(gaps) + UNDERFLOW
        return gaps, errors.astype(float) + (
            0 if self.reward_errors is None else self.reward_errors
        )

    def fixing(self, states: Mask, prizes: Floats | float = 0.0) -> Problem:
        """The same problem, where the free ones of `states` are known to be worth `prizes`."""
        known = (
            np.where(states & ~self.fixed, prizes, self.prizes) if np.any(prizes) else self.prizes
        )
        return replace(self, fixed=self.fixed | states, prizes=known)

    def rows_of(self, pairs: Ints, offsets: Ints) -> Rows:
        """A copy of the rows of `pairs`, grouped into states by `offsets`."""
        indptr = offsets_of(sizes_of(self.rows.indptr, pairs))
        indices, data = np.empty(indptr[-1], np.int32), np.empty(indptr[-1])
        self.arithmetic.copy_rows(self.rows, pairs, indptr[:-1], indptr[1:], indices, data)
        return Rows(offsets, indptr, indices, data, self.large)

    def taking(self, pairs: Ints, offsets: Ints, **changes: Any) -> Problem:
        """The problem with these pairs, grouped into states by `offsets`."""
        return replace(
            self,
            rows=self.rows_of(pairs, offsets),
            rewards=self.rewards[pairs],
            reward_errors=None if self.reward_errors is None else self.reward_errors[pairs],
            origins=pairs.copy() if self.origins is None else self.origins[pairs],
            **changes,
        )

    def following(self, policy: Ints) -> Problem:
        """The Markov chain of a policy."""
        return self.taking(policy, np.arange(self.n_states + 1, dtype=np.int32))

    def keeping(self, pairs: Ints, states: Ints | None = None) -> tuple[Problem, Ints]:
        """The problem with only these sorted pairs, of `states`, and its pairs' old numbers.

        A state that would have none keeps its first.
        """
        rows = self.rows
        if len(pairs) == rows.n_pairs:
            return self, pairs
        counts = np.bincount(
            rows.owners[pairs] if states is None else states, minlength=rows.n_states
        )
        if not counts.all():
            firsts = rows.offsets[:-1][counts == 0]
            pairs = np.insert(pairs, pairs.searchsorted(firsts), firsts)
        return self.taking(pairs, offsets_of(np.maximum(counts, 1))), pairs

    def among(self, states: Ints, values: Floats) -> Problem:
        """The problem of `states`, in that order. Their exits follow, fixed at `values`."""
        counts = sizes_of(self.rows.offsets, states)
        pairs = members(self.rows.offsets, states)
        inner = self.rows_of(pairs, offsets_of(counts))
        is_outside = np.zeros(self.n_states, bool)
        is_outside[inner.indices] = True
        is_outside[states] = False
        outside = np.flatnonzero(is_outside)
        order = np.concatenate([states, outside])
        numbers = np.empty(self.n_states, np.int32)
        numbers[order] = np.arange(len(order), dtype=np.int32)
        extra = np.arange(1, len(outside) + 1, dtype=np.int32)
        rows = Rows(
            np.concatenate([inner.offsets, inner.n_pairs + extra]),
            np.concatenate([inner.indptr, inner.size + extra]),
            np.concatenate([numbers[inner.indices], numbers[outside]]),
            np.concatenate([inner.data, np.ones(len(outside))]),
            self.large,
        )
        errors = self.reward_errors
        return replace(
            self,
            rows=rows,
            rewards=np.pad(self.rewards[pairs], (0, len(outside))),
            reward_errors=None if errors is None else np.pad(errors[pairs], (0, len(outside))),
            origins=np.pad(self.origin_of(pairs), (0, len(outside)), constant_values=-1),
            fixed=np.arange(len(order)) >= len(states),
            prizes=np.pad(values[outside], (len(states), 0)),
        )

    def origin_of(self, pairs: Ints) -> Ints:
        return pairs if self.origins is None else self.origins[pairs]
