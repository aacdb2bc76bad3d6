"""Transitions as bare arrays, with what solvers derive from them computed once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from mdpkit.core.rows import owners
from mdpkit.core.types import Csr, Floats, Ints, Mask, freeze
from mdpkit.solvers.workers import interruptible

T = TypeVar("T", bound=NDArray[Any])
U = TypeVar("U")

Arrays = tuple[Ints, Ints, Ints, Floats]
"""The `offsets`, `indptr`, `indices` and `data` of some rows."""

_ROW_COST = 3
"""The entries that could be read in the time that it takes to begin a row."""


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
    _recalled: dict[object, tuple[list[Mask], object]] = field(default_factory=dict, init=False)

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
    def is_chain(self) -> bool:
        """Whether each state has just one row."""
        return self.n_pairs == self.n_states

    @property
    def arrays(self) -> Arrays:
        return self.offsets, self.indptr, self.indices, self.data

    @cached_property
    def matrix(self) -> Csr:
        return sp.csr_array((self.data, self.indices, self.indptr), (self.n_pairs, self.n_states))

    @cached_property
    def unsigned(self) -> Arrays:
        """The four arrays for kernels: an unsigned index skips numba's wrap-around test."""
        offsets, indptr, indices = (array.view(np.uint32) for array in self.arrays[:3])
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

    def recall(self, derive: Callable[..., U], *masks: Mask) -> U:
        """`derive(self, *masks)`. A step of the analysis often begins with what the last found."""
        last = self._recalled.get(derive)
        if not (last and all(map(np.array_equal, last[0], masks))):
            last = self._recalled[derive] = [mask.copy() for mask in masks], derive(self, *masks)
        return cast(U, last[1])

    def forget(self) -> None:
        """Free what only the analysis needs, which takes half as much memory as the rows."""
        self._recalled.clear()
        vars(self).pop("predecessors", None)

    @property
    def work(self) -> int:
        return self.work_before(self.n_states)

    def work_before(self, state: int) -> int:
        """The cost of reading the rows of all earlier states, counted in entries."""
        pair = self.offsets.item(state)
        return self.indptr.item(pair) + _ROW_COST * pair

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


class Ceilings:
    """The most that each pair can be worth, kept from one backup of a problem to the next.

    A pair that loses even at its ceiling need not be read (Hastings and van Nunen's elimination).
    """

    _kept: tuple[Floats, Floats] | None = None

    def advance(self, rows: Rows, values: Floats) -> tuple[Floats, float]:
        """The last backup's ceilings, to be updated, and the most that values rose since."""
        ceilings, before = self._kept or (np.full(rows.n_pairs, np.inf), values)
        self._kept = ceilings, values.copy()
        return ceilings, float((values - before).max())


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
