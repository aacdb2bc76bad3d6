"""The order in which values propagate: components from the last back, each from its sources out."""

from functools import partial

import numpy as np

from mdpkit.core.rows import members, offsets_of, sizes_of
from mdpkit.core.types import Ints, Mask
from mdpkit.core.workers import meanwhile
from mdpkit.solvers import tuning
from mdpkit.solvers.graph.attractors import Attractor, reaching, states_reaching
from mdpkit.solvers.graph.components import strong_components
from mdpkit.solvers.problem import Problem


def has_sparse_rewards(problem: Problem) -> bool:
    """Whether rewards are so rare that values fade with distance, as fast as their errors."""
    most = tuning.SPARSE_SHARE * problem.n_undecided
    return 0 in problem.payoff_range and bool(np.count_nonzero(problem.rewards) < most)


def value_sources(problem: Problem) -> Mask:
    """Return the states from which values spread: the targets, a few rewards, or else all ends."""
    if problem.sign and problem.terminal_values.any():
        targets, others = problem.terminal_values != 0, better_ends(problem)
        # Among many hazards, what matters is the way to the few safe ends.
        is_haven = 0 < np.count_nonzero(others) < np.count_nonzero(targets) * tuning.SPARSE_SHARE
        return others if is_haven else targets
    if problem.reward_range[1] > 0:
        rewarding = problem.operator.states_of((problem.rewards > 0) & problem.open_pairs)
        if 0 < np.count_nonzero(rewarding) < tuning.SPARSE_SHARE * problem.n_undecided:
            return rewarding
    return problem.decided


def better_ends(problem: Problem) -> Mask:
    """Return the decided states that cost nothing, where the others do."""
    is_free: Mask = (problem.terminal_values == 0) & (problem.sign < 0)
    return is_free & problem.decided


def sweep_order(problem: Problem, sources: Mask) -> tuple[Ints, Ints]:
    """Return the undecided states in order, and the offsets of their strong components."""
    rows, graph = problem.rows, problem.rows.graph
    # Where actions share their successors, as on a grid, the search is likely to be needed.
    is_needed = graph.size < rows.size / 2
    search = meanwhile(rows.size * is_needed, partial(states_reaching, problem, sources))
    labels, count, found = strong_components(graph, problem.decided)
    # Depth first suits a model that mostly runs one way; breadth first, one that spreads.
    if (against := _share_against(problem, labels, found)) > tuning.AGAINST_ORDER:
        spreading = _breadth_first(problem, labels, search())
        if _share_against(problem, labels, spreading) < 2 * against:
            found = spreading
    rows.release_graphs()
    offsets = offsets_of(np.bincount(labels.take(found), minlength=count))
    order = np.empty(problem.n_undecided, np.int32)
    rows.run(_sort_by_label, found, labels, offsets.copy(), order)
    return order, offsets


def _sort_by_label(states: Ints, labels: Ints, cursors: Ints, order: Ints) -> None:
    for state in states:
        order[cursors[labels[state]]] = state
        cursors[labels[state]] += 1


def _share_against(problem: Problem, labels: Ints, order: Ints) -> float:
    """Estimate the probability of a step to a later state of the same component."""
    rows, places = problem.rows, np.zeros(problem.n_states, np.int32)
    places[order] = np.arange(len(order), dtype=np.int32)
    # An odd stride does not keep to one action of each state.
    pairs = np.arange(0, rows.n_pairs, 1 + 2 * (rows.n_pairs // (2 * tuning.SAMPLE)))
    entries, lengths = members(rows.indptr, pairs), sizes_of(rows.indptr, pairs)
    states = np.repeat(rows.offsets.searchsorted(pairs, "right") - 1, lengths)
    targets = rows.indices[entries]
    against = (places[targets] > places[states]) & (labels[targets] == labels[states])
    return float(rows.data[entries][against].sum() / len(pairs))


def _breadth_first(problem: Problem, labels: Ints, near: Attractor) -> Ints:
    """Order by distance from the sources, or from the richest state of a component without one."""
    far: Ints = np.flatnonzero(~(near.found | problem.decided)).astype(np.int32)
    if len(far) >= problem.n_states / 16:
        far = far[np.argsort(-problem.operator.best(problem.rewards)[0][far], kind="stable")]
        seeds = np.zeros(problem.n_states, bool)
        seeds[far[np.unique(labels[far], return_index=True)[1]]] = True
        far = reaching(problem.rows.graph, seeds, ~(near.found | problem.decided)).order
    return np.concatenate([near.order.compress(~problem.decided.take(near.order)), far])
