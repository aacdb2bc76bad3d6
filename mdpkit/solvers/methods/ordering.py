"""The order in which news travels: components from the end backwards, each from its sources out."""

from functools import partial

import numpy as np

from mdpkit.core.rows import members, offsets_of, sizes_of
from mdpkit.core.types import Ints
from mdpkit.solvers.methods import sweep_loops
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.running import run_over
from mdpkit.solvers.structure.components import strong_components
from mdpkit.solvers.structure.reachability import search, search_states, state_graph
from mdpkit.solvers.workers import together

_SAMPLE = 997
_ONE_WAY = 0.1


def sweep_order(problem: Problem) -> tuple[Ints, Ints]:
    """The free states in order, and the bounds of their strongly connected components."""
    rows, graph = problem.rows, state_graph(problem.rows, problem.free_pairs)
    number = partial(strong_components, graph)
    if graph.size < rows.size / 2:
        # Actions share their successors, as on a grid, so the search is likely to be needed.
        _, numbering = together(rows.size, partial(search_states, problem, problem.sources), number)
    else:
        numbering = number()
    components, count, found = numbering
    # Depth first suits a model that mostly runs one way; breadth first, one that spreads.
    if (against := _share_against(problem, components, found)) > _ONE_WAY:
        spreading = _breadth_first(problem, components)
        if _share_against(problem, components, spreading) < 2 * against:
            found = spreading
    rows.forget()
    sizes = np.bincount(components.compress(~problem.fixed), minlength=count)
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


def _breadth_first(problem: Problem, components: Ints) -> Ints:
    """All states by distance from the sources, or from the richest state of a cut-off component."""
    rows, near = problem.rows, search_states(problem, problem.sources)
    far = np.flatnonzero(~near.found)
    if np.count_nonzero(~problem.fixed.take(far)) < problem.n_states / 16:
        return np.concatenate([near.order, far.astype(np.int32)])
    best_rewards, _ = problem.arithmetic.best(problem.rewards, rows.offsets)
    far = far[np.argsort(-best_rewards[far], kind="stable")]
    seeds = np.zeros(problem.n_states, bool)
    seeds[far[np.unique(components[far], return_index=True)[1]]] = True
    graph = state_graph(rows, problem.free_pairs)
    return np.concatenate([near.order, search(graph, seeds, ~near.found).order])
