"""Concrete ways and cycles, to show in messages."""

import numpy as np

from mdpkit.core.types import Ints, Mask
from mdpkit.solvers.bellman.rows import Rows
from mdpkit.solvers.structure.components import end_components
from mdpkit.solvers.structure.reachability import first_choices, search


def shortest_way(rows: Rows, usable: Mask, state: int, targets: Mask) -> tuple[Ints, int]:
    """The pairs of a shortest way from `state` to one of `targets`, and which one."""
    _, levels, via = search(rows, targets, usable)
    pairs = np.empty(levels[state], np.int32)
    for step in range(len(pairs)):
        pair = pairs[step] = via[state]
        following = rows.indices[rows.indptr[pair] : rows.indptr[pair + 1]]
        state = following[levels[following] == levels[state] - 1][0]
    return pairs, state


def way_to_class(rows: Rows, choices: Mask, state: int) -> tuple[Ints, Ints]:
    """Under the policy `choices`: the way from `state` to a recurrent class, and its pairs."""
    from scipy.sparse.csgraph import depth_first_order

    way, entry = shortest_way(rows, choices, state, end_components(rows, choices).states)
    policy = first_choices(rows, choices)
    return way, policy[depth_first_order(rows.matrix[policy], entry, return_predecessors=False)]
