"""Ranking functions, which show the certificate that some pairs lie in no end component."""

import numpy as np

from mdpkit.core.rows import offsets_of
from mdpkit.core.types import Ints, Mask
from mdpkit.core.workers import check_time
from mdpkit.solvers.graph import loops
from mdpkit.solvers.graph.components import end_components
from mdpkit.solvers.operators.base import Operator
from mdpkit.solvers.operators.flat import FlatOperator
from mdpkit.solvers.problem import Problem


def rank_states(problem: Problem, pairs: Ints, is_suspect: Mask) -> Ints:
    """Return ranks that each suspect pair can lower. They do if the other pairs lead to none."""
    labels = np.arange(problem.n_states, dtype=np.int32)
    return _levels(problem.operator, pairs.compress(is_suspect), labels)


def rank_end_components(problem: Problem, pairs: Ints, is_suspect: Mask) -> Ints:
    """Return ranks that are equal within each MEC of the other pairs, and fall on leaving it."""
    operator = problem.operator
    components = end_components(operator, operator.mask(pairs.compress(~is_suspect)))
    return _levels(operator, pairs.compress(~components.pairs.take(pairs)), components.labels)


def _levels(rows: Operator, pairs: Ints, labels: Ints) -> Ints:
    """Return each state's level in the attractor that a class joins once all its pairs can."""
    classes = labels.take(rows.owners.take(pairs))
    if not isinstance(rows, FlatOperator):
        return _levels_by_products(rows, pairs, classes, labels)
    needed = np.bincount(classes, minlength=rows.n_states).astype(np.int32)
    # The pairs are not in the order of their classes, which only `offsets` would assume.
    kept = rows.restrict(pairs, offsets_of(needed))
    graph = FlatOperator(kept.offsets, kept.is_large, kept.indptr, labels[kept.indices], kept.data)
    order, via, levels = np.empty((3, rows.n_states), np.int32)
    usable = np.ones(len(pairs), bool)
    graph.run(loops.attract, *graph.predecessors, classes, usable, needed, order, via, levels)
    return levels.take(labels)


def _levels_by_products(operator: Operator, pairs: Ints, classes: Ints, labels: Ints) -> Ints:
    levels, level = np.full(operator.n_states, loops.NEVER, np.int32), 0
    while True:
        check_time()
        waiting = classes[~operator.entering(levels < level)[pairs]]
        if not (front := (levels > level) & ~np.isin(labels, waiting)).any():
            return levels
        levels[front], level = level, level + 1
