"""Strongly connected components, and maximal end components (MECs)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.core.workers import check_time
from mdpkit.solvers import tuning
from mdpkit.solvers.graph import loops
from mdpkit.solvers.graph.attractors import safe_pairs
from mdpkit.solvers.graph.qualitative import prune_small_traps
from mdpkit.solvers.operators.base import Operator
from mdpkit.solvers.operators.flat import FlatOperator


class Components(NamedTuple):
    """Each state's label, such that no step leads to a higher one; and the states in post-order."""

    labels: Ints
    number: int
    finished: Ints


def strong_components(graph: FlatOperator, left_out: Mask | None = None) -> Components:
    """Return the components of a graph with one row a state. A state left out has the label -1."""
    n = graph.n_states
    labels, finished, low = np.full(n, -1, np.int32), np.empty(n, np.int32), np.zeros(n, np.int32)
    if left_out is not None:
        low[left_out] = loops.FINISHED
    finished, scratch = finished[np.count_nonzero(low) :], np.empty(4 * n, np.int32)
    arrays = labels, finished, low, scratch[:n], scratch[n:]
    return Components(
        labels, graph.run(loops.tarjan, graph.indptr, graph.indices, *arrays), finished
    )


def staying_within(operator: Operator, labels: Ints, usable: Mask) -> Mask:
    """Return the usable pairs that cannot lead to a state with another label."""
    if not isinstance(operator, FlatOperator):
        own, reals = operator.by_pair(labels), labels.astype(float)
        stays: Mask = (operator.highest(reals) == own) & (operator.highest(-reals) == -own)
        return usable & stays
    usable, rows = usable.copy(), (operator.owners, operator.indptr, operator.indices)
    operator.run(loops.drop_crossing, *rows, labels, usable)
    return usable


@dataclass(frozen=True, eq=False)
class EndComponents:
    """Disjoint sets of `states`, told apart by `labels`, with the `pairs` that stay within them.

    Every other state has a label of its own. All labels are below the number of states.
    """

    operator: Operator
    states: Mask
    pairs: Mask
    labels: Ints

    @classmethod
    def of(cls, operator: Operator, pairs: Mask, labels: Ints) -> EndComponents:
        return cls(operator, operator.states_of(pairs), pairs, labels)

    def __bool__(self) -> bool:
        return bool(self.states.any())

    @cached_property
    def representatives(self) -> Mask:
        """The first state of each component."""
        numbers = np.arange(self.operator.n_states, dtype=float)
        is_first: Mask = self.lowest(numbers) == numbers
        return is_first & self.states

    def highest(self, values: Floats) -> Floats:
        """Return, for each state, the highest of `values` in its component."""
        if not self.labels.any():
            return np.full(len(values), values.max())
        highest = np.full(len(values), -np.inf)
        np.maximum.at(highest, self.labels, values)
        return highest.take(self.labels)

    def lowest(self, values: Floats) -> Floats:
        return -self.highest(-values)

    def holding(self, states: Mask) -> Mask:
        """Return the states of the components that hold one of `states`."""
        return (self.highest(states.astype(float)) > 0) & self.states

    def within(self, states: Mask) -> EndComponents:
        """Return the components that make up `states`."""
        kept = states & self.states
        if np.array_equal(kept, self.states):
            return self
        labels = np.where(kept, self.labels, len(kept) + np.arange(len(kept)))
        labels = np.unique(labels, return_inverse=True)[1].astype(np.int32)
        return EndComponents(self.operator, kept, self.pairs & self.operator.by_pair(kept), labels)


def end_components(operator: Operator, usable: Mask) -> EndComponents:
    """Return the MECs of the usable pairs."""
    # A self-loop is an end component anyway. Left in, it would slow the pruning to a state a round.
    moves, rounds = usable & ~operator.self_loops, 0
    labels: Ints = np.arange(operator.n_states, dtype=np.int32)
    while moves.any() and (moves := safe_pairs(operator, moves)).any():
        if isinstance(operator, FlatOperator):
            classes = strong_components(operator.state_graph(moves)).labels
        else:
            classes = _colouring(operator, moves)
        inside = staying_within(operator, classes, moves) if classes.any() else moves
        if np.array_equal(inside, moves):
            labels = classes
            break
        if (rounds := rounds + 1) > tuning.PLAIN_ROUNDS and isinstance(operator, FlatOperator):
            inside = prune_small_traps(operator, inside, moves, np.zeros(len(labels), bool))
        moves = inside
    return EndComponents.of(operator, moves | (usable & operator.self_loops), labels)


def _colouring(operator: Operator, usable: Mask) -> Ints:
    """Label unions of strong components by one round of Orzan's colouring, with products alone.

    A state's colour is the highest number that it can reach, and the state with that number is its
    root. If no usable pair leaves its label, each label is just one component. The numbers are
    shuffled, so that a chain of k components takes about log(k) rounds.
    """
    numbers = np.random.default_rng(0).permutation(operator.n_states).astype(float)
    colours, last = numbers, -numbers - 1
    while (colours > last).any():
        check_time()
        following = np.where(usable, operator.highest(colours), 0.0)
        colours, last = np.maximum(colours, operator.best(following)[0]), colours
    reached = front = colours == numbers
    while front.any() and not reached.all():
        check_time()
        front = operator.successors(usable & operator.by_pair(front)) & ~reached
        reached = reached | front
    return np.unique(2 * colours + reached, return_inverse=True)[1].astype(np.int32)
