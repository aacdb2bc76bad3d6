"""The transition operator: a model's probabilities, however they are stored."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Csr, Floats, Ints, Mask, freeze


class Transitions(ABC):
    """The stochastic matrix P of shape (n_pairs, n_states), as a linear operator.

    Only `tocsr` may take time or memory in proportion to the number of nonzeros of P.
    """

    @property
    @abstractmethod
    def is_flat(self) -> bool:
        """Whether P is stored as one sparse matrix, so that `tocsr` is free."""

    @property
    @abstractmethod
    def stored_size(self) -> int:
        """The number of probabilities that are stored."""

    @property
    @abstractmethod
    def flat_size(self) -> int:
        """The number of nonzeros of P; an estimate from above, unless P is flat."""

    @property
    @abstractmethod
    def rounding(self) -> float:
        """A bound on the error of `expect(v)`, relative to `P @ abs(v)` and apart from underflow.

        P is here the exact model, in which every stored distribution sums to exactly 1.
        """

    @abstractmethod
    def expect(self, values: Floats) -> Floats:
        """Return `P @ values`: by pair, the expectation of finite `values` in the next state."""

    @abstractmethod
    def highest(self, values: Floats) -> Floats:
        """Return, by pair, the highest of `values` over the states that can follow."""

    @abstractmethod
    def push(self, weights: Floats) -> Floats:
        """Return `weights @ P`: by state, the mass that arrives from `weights` on the pairs."""

    @abstractmethod
    def restrict(self, pairs: Ints) -> Transitions:
        """Return the operator `P[pairs]`, such as a policy's chain, for repeated products."""

    @abstractmethod
    def rows(self, pairs: Ints) -> Csr:
        """Return the rows of a few `pairs`, with sorted indices and no stored zero."""

    @abstractmethod
    def tocsr(self) -> Csr:
        """Return P as a `csr_array`, or raise `LimitError` at once if that is too large."""

    def entering(self, states: Mask) -> Mask:
        """Return the mask of the pairs that can lead to one of `states`, however unlikely."""
        return self.expect(states.astype(float)) > 0

    def successors(self, pairs: Mask) -> Mask:
        """Return the mask of the states that one of `pairs` can lead to, however unlikely."""
        return self.push(pairs.astype(float)) > 0


@dataclass(frozen=True, eq=False)
class FlatTransitions(Transitions):
    """P as one `csr_array`, with sorted int32 indices and no stored zero."""

    matrix: Csr

    def __post_init__(self) -> None:
        freeze(self.matrix.data, self.matrix.indices, self.matrix.indptr)

    def __reduce__(self) -> tuple[type[FlatTransitions], tuple[Csr]]:
        # Pickle makes arrays writable again, so they must pass through the constructor.
        return FlatTransitions, (self.matrix,)

    @property
    def is_flat(self) -> bool:
        return True

    @property
    def stored_size(self) -> int:
        return int(self.matrix.nnz)

    @property
    def flat_size(self) -> int:
        return self.stored_size

    @cached_property
    def rounding(self) -> float:
        # A row of k entries sums to within 2k epsilons of 1, and its product loses k / 2 more.
        return 3 * EPSILON * int(np.diff(self.matrix.indptr).max(initial=0))

    def expect(self, values: Floats) -> Floats:
        means: Floats = self.matrix @ values
        return means

    def highest(self, values: Floats) -> Floats:
        return np.maximum.reduceat(values.take(self.matrix.indices), self.matrix.indptr[:-1])

    def push(self, weights: Floats) -> Floats:
        masses: Floats = self._transpose @ weights
        return masses

    @cached_property
    def _transpose(self) -> Any:
        return self.matrix.T

    def restrict(self, pairs: Ints) -> Transitions:
        return FlatTransitions(self.matrix[pairs])

    def rows(self, pairs: Ints) -> Csr:
        return self.matrix[pairs]

    def tocsr(self) -> Csr:
        return self.matrix
