"""Transitions as networkx graphs."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import networkx as nx

from mdpkit.core.rows import owners
from mdpkit.core.types import Floats, Ints

if TYPE_CHECKING:
    from mdpkit.core.mdp import MDP


def predecessor_graph(
    mdp: MDP, pairs: Ints, next_states: Ints, probabilities: Floats
) -> nx.MultiDiGraph[int]:
    """A node for each state, and an edge back from each of `next_states` to its pair's state."""
    states = owners(mdp.offsets)[pairs]
    columns = next_states, states, pairs - mdp.offsets[states], mdp.names.labels(pairs)
    graph: nx.MultiDiGraph[int] = nx.MultiDiGraph()
    graph.add_nodes_from(range(mdp.n_states))
    # `add_edge` would take more than twice as long as filling the graph's own dicts.
    forward, backward = vars(graph)["_succ"], vars(graph)["_pred"]
    with _no_garbage_collection():
        for following, state, key, label, chance in zip(
            *(column.tolist() for column in (*columns, probabilities)), strict=True
        ):
            if (edges := forward[following].get(state)) is None:
                edges = forward[following][state] = backward[state][following] = {}
            edges[key] = {"action": label, "probability": chance}
    return graph


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """The collector would search millions of new dicts again and again, for most of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
