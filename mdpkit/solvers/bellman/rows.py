"""Transitions as bare arrays, with what solvers derive from them computed once."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from mdpkit.core.rows import owners
from mdpkit.core.types import Csr, Floats, Ints, Mask, freeze
from mdpkit.solvers.workers import interruptible

T = TypeVar("T", bound=NDArray[Any])


@dataclass(frozen=True, eq=False)
class Rows:
    """A CSR row for each pair, grouped by `offsets`, with at least one for each state.

    Indices are int32 and may repeat. A row stands for itself divided by its exact sum.
    """

    offsets: Ints
    indptr: Ints
    indices: Ints
    data: Floats
    large: bool
    """Whether numba works on the model that these rows come from, and so on all its parts."""

    def __post_init__(self) -> None:
        # numba compiles a kernel anew for each mix of read-only and writable arguments.
        freeze(self.offsets, self.indptr, self.indices, self.data)

    @property
    def n_states(self) -> int:
        return len(self.offsets) - 1

    @property
    def n_pairs(self) -> int:
        return len(self.indptr) - 1

    @property
    def size(self) -> int:
        return len(self.data)

    @property
    def arrays(self) -> tuple[Ints, Ints, Ints, Floats]:
        return self.offsets, self.indptr, self.indices, self.data

    @cached_property
    def matrix(self) -> Csr:
        return sp.csr_array((self.data, self.indices, self.indptr), (self.n_pairs, self.n_states))

    @cached_property
    def unsigned(self) -> tuple[Ints, Ints, Ints, Floats]:
        """The four arrays for kernels: an unsigned index skips numba's wrap-around test."""
        offsets, indptr, indices = (
            a.view(np.uint32) for a in (self.offsets, self.indptr, self.indices)
        )
        return offsets, indptr, indices, self.data

    @cached_property
    def owners(self) -> Ints:
        """The state of each pair."""
        return owners(self.offsets)

    @cached_property
    def longest(self) -> int:
        """The most entries in a row."""
        return int(np.diff(self.indptr).max())

    @cached_property
    def loops(self) -> Mask:
        """The pairs that certainly stay where they are."""
        loops: Mask = self.indices.take(self.indptr[:-1]) == self.owners
        loops &= np.diff(self.indptr) == 1
        return loops

    @cached_property
    def predecessors(self) -> tuple[Ints, Ints]:
        """`starts` and `pairs`: those that can enter state s are `pairs[starts[s]:starts[s+1]]`."""
        pattern = sp.csr_array(
            (np.ones(self.size, bool), self.indices, self.indptr), (self.n_pairs, self.n_states)
        )
        transposed = interruptible(self.size, pattern.tocsc)
        return transposed.indptr, transposed.indices

    def forget_predecessors(self) -> None:
        """Free their memory, which is a third of the rows' own."""
        vars(self).pop("predecessors", None)

    def entries_before(self, state: int) -> int:
        return self.indptr.item(self.offsets.item(state))

    def by_pair(self, by_state: T) -> T:
        """Each state's entry, for each of its pairs."""
        return cast(T, by_state.take(self.owners))

    def states_of(self, pairs: Mask) -> Mask:
        """The states that own one of `pairs`."""
        states = np.zeros(self.n_states, bool)
        states[self.owners.compress(pairs)] = True
        return states

    def entering(self, states: Mask) -> Mask:
        """The pairs that can lead to one of `states`."""
        chances: Floats = self.matrix @ states.astype(float)
        return chances > 0

    def no_pairs(self) -> Mask:
        return np.zeros(self.n_pairs, bool)

    def mask(self, pairs: Ints) -> Mask:
        """A mask by pair, from pair numbers."""
        mask = self.no_pairs()
        mask[pairs] = True
        return mask


class Sweep(NamedTuple):
    """What one backup did: the extremes of the changes, and of the new values."""

    least_change: float
    most_change: float
    least_value: float
    most_value: float

    @classmethod
    def between(cls, before: Floats, after: Floats) -> Sweep:
        changes = after - before
        return cls(changes.min(), changes.max(), after.min(), after.max())
