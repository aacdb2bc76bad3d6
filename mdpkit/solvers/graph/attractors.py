"""Attractors: the states from which a set can be reached, or cannot be avoided."""

from typing import Any, NamedTuple

import numpy as np

from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.core.workers import check_time
from mdpkit.solvers.graph import loops
from mdpkit.solvers.operators.base import Operator
from mdpkit.solvers.operators.flat import FlatOperator
from mdpkit.solvers.problem import Problem

_FINE = 1e6
"""Mean distances are compared in whole multiples of one over this."""


class Attractor(NamedTuple):
    """The states in the order found; and by state, its distance or `NEVER`, and its first pair."""

    order: Ints
    levels: Ints
    via: Ints

    @property
    def found(self) -> Mask:
        return self.levels < loops.NEVER


def attract(operator: Operator, usable: Mask, needed: Ints) -> Attractor:
    """Return the least set that holds each state of which `needed` usable pairs can enter it.

    The pairs that can enter the set are removed from `usable`, and `needed` is used up.
    """
    order, via, levels = np.empty((3, operator.n_states), np.int32)
    if needed.all():
        return Attractor(order[:0], np.full_like(levels, loops.NEVER), via)
    if not isinstance(operator, FlatOperator):
        return _attract_by_products(operator, usable, needed)
    graph = *operator.predecessors, operator.owners
    size = operator.run(loops.attract, *graph, usable, needed, order, via, levels)
    return Attractor(order[:size], levels, via)


def _attract_by_products(operator: Operator, usable: Mask, needed: Ints) -> Attractor:
    """This is `attract` with one product for each level."""
    front, via, fronts = np.flatnonzero(needed == 0), operator.offsets[:-1].copy(), list[Ints]()
    levels, found = np.full(operator.n_states, loops.NEVER, np.int32), needed == 0
    while len(front):
        check_time()
        levels[front], found[front] = len(fronts), True
        fronts.append(front)
        if found.all():
            usable &= False
            break
        entering = usable & operator.entering(found)
        usable ^= entering
        states, counts, firsts = _by_state(operator, entering)
        needed[states] -= counts
        is_new = (needed[states] <= 0) & ~found[states]
        via[front := states[is_new]] = firsts[is_new]
    return Attractor(np.concatenate(fronts), levels, via)


def _by_state(operator: Operator, chosen: Any) -> tuple[Ints, Ints, Ints]:
    """Return the states that have chosen pairs, how many each has, and the first of those.

    Few pairs are quicker to list, unless they are on a cluster.
    """
    if not isinstance(chosen, np.ndarray) or np.count_nonzero(chosen) > operator.n_states:
        counts = np.add.reduceat(chosen, operator.offsets[:-1], dtype=np.int32)
        states = np.flatnonzero(counts)
        return states, counts[states], operator.first(chosen)[states]
    pairs = np.flatnonzero(chosen).astype(np.int32)
    states = operator.offsets.searchsorted(pairs, "right") - 1
    starts = np.flatnonzero(np.diff(states, prepend=-1))
    return states[starts], np.diff(starts, append=len(pairs)), pairs[starts]


def reaching(operator: Operator, targets: Mask, usable: Mask) -> Attractor:
    """Search backwards, breadth first, for the states that can reach `targets` by usable pairs."""
    return attract(operator, usable.copy(), (~targets).astype(np.int32))


def states_reaching(problem: Problem, targets: Mask) -> Attractor:
    """Return `reaching` by all open pairs, without `via`, from the smaller graph of the states."""
    if problem.is_flat:
        return reaching(problem.rows.graph, targets, ~problem.decided)
    return reaching(problem.operator, targets, problem.open_pairs)


def safe_pairs(operator: Operator, usable: Mask, targets: Mask | None = None) -> Mask:
    """Return the usable pairs after which one can keep to such pairs, unless a target comes."""
    needed = np.zeros(operator.n_states, np.int32) if targets is None else targets.astype(np.int32)
    usable = usable.copy()
    if isinstance(operator, FlatOperator):
        operator.run(loops.count_usable, operator.owners, usable, needed)
    else:
        needed += np.add.reduceat(usable, operator.offsets[:-1], dtype=np.int32)
    attract(operator, usable, needed)
    return usable


def attractor_strategy(operator: Operator, targets: Mask, usable: Mask) -> Ints:
    """Return a policy of usable pairs that can reach `targets` from wherever that is possible.

    Each state takes the first pair that lowers its distance most on average, so that the way is
    short as well. A state with no usable pair takes its first.
    """
    order, levels, via = reaching(operator, targets, usable)
    if not len(order):
        return operator.first(usable)
    far = levels[order[-1]] + 1
    # Rounded, so that pairs whose mean distances are equal but for rounding tie.
    means = operator.expect(-_FINE * np.minimum(levels, far))
    np.rint(means, out=means)
    means[~usable] = -np.inf
    best, policy = operator.best(means)
    return np.where((levels > 0) & (levels < far) & (-best >= _FINE * levels), via, policy)


def make_proper(problem: Problem, policy: Ints) -> Ints:
    """Return `policy`, but with an attractor strategy wherever it never reaches a decided state."""
    if problem.discount < 1 or problem.operator.is_chain:
        return policy
    chain = problem.following(policy).operator
    ends = reaching(chain, problem.decided, ~problem.decided).found
    if ends.all():
        return policy
    operator = problem.operator
    return np.where(ends, policy, attractor_strategy(operator, ends, ~operator.by_pair(ends)))


def quickest_greedy(problem: Problem, values: Floats, slack: Floats) -> Ints:
    """Return a greedy policy that breaks ties, of up to `slack`, towards the best ends.

    A nearer end that is worse may lie beyond states that steer away from it, and then never comes.
    """
    operator = problem.operator
    q = operator.expect(values)
    q += problem.rewards
    ties = q >= operator.by_pair(operator.best(q)[0] - slack)
    ends = np.where(problem.decided, problem.terminal_values, -np.inf)
    is_best = problem.decided & (ends == ends.max())
    return make_proper(problem, attractor_strategy(operator, is_best, ties & problem.open_pairs))
