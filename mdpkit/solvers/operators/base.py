"""What the solvers ask of every transition operator."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from mdpkit.core.rows import owners
from mdpkit.core.types import Floats, Ints, Mask

T = TypeVar("T", bound=NDArray[Any])


class NeedsFlat(Exception):
    """The job needs the operator's nonzeros, for the reason that is the message."""


class Extremes(NamedTuple):
    """The extremes of the changes that one backup made, and of the new values."""

    least_change: float
    most_change: float
    least_value: float
    most_value: float

    @classmethod
    def between(cls, before: Floats, after: Floats) -> Extremes:
        changes = after - before
        return cls(changes.min(), changes.max(), after.min(), after.max())


@dataclass(frozen=True, eq=False)
class Operator(ABC):
    """A stochastic matrix P with a row for each pair. State s has `offsets[s]:offsets[s + 1]`.

    A row stands for itself divided by its exact sum. Every state has at least one pair.
    """

    offsets: Ints
    is_large: bool
    """Whether numba works on the user's model, and so on every problem derived from it."""

    @property
    def n_states(self) -> int:
        return len(self.offsets) - 1

    @property
    def n_pairs(self) -> int:
        return int(self.offsets.item(-1))

    @property
    def is_chain(self) -> bool:
        """Whether each state has just one pair."""
        return self.n_pairs == self.n_states

    @cached_property
    def owners(self) -> Ints:
        """The state of each pair."""
        return owners(self.offsets)

    @property
    @abstractmethod
    def size(self) -> int:
        """About how many multiplications one product takes."""

    @property
    @abstractmethod
    def rounding(self) -> float:
        """A bound on the error of `expect(v)`, relative to `P @ abs(v)`."""

    @property
    @abstractmethod
    def self_loops(self) -> Mask:
        """Pairs that are known to stay where they are."""

    @abstractmethod
    def expect(self, values: Floats) -> Floats:
        """Return `P @ values`, as a new array."""

    @abstractmethod
    def highest(self, values: Floats) -> Floats:
        """Return, by pair, the highest of `values` over the states that can follow."""

    def extremes(self, values: Floats, pairs: Ints) -> tuple[Floats, Floats]:
        """Return, for each of `pairs`, the lowest and the highest of `values` that can follow."""
        return -self.highest(-values)[pairs], self.highest(values)[pairs]

    @abstractmethod
    def entering(self, states: Mask) -> Mask:
        """Return the pairs that can lead to one of `states`."""

    @abstractmethod
    def restrict(self, pairs: Ints, offsets: Ints) -> Operator:
        """Return the operator of just these pairs, grouped into states by `offsets`."""

    @abstractmethod
    def lumped(self, classes: Ints, pairs: Ints, offsets: Ints) -> Operator:
        """Return `restrict`, with each next state replaced by its entry of `classes`.

        The pair -1 stands for a sure step to the last of the new states.
        """

    def successors(self, pairs: Mask) -> Mask:
        """Return the states that one of `pairs` can lead to."""
        raise NeedsFlat("a model in which play can go on for ever without a cost")

    def chain(self, policy: Ints) -> Operator:
        """Return the policy's chain in the form that suits a method, however that rounds."""
        return self.restrict(policy, np.arange(len(policy) + 1, dtype=np.int32))

    @property
    def has_cheap_sweeps(self) -> bool:
        """Whether a sweep over a policy's rows takes much less time than a backup."""
        return False

    @property
    def has_flat_chains(self) -> bool:
        """Whether `chain` gives a flat operator."""
        return False

    @abstractmethod
    def mix(self, probabilities: Floats) -> Operator:
        """Return the chain in which each state takes its pairs with these probabilities."""

    def backup(
        self,
        rewards: Floats,
        discount: float,
        decided: Mask,
        values: Floats,
        out: Floats,
        policy: Ints,
    ) -> Extremes:
        """Apply the Bellman optimality operator to `values`, but not to the decided states.

        `out` gets the new values, and `policy`, which comes in as a guess, the pairs that have
        them.
        """
        q = self.expect(discount * values)
        q += rewards
        if self.is_chain:
            out[:] = q
        else:
            out[:], policy[:] = self.best(q)
        np.copyto(out, values, where=decided)
        return Extremes.between(values, out)

    def best(self, scores: Floats) -> tuple[Floats, Ints]:
        """Return, by state, the highest score of its pairs and the first pair that has it."""
        if self.is_large:
            from mdpkit.solvers.operators import kernels

            return kernels.best(scores, self.offsets)
        firsts = self.offsets[:-1]
        highest = np.maximum.reduceat(scores, firsts)
        (tops,) = (~(scores < self.by_pair(highest))).nonzero()
        return highest, tops.take(tops.searchsorted(firsts)).astype(np.int32)

    def first(self, pairs: Mask) -> Ints:
        """Return the policy that takes each state's first of `pairs`, or else its first pair."""
        return self.best(pairs.astype(float))[1]

    def by_pair(self, by_state: T) -> T:
        """Return each state's entry, for each of its pairs."""
        if self.n_pairs >= 8 * self.n_states:
            return cast(T, by_state.repeat(self.offsets[1:] - self.offsets[:-1]))
        return cast(T, by_state.take(self.owners))

    def states_of(self, pairs: Mask) -> Mask:
        """Return the states that own one of `pairs`."""
        states = np.zeros(self.n_states, bool)
        states[self.owners.compress(pairs)] = True
        return states

    def mask(self, pairs: Ints | None = None) -> Mask:
        """Return the mask of the pairs with these numbers; by default, of none."""
        mask = np.zeros(self.n_pairs, bool)
        if pairs is not None:
            mask[pairs] = True
        return mask
