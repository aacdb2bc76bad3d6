"""Who can get where: perhaps, surely, or never. `usable` is always a mask by pair."""

from typing import NamedTuple

import numpy as np

from mdpkit.core.types import Ints, Mask
from mdpkit.solvers.bellman import arithmetic
from mdpkit.solvers.bellman.rows import Rows
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.running import needs_compiling, run_over
from mdpkit.solvers.structure import loops

PLAIN_ROUNDS = 4
"""Rounds of a fixed point after which `peeled` is worth its cost."""

_RUNG = 100


class Search(NamedTuple):
    """The states found, in order; by state, the fewest steps (or `NEVER`) and a first pair."""

    order: Ints
    levels: Ints
    via: Ints

    @property
    def found(self) -> Mask:
        return self.levels < loops.NEVER


def _attract(rows: Rows, usable: Mask, needed: Ints) -> Search:
    queue, via, levels = np.empty((3, rows.n_states), np.int32)
    if needed.all():
        return Search(queue[:0], np.full_like(levels, loops.NEVER), via)
    graph = *rows.predecessors, rows.owners
    size = run_over(loops.attract, rows, *graph, usable, needed, queue, via, levels)
    return Search(queue[:size], levels, via)


def search(rows: Rows, targets: Mask, usable: Mask) -> Search:
    """Breadth first, backwards: the states that have some chance of reaching `targets`."""
    return rows.recall(_search, targets, usable)


def _search(rows: Rows, targets: Mask, usable: Mask) -> Search:
    return _attract(rows, usable.copy(), (~targets).astype(np.int32))


def state_graph(rows: Rows, usable: Mask) -> Rows:
    """One row for each state, of all that its usable pairs lead to. Its chances mean nothing."""
    return rows.recall(_state_graph, usable)


def _state_graph(rows: Rows, usable: Mask) -> Rows:
    n = rows.n_states
    starts, targets = np.empty(n + 1, np.int32), np.empty(rows.size + 1, np.int32)
    seen = np.zeros(n, np.int32)
    run_over(loops.successors, rows, rows.arrays, usable.copy(), seen, starts, targets)
    targets = targets[: starts[-1]]
    offsets = np.arange(n + 1, dtype=np.int32)
    return Rows(offsets, starts, targets, np.broadcast_to(1.0, len(targets)), needs_compiling(rows))


def search_states(problem: Problem, targets: Mask) -> Search:
    """`search` by all free pairs, without `via`. It is faster where actions share successors."""
    return search(state_graph(problem.rows, problem.free_pairs), targets, ~problem.fixed)


def confined(rows: Rows, usable: Mask, havens: Mask | None = None) -> Mask:
    """The usable pairs after which one can surely keep to usable ones, for ever or to a haven."""
    needed = np.zeros(rows.n_states, np.int32) if havens is None else havens.astype(np.int32)
    usable = usable.copy()
    run_over(loops.count_usable, rows, rows.owners, usable, needed)
    _attract(rows, usable, needed)
    return usable


def peeled(rows: Rows, usable: Mask, before: Mask, havens: Mask) -> Mask:
    """Follow up the pairs lost since `before`, so that a ladder does not take a round a rung."""
    usable, is_stacked = usable.copy(), rows.states_of(before & ~usable)
    stack, height = np.empty(rows.n_states, np.int32), int(np.count_nonzero(is_stacked))
    stack[:height] = np.flatnonzero(is_stacked)
    graph = *rows.arrays[:3], rows.owners, *rows.predecessors
    scratch = is_stacked, np.zeros(rows.n_states, np.int32), np.empty(_RUNG, np.int32)
    run_over(loops.peel, rows, graph, usable, havens.copy(), stack, height, scratch)
    return usable


def surely_reaching(rows: Rows, targets: Mask, usable: Mask, found: Mask) -> tuple[Mask, Mask]:
    """The states that can reach `targets` with probability 1, and the pairs that keep it so.

    `found` are those that have any chance of it.
    """
    if found.all():
        return found, usable
    # Waiting reaches nothing, but it would let only one state of a chain drop out in each round.
    moves = usable & ~rows.loops
    rounds = 0
    while True:
        before, moves = moves, confined(rows, moves & rows.by_pair(found), targets)
        if (rounds := rounds + 1) > PLAIN_ROUNDS:
            moves = confined(rows, peeled(rows, moves, before, targets), targets)
        kept = targets | rows.states_of(moves)
        found = search(rows, targets, moves).found
        if np.array_equal(found, kept):
            return found, moves | (usable & rows.loops & rows.by_pair(found))


def steer(problem: Problem, targets: Mask, usable: Mask) -> Mask:
    """One usable pair for each state outside `targets` that has any: towards them, if it can be.

    It is the first that brings them nearest on average, so the way is short as well as certain.
    """
    rows = problem.rows
    if not usable.any():
        return usable
    order, levels, via = search(rows, targets, usable)
    far, choices = int(levels[order[-1]]) + 1 if len(order) else 1, rows.no_pairs()
    run_over(loops.nearest, rows, rows.arrays, usable.copy(), levels, far, via, choices)
    return choices


def first_choices(rows: Rows, choices: Mask) -> Ints:
    """The policy that takes each state's first choice, or its first pair if it has none."""
    return arithmetic(rows.large).best(choices.astype(float), rows.offsets)[1]


def ending(problem: Problem, policy: Ints) -> Ints:
    """`policy`, except that the states from which it would never end are steered to an end."""
    if problem.discount < 1:
        return policy
    rows = problem.rows
    ends = search(rows, problem.fixed, rows.mask(policy)).found
    if ends.all():
        return policy
    steered = steer(problem, ends, ~rows.by_pair(ends))
    return np.where(ends, policy, first_choices(rows, steered))
