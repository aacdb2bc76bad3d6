"""The transition operator of a factored model, which never lists the flat transitions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from mdpkit import limits
from mdpkit.core.contraction import Contraction
from mdpkit.core.frames import Axis, project, size_of
from mdpkit.core.grouping import factorize, number_rows
from mdpkit.core.products import picked
from mdpkit.core.stages import STOPPED, Distributions, Stage, csr, deviation_from_one, rounding_of
from mdpkit.core.transitions import FlatTransitions, Transitions
from mdpkit.core.types import Csr, Floats, Ints, Mask, freeze
from mdpkit.core.workers import in_parallel, mark, thread_count

_ENTRIES_AT_ONCE = 4_000_000
_SAMPLE = 64
_PAIRS_IN_A_SAMPLE = 100_000

_LONG = 500_000
"""Nanoseconds of a product from which threads pay for their start."""

_RESTRICTING = 10
"""Nanoseconds for each pair that it takes to find the stages' rows that some pairs need."""

_FAR = 30
"""A rough size that is so many times too large needs no closer look."""

_SMALL = 250_000
"""Transitions up to which a flat matrix is quick enough, however well it factors."""


class Branch(NamedTuple):
    """The random part of some actions: from their afterstates, through stages, to a next state.

    `states` has the next state of each element of the exit frame; any will do where none can occur.
    """

    contraction: Contraction
    states: Ints

    @property
    def n_afterstates(self) -> int:
        return size_of(self.contraction.entry)

    def rows(self, afterstates: Ints, n_states: int) -> Csr:
        contraction = self.contraction
        reached = Distributions.certain(contraction.entry, afterstates).after(contraction.stages)
        elements = project(np.maximum(reached.elements, 0), reached.frame, contraction.exit)
        states = np.where(reached.elements == STOPPED, n_states - 1, self.states.take(elements))
        matrix = reached.matrix
        rows = csr(matrix.data, states.take(matrix.indices), matrix.indptr, n_states)
        rows.sum_duplicates()
        return rows


@dataclass(frozen=True, eq=False)
class FactoredTransitions(Transitions):
    """P as a map from pairs to afterstates, followed by the stages of each afterstate's branch.

    Attributes:
        afterstates: (n_pairs,) numbers that count through the entry frames of all the `branches`.
        n_states: The number of columns. A step that stops leads to the last state.
    """

    afterstates: Ints
    branches: tuple[Branch, ...]
    n_states: int

    def __post_init__(self) -> None:
        freeze(self.afterstates)

    def __reduce__(self) -> tuple[type[FactoredTransitions], tuple[Any, ...]]:
        # This leaves out a matrix that has been multiplied out.
        return FactoredTransitions, (self.afterstates, self.branches, self.n_states)

    @classmethod
    def stacked(cls, parts: Sequence[FactoredTransitions]) -> FactoredTransitions:
        """Return the rows of all the `parts`, one below another."""
        starts = np.cumsum([0, *(part._starts[-1] for part in parts)], dtype=np.int32)
        afterstates = [part.afterstates + start for part, start in zip(parts, starts, strict=False)]
        branches = tuple(branch for part in parts for branch in part.branches)
        return cls(np.concatenate(afterstates), branches, parts[0].n_states)

    def flat_if_better(self) -> Transitions:
        """Return the flat form if it is small or about as quick, since more methods work on it."""
        break_even = max(_SMALL, 2 * (self.cost + len(self.afterstates)))
        if self._rough_flat_size() > _FAR * break_even:
            return self
        is_better = self.flat_size <= min(break_even, limits.TRANSITIONS.value)
        return FlatTransitions(self.tocsr()) if is_better else self

    def _rough_flat_size(self) -> float:
        """Return, without a product, what `flat_size` would be if a stage's rows were alike."""
        sample = np.sort(self.afterstates[:: 1 + len(self.afterstates) // 997])
        groups = by_branch(self.branches, self._starts, sample)
        total = sum(len(own) * branch.contraction.rough_outcomes for branch, own in groups)
        return float(total * len(self.afterstates) / len(sample))

    @property
    def is_flat(self) -> bool:
        return False

    @property
    def stored_size(self) -> int:
        stages = {stage for branch in self.branches for stage in branch.contraction.stages}
        return sum(int(stage.matrix.nnz) for stage in stages)

    @cached_property
    def flat_size(self) -> int:
        n_pairs, sample = len(self.afterstates), self.afterstates
        if n_pairs > _PAIRS_IN_A_SAMPLE:
            sample = np.random.default_rng(0).choice(sample, _PAIRS_IN_A_SAMPLE)
        total = sum(
            np.minimum(branch.contraction.count_outcomes(own), self.n_states).sum()
            for branch, own in by_branch(self.branches, self._starts, np.sort(sample))
        )
        return int(total if sample is self.afterstates else 1.05 * total * n_pairs / len(sample))

    @cached_property
    def rounding(self) -> float:
        return max(rounding_of(branch.contraction.stages) for branch in self.branches)

    @cached_property
    def cost(self) -> float:
        """The rough time of `expect_afterstates`, in nanoseconds."""
        own = sum(each.cost + len(states) * (not each.tail) for each, states in self.branches)
        return own + sum(tail.cost + size_of(tail.exit) for tail in self._tails)

    def cost_of_some(self, count: int) -> float:
        """Return the rough `cost` once it is restricted to so many pairs."""
        share = count // len(self.branches)
        return self.cost - sum(each.cost - each.cost_of_some(share) for each, _ in self.branches)

    def expect_afterstates(
        self, values: Floats | Mask, possible: bool = False, out: Floats | None = None
    ) -> Floats:
        """Return the expectation of `values` by afterstate, of which `expect` picks each pair's.

        It may overwrite an earlier result `out`, which spares the page faults of a new array.
        """
        # The kernels check no index.
        reals = np.asarray(values, float).reshape(self.n_states)
        means = np.empty(self._starts[-1]) if out is None else out

        def at_exit(number: int) -> Floats:
            states = self.branches[number].states
            return reals[: len(states)] if self._exits_in_order[number] else picked(reals, states)

        def pull(number: int) -> None:
            contraction = self.branches[number].contraction
            own = means[self._starts[number] : self._starts[number + 1]]
            given = shared[contraction.tail] if contraction.tail else at_exit(number)
            contraction.pull(given, reals[-1], possible=possible, out=own)

        shared = {
            t: t.pull(at_exit(k), reals[-1], possible=possible) for t, k in self._tails.items()
        }
        # Threads that take whole branches need to be woken only once.
        costs = [branch.contraction.cost for branch in self.branches]
        is_even = len(costs) > 1 and max(costs) * thread_count() <= 1.2 * sum(costs)
        in_parallel(pull, range(len(costs)), is_even and sum(costs) > _LONG)
        return means

    def expect(self, values: Floats) -> Floats:
        return picked(self.expect_afterstates(values), self.afterstates)

    def entering(self, states: Mask) -> Mask:
        enters = self.expect_afterstates(states, possible=True) > 0
        return picked(enters, self.afterstates)

    def highest(self, values: Floats) -> Floats:
        reals = np.asarray(values, float).reshape(self.n_states)
        parts = [each.highest(picked(reals, states), reals[-1]) for each, states in self.branches]
        return picked(np.concatenate(parts), self.afterstates)

    def push(self, weights: Floats) -> Floats:
        masses = np.zeros(self.n_states)
        for branch, part in self._by_entry(
            np.bincount(self.afterstates, weights, self._starts[-1])
        ):
            arrived, stopped = branch.contraction.push(part)
            masses += np.bincount(branch.states, arrived, self.n_states)
            masses[-1] += stopped
        return masses

    def successors(self, pairs: Mask | Ints) -> Mask:
        """A few `pairs` may also be given by their numbers."""
        reached, states = np.zeros(self._starts[-1], bool), np.zeros(self.n_states, bool)
        mark(reached, self.afterstates[pairs])
        for branch, part in self._by_entry(reached):
            arrived, stops = branch.contraction.successors(part)
            states[branch.states.take(arrived)] = True
            states[-1] |= stops
        return states

    def restrict(self, pairs: Ints) -> FactoredTransitions:
        if self.cost < _RESTRICTING * len(pairs):
            return replace(self, afterstates=self.afterstates.take(pairs))
        distinct, numbers = factorize(self.afterstates.take(pairs))
        branches, renumbered, start = [], [distinct[:0]], 0
        for branch, own in by_branch(self.branches, self._starts, distinct):
            contraction, own = branch.contraction.restrict(own)
            branches.append(branch := branch._replace(contraction=contraction))
            renumbered.append(own + start)
            start += branch.n_afterstates
        afterstates = np.concatenate(renumbered).astype(np.int32).take(numbers)
        return FactoredTransitions(afterstates, tuple(branches or self.branches), self.n_states)

    def rows(self, pairs: Ints) -> Csr:
        distinct, numbers = factorize(self.afterstates[pairs])
        parts, count = [csr(np.zeros(0), distinct[:0], np.zeros(1, int), self.n_states)], 0
        for part in self._rows_of(distinct):
            parts.append(part)
            limits.TRANSITIONS.check(count := count + part.nnz, "multiplied out, the model")
        matrix = sp.vstack(parts, "csr")
        count = np.diff(matrix.indptr).take(numbers).sum(dtype=np.int64)
        limits.TRANSITIONS.check(count, "multiplied out, the model")
        return matrix[numbers]

    def tocsr(self) -> Csr:
        return self._matrix

    def check_flat_size(self) -> None:
        """Raise `LimitError` if a sample of the rows shows that the flat form cannot fit."""
        n_pairs, most = len(self.afterstates), limits.TRANSITIONS.value
        if (size := self.flat_size) > most:
            # That size is a bound, which may be far too high where many outcomes coincide.
            count = int(np.clip(_ENTRIES_AT_ONCE * n_pairs / size / 4, 4, _SAMPLE))
            sample = np.sort(np.random.default_rng(0).choice(self.afterstates, count))
            size = sum(part.nnz for part in self._rows_of(sample)) * n_pairs // count
        if size > 1.5 * most:
            note = f"it has about {size:.1e}, of which its stages store {self.stored_size:,}"
            raise limits.TRANSITIONS.error("multiplied out, the model", notes=(note,))

    @cached_property
    def _matrix(self) -> Csr:
        self.check_flat_size()
        matrix = self.rows(np.arange(len(self.afterstates)))
        freeze(matrix.data, matrix.indices, matrix.indptr)
        return matrix

    @cached_property
    def _exits_in_order(self) -> list[bool]:
        """By branch, whether the elements of its exit frame are just the first states."""
        return [np.array_equal(b.states, np.arange(len(b.states))) for b in self.branches]

    @cached_property
    def _tails(self) -> dict[Contraction, int]:
        """Each tail, with the number of a branch that has it."""
        tails = (branch.contraction.tail for branch in self.branches)
        return {tail: number for number, tail in enumerate(tails) if tail}

    @cached_property
    def _starts(self) -> Ints:
        return np.cumsum([0, *(branch.n_afterstates for branch in self.branches)])

    def _by_entry(self, by_afterstate: Any) -> Iterator[tuple[Branch, Any]]:
        """Yield each branch with its part of an array, unless that is all zero."""
        parts = zip(self.branches, np.split(by_afterstate, self._starts[1:-1]), strict=True)
        return ((branch, part) for branch, part in parts if part.any())

    def _rows_of(self, afterstates: Ints) -> Iterator[Csr]:
        """Yield the rows of sorted afterstates, a batch at a time."""
        for branch, own in by_branch(self.branches, self._starts, afterstates):
            count = 16
            while len(own):
                rows, own = branch.rows(own[:count], self.n_states), own[count:]
                count = max(min(_ENTRIES_AT_ONCE * count // (rows.nnz + 1), 64 * count), 1)
                yield rows


def sharing_rows(matrix: Csr) -> Transitions:
    """Return the operator of a stochastic matrix, with long rows that repeat stored once."""
    n_pairs, n_states = matrix.shape
    if matrix.nnz < max(_SMALL, 8 * n_pairs):
        return FlatTransitions(matrix)
    digests = matrix @ np.random.default_rng(0).random(n_states)
    firsts, afterstates = number_rows([digests], n_pairs)
    if 4 * len(firsts) > n_pairs:
        return FlatTransitions(matrix)
    distinct = matrix[firsts]
    for pairs in np.array_split(np.arange(n_pairs), matrix.nnz // _ENTRIES_AT_ONCE + 1):
        if (distinct[afterstates[pairs]] != matrix[pairs]).nnz:
            return FlatTransitions(matrix)
    return through_afterstates(afterstates, distinct)


def through_afterstates(afterstates: Ints, distinct: Csr) -> FactoredTransitions:
    """Return the operator `distinct[afterstates]`, as a single stage."""
    n_rows, n_states = distinct.shape
    kernel = csr(distinct.data, distinct.indices, distinct.indptr, n_states + 1)
    deviation = deviation_from_one(kernel.data, kernel.indptr)
    stage = Stage((Axis(n_rows),), (Axis(n_states),), kernel, deviation)
    branch = Branch(Contraction([stage], stage.outputs, 1), np.arange(n_states, dtype=np.int32))
    afterstates = project(afterstates, stage.inputs, branch.contraction.entry)
    return FactoredTransitions(afterstates.astype(np.int32), (branch,), n_states)


def by_branch(
    branches: Sequence[Any], starts: Ints, afterstates: Ints
) -> Iterator[tuple[Any, Ints]]:
    """Yield each branch with those of the sorted `afterstates` that are its own, counted from 0."""
    parts = np.split(afterstates, afterstates.searchsorted(starts[1:-1]))
    for branch, start, part in zip(branches, starts, parts, strict=False):
        if len(part):
            yield branch, part - start
