"""Strongly connected components, and end components: where a policy can stay for ever."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.solvers.bellman.rows import Rows
from mdpkit.solvers.running import run_over
from mdpkit.solvers.structure import loops
from mdpkit.solvers.structure.reachability import PLAIN_ROUNDS, confined, peeled, state_graph


class Components(NamedTuple):
    """Each state's label, such that pairs lead to no higher one; and the states in post-order."""

    labels: Ints
    number: int
    finished: Ints


def strong_components(graph: Rows) -> Components:
    """The components of a `state_graph`."""
    n = graph.n_states
    labels, finished = np.empty(n, np.int32), np.empty(n, np.int32)
    scratch = np.zeros(n, np.int32), np.empty(n, np.int32), np.empty(3 * n, np.int32)
    count = run_over(loops.tarjan, graph, graph.indptr, graph.indices, labels, finished, *scratch)
    return Components(labels, count, finished)


def staying_within(rows: Rows, components: Ints, usable: Mask) -> Mask:
    """The usable pairs that cannot leave their state's component."""
    usable = usable.copy()
    run_over(loops.drop_crossing, rows, rows.owners, rows.indptr, rows.indices, components, usable)
    return usable


@dataclass(frozen=True, eq=False)
class EndComponents:
    """`pairs` masks those that stay in their state's component. `labels` tell components apart.

    A state with no such pair is in no component, and has a label of its own.
    """

    rows: Rows
    pairs: Mask
    labels: Ints

    def __bool__(self) -> bool:
        return bool(self.pairs.any())

    @cached_property
    def states(self) -> Mask:
        return self.rows.states_of(self.pairs)

    @cached_property
    def leaders(self) -> Mask:
        """The first state of each component."""
        numbers = np.arange(self.rows.n_states, dtype=float)
        is_first: Mask = self.lowest(numbers) == numbers
        return is_first & self.states

    def highest(self, values: Floats) -> Floats:
        """For each state, the highest of `values` in its component."""
        if not self.labels.any():
            return np.full(len(values), values.max())
        highest = np.full(len(values), -np.inf)
        np.maximum.at(highest, self.labels, values)
        return highest[self.labels]

    def lowest(self, values: Floats) -> Floats:
        return -self.highest(-values)

    def holding(self, states: Mask) -> Mask:
        """The states of the components that hold one of `states`."""
        return (self.highest(states.astype(float)) > 0) & self.states

    def within(self, states: Mask) -> EndComponents:
        """The components that make up `states`."""
        pairs = self.pairs & self.rows.by_pair(states)
        if np.array_equal(pairs, self.pairs):
            return self
        kept = states & self.states
        labels = np.where(kept, self.labels, len(kept) + np.arange(len(kept)))
        return EndComponents(self.rows, pairs, np.unique(labels, return_inverse=True)[1])


def end_components(rows: Rows, usable: Mask) -> EndComponents:
    """The maximal end components of the usable pairs."""
    # A loop is an end component anyway; left in, it would slow the peeling to a state a round.
    moves = usable & ~rows.loops
    labels: Ints = np.arange(rows.n_states, dtype=np.int32)
    rounds = 0
    while moves.any() and (moves := confined(rows, moves)).any():
        components, count, _ = strong_components(state_graph(rows, moves))
        inside = moves if count == 1 else staying_within(rows, components, moves)
        if np.array_equal(inside, moves):
            labels = components
            break
        rounds += 1
        moves = (
            peeled(rows, inside, moves, np.zeros(rows.n_states, bool))
            if rounds > PLAIN_ROUNDS
            else inside
        )
    return EndComponents(rows, moves | (usable & rows.loops), labels)
