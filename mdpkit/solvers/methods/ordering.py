"""The order in which news travels: components from the end backwards, each from its sources out."""

from functools import partial

import numpy as np

from mdpkit.core.rows import offsets_of
from mdpkit.core.types import Ints
from mdpkit.solvers.methods import sweep_loops
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.running import run_over
from mdpkit.solvers.structure.components import strong_components
from mdpkit.solvers.structure.reachability import Search, search
from mdpkit.solvers.workers import together


def sweep_order(problem: Problem) -> tuple[Ints, Ints]:
    """The free states in order, and the bounds of their strongly connected components."""
    if not (problem.orders and problem.orders[0][0] is problem.fixed):
        problem.orders[:] = [(problem.fixed, *_sweep_order(problem))]
    return problem.orders[0][1:]


def _sweep_order(problem: Problem) -> tuple[Ints, Ints]:
    rows, usable = problem.rows, problem.free_pairs
    (components, count), near = together(
        rows.size,
        partial(strong_components, rows, usable),
        partial(search, rows, problem.sources, usable),
    )
    sizes = np.bincount(components[~problem.fixed], minlength=count)
    found = _breadth_first(problem, near, components)
    order, cursors = np.empty(problem.n_free, np.int32), offsets_of(sizes)
    found = found[~problem.fixed[found]]
    run_over(sweep_loops.sort_by_component, problem.rows, found, components, cursors, order)
    return order, offsets_of(sizes[sizes > 0])


def _breadth_first(problem: Problem, near: Search, components: Ints) -> Ints:
    """All states by distance from the sources, or from the richest state of a cut-off component."""
    rows = problem.rows
    far = np.flatnonzero(~near.found)
    if len(far) < problem.n_states / 16:
        return np.concatenate([near.order, far.astype(np.int32)])
    best_rewards, _ = problem.arithmetic.best(problem.rewards, rows.offsets)
    far = far[np.argsort(-best_rewards[far], kind="stable")]
    seeds = np.zeros(problem.n_states, bool)
    seeds[far[np.unique(components[far], return_index=True)[1]]] = True
    return np.concatenate([near.order, search(rows, seeds, ~rows.by_pair(near.found)).order])
