"""The flat transition operator: one CSR matrix, on NumPy if it is small and on numba if large."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from mdpkit.core.loops import run_loop
from mdpkit.core.products import repays_kernel
from mdpkit.core.rows import EPSILON, members, offsets_of, owners, sizes_of
from mdpkit.core.types import Csr, Floats, Ints, Mask, freeze, read_only
from mdpkit.core.workers import in_parts, interruptible
from mdpkit.solvers import tuning
from mdpkit.solvers.operators.base import Extremes, NeedsFlat, Operator

T = TypeVar("T")

Arrays = tuple[Ints, Ints, Ints, Floats]
"""The `offsets`, `indptr`, `indices` and `data` of a flat operator."""

_ROW_COST = 3
"""The nonzeros that could be read in the time that it takes to begin a row."""

_INTERPRETING = 75
"""The items that NumPy gets through while Python reads one nonzero."""


@dataclass(frozen=True, eq=False)
class FlatOperator(Operator):
    """The arrays of a CSR matrix. Indices are int32 and may repeat within a row.

    A row of k entries sums to within 2k epsilons of 1.
    """

    indptr: Ints
    indices: Ints
    data: Floats

    def __post_init__(self) -> None:
        # numba compiles a kernel anew for each mix of read-only and writable arguments.
        freeze(self.offsets, self.indptr, self.indices, self.data)

    @property
    def size(self) -> int:
        return len(self.data)

    @property
    def rounding(self) -> float:
        return 3 * EPSILON * self.longest

    @property
    def has_flat_chains(self) -> bool:
        return True

    @property
    def arrays(self) -> Arrays:
        return self.offsets, self.indptr, self.indices, self.data

    @cached_property
    def matrix(self) -> Csr:
        return sp.csr_array((self.data, self.indices, self.indptr), (self.n_pairs, self.n_states))

    @cached_property
    def longest(self) -> int:
        """The most entries in a row."""
        return int((self.indptr[1:] - self.indptr[:-1]).max())

    @cached_property
    def self_loops(self) -> Mask:
        stays: Mask = self.indices.take(self.indptr[:-1]) == self.owners
        stays &= np.diff(self.indptr) == 1
        return stays

    @cached_property
    def predecessors(self) -> tuple[Ints, Ints]:
        """`starts` and `pairs`, such that `pairs[starts[s]:starts[s + 1]]` can enter state s."""
        if self.size <= tuning.TINY_SIZE:
            starts = offsets_of(np.bincount(self.indices, minlength=self.n_states))
            return starts, owners(self.indptr).take(self.indices.argsort(kind="stable"))
        pattern = np.ones(self.size, bool), self.indices, self.indptr
        columns = interruptible(
            self.size, sp.csr_array(pattern, (self.n_pairs, self.n_states)).tocsc
        )
        return columns.indptr, columns.indices

    @property
    def graph(self) -> FlatOperator:
        """One row for each state, of all that its pairs lead to."""
        return self if self.is_chain else self._graph

    @cached_property
    def _graph(self) -> FlatOperator:
        return self.state_graph(np.ones(self.n_pairs, bool))

    def state_graph(self, usable: Mask) -> FlatOperator:
        """Return one row for each state, of all that its usable pairs lead to, with no repeats.

        The entries of such a row are no probabilities.
        """
        n = self.n_states
        starts, targets = np.empty(n + 1, np.int32), np.empty(self.size + 1, np.int32)
        self.run(_successors, self.arrays, usable.copy(), np.zeros(n, np.int32), starts, targets)
        targets, offsets = targets[: starts[-1]], np.arange(n + 1, dtype=np.int32)
        ones = np.broadcast_to(1.0, len(targets))
        return FlatOperator(offsets, self.is_compiled, starts, targets, ones)

    def release_graphs(self) -> None:
        """Free what only the graph analysis needs, which takes half as much memory as the rows."""
        for name in ("predecessors", "_graph"):
            vars(self).pop(name, None)

    def expect(self, values: Floats) -> Floats:
        if self.size <= tuning.TINY_SIZE:
            return np.add.reduceat(self.data * values.take(self.indices), self.indptr[:-1])
        means: Floats = self.matrix @ values
        return means

    def highest(self, values: Floats) -> Floats:
        return self.extremes(values, np.arange(self.n_pairs))[1]

    def extremes(self, values: Floats, pairs: Ints) -> tuple[Floats, Floats]:
        lowest, highest = np.empty((2, len(pairs)))
        given = read_only(values), read_only(pairs.astype(np.int32, copy=False))
        self.run(_extremes, self.arrays, *given, lowest, highest)
        return lowest, highest

    def entering(self, states: Mask) -> Mask:
        return self.expect(states.astype(float)) > 0

    def successors(self, pairs: Mask) -> Mask:
        states = np.zeros(self.n_states, bool)
        states[self.indices.take(members(self.indptr, np.flatnonzero(pairs)))] = True
        return states

    def restrict(self, pairs: Ints, offsets: Ints) -> FlatOperator:
        indptr = offsets_of(sizes_of(self.indptr, pairs))
        if self.is_large:
            from mdpkit.solvers.operators import kernels

            indices, data = np.empty(indptr[-1], np.int32), np.empty(indptr[-1])
            kernels.copy_rows(self, pairs, indptr, indices, data)
        else:
            entries = members(self.indptr, pairs)
            indices, data = self.indices.take(entries), self.data.take(entries)
        return FlatOperator(offsets, self.is_large, indptr, indices, data)

    def lumped(self, classes: Ints, pairs: Ints, offsets: Ints) -> FlatOperator:
        # Any row makes a sure step, once all its entries lead to one state.
        rows = self.restrict(np.where(pairs < 0, np.diff(self.indptr).argmin(), pairs), offsets)
        indices = classes.take(rows.indices)
        indices[members(rows.indptr, np.flatnonzero(pairs < 0))] = len(offsets) - 2
        return replace(rows, indices=indices)

    def switch_rows(self, chain: FlatOperator, states: Ints, pairs: Ints) -> FlatOperator | None:
        """Return a `chain` of this operator with new pairs in some states, if their rows fit.

        It takes over the arrays of the old chain, which must not be used again.
        """
        if not self.is_large:
            return None
        if not np.array_equal(sizes_of(self.indptr, pairs), sizes_of(chain.indptr, states)):
            return None
        from mdpkit.solvers.operators import kernels

        chain.indices.flags.writeable = chain.data.flags.writeable = True
        kernels.copy_rows(self, pairs, chain.indptr.take(states), chain.indices, chain.data)
        return replace(chain)

    def mix(self, probabilities: Floats) -> FlatOperator:
        data = self.data * np.repeat(probabilities, np.diff(self.indptr))
        offsets = np.arange(self.n_states + 1, dtype=np.int32)
        return replace(self, offsets=offsets, indptr=self.indptr[self.offsets], data=data)

    def backup(
        self,
        rewards: Floats,
        discount: float,
        decided: Mask,
        values: Floats,
        out: Floats,
        policy: Ints,
    ) -> Extremes:
        if not self.is_large:
            return super().backup(rewards, discount, decided, values, out, policy)
        from mdpkit.solvers.operators import kernels

        return Extremes(*kernels.backup(self, rewards, discount, decided, values, out, policy))

    @property
    def is_compiled(self) -> bool:
        """Whether a loop over the nonzeros is worth compiling."""
        return self.is_large or self.size >= tuning.INTERPRETED_SIZE

    def run(self, loop: Callable[..., T], *arguments: Any) -> T:
        """Run a loop of `core.loops` that goes over all the nonzeros in one call."""
        # Both forms give the same bits, so a process that solves many models may change over.
        is_repaid = self.size > tuning.DENSE_STATES and repays_kernel(_INTERPRETING * self.size)
        compiled = self.is_compiled or is_repaid
        return interruptible(self.size, lambda: run_loop(loop, compiled, *arguments))

    def over_states(self, task: Callable[[int, int], T]) -> list[T]:
        """Run `task(first, stop)` on ranges of states with equal work, one range to a thread."""
        return in_parts(task, self.n_states, self._work_before(self.n_states), self._work_before)

    def over_pairs(self, task: Callable[[int, int], T], count: int) -> list[T]:
        """Run `task(first, stop)` on equal parts of a list of `count` pairs."""
        return in_parts(task, count, self._work_before(self.n_states) * count // self.n_pairs)

    def _work_before(self, state: int) -> int:
        pair = self.offsets.item(state)
        return int(self.indptr.item(pair) + _ROW_COST * pair)


def flat(operator: Operator, purpose: str) -> FlatOperator:
    """Return `operator` if it is flat, and else ask for that form, for `purpose`."""
    if not isinstance(operator, FlatOperator):
        raise NeedsFlat(purpose)
    return operator


def _extremes(rows: Arrays, values: Floats, pairs: Ints, lowest: Floats, highest: Floats) -> None:
    _, indptr, indices, _ = rows
    for place in range(len(pairs)):
        low, high = np.inf, -np.inf
        for entry in range(indptr[pairs[place]], indptr[pairs[place] + 1]):
            low, high = min(low, values[indices[entry]]), max(high, values[indices[entry]])
        lowest[place], highest[place] = low, high


def _successors(rows: Arrays, usable: Mask, seen: Ints, starts: Ints, targets: Ints) -> None:
    offsets, indptr, indices, _ = rows
    size = starts[0] = 0
    for state in range(len(seen)):
        for pair in range(offsets[state], offsets[state + 1]):
            for entry in range(indptr[pair], indptr[pair + usable[pair]]):
                targets[size] = target = indices[entry]
                size += seen[target] != state + 1
                seen[target] = state + 1
        starts[state + 1] = size
