"""The order in which news travels: components from the end backwards, each from its sources out."""

import numpy as np

from mdpkit.core.rows import members, offsets_of, sizes_of
from mdpkit.core.types import Ints
from mdpkit.solvers.methods import sweep_loops
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.running import run_over
from mdpkit.solvers.structure.components import strong_components
from mdpkit.solvers.structure.reachability import Search, search
from mdpkit.solvers.workers import together

_SAMPLE = 997


def sweep_order(problem: Problem) -> tuple[Ints, Ints]:
    """The free states in order, and the bounds of their strongly connected components."""
    rows, usable = problem.rows, problem.free_pairs
    near, numbering = together(
        rows.size,
        lambda: search(rows, problem.sources, usable),
        lambda: strong_components(rows, usable),
    )
    components, count, finished = numbering
    rows.forget_predecessors()
    sizes = np.bincount(components.compress(~problem.fixed), minlength=count)
    # Depth first suits a model that mostly runs one way; breadth first, one that spreads.
    found, against = finished, _share_against(problem, components, finished)
    if against > 0.01:
        spreading = _breadth_first(problem, near, components)
        if _share_against(problem, components, spreading) < 2 * against:
            found = spreading
    order, cursors = np.empty(problem.n_free, np.int32), offsets_of(sizes)
    found = found.compress(~problem.fixed.take(found))
    run_over(sweep_loops.sort_by_component, problem.rows, found, components, cursors, order)
    return order, offsets_of(sizes.compress(sizes > 0))


def _share_against(problem: Problem, components: Ints, order: Ints) -> float:
    """In a sample of pairs, the chance of a step to a later state of the same component."""
    rows = problem.rows
    places = np.empty(rows.n_states, np.int32)
    places[order] = np.arange(len(order), dtype=np.int32)
    pairs = np.arange(0, rows.n_pairs, 1 + rows.n_pairs // _SAMPLE)
    entries, lengths = members(rows.indptr, pairs), sizes_of(rows.indptr, pairs)
    states, targets = np.repeat(rows.owners[pairs], lengths), rows.indices[entries]
    against = (places[targets] > places[states]) & (components[targets] == components[states])
    return float(rows.data[entries][against].sum() / len(pairs))


def _breadth_first(problem: Problem, near: Search, components: Ints) -> Ints:
    """All states by distance from the sources, or from the richest state of a cut-off component."""
    rows = problem.rows
    far = np.flatnonzero(~near.found)
    if np.count_nonzero(~problem.fixed.take(far)) < problem.n_states / 16:
        return np.concatenate([near.order, far.astype(np.int32)])
    best_rewards, _ = problem.arithmetic.best(problem.rewards, rows.offsets)
    far = far[np.argsort(-best_rewards[far], kind="stable")]
    seeds = np.zeros(problem.n_states, bool)
    seeds[far[np.unique(components[far], return_index=True)[1]]] = True
    return np.concatenate([near.order, search(rows, seeds, ~rows.by_pair(near.found)).order])
