"""This module finds the states that can be reached, and shortest paths that show how."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from mdpkit.core.names import END, describe_state
from mdpkit.core.rows import members, offsets_of, owners, sizes_of
from mdpkit.core.stages import csr
from mdpkit.core.transitions import Transitions
from mdpkit.core.types import Floats, Ints, Mask

if TYPE_CHECKING:
    import networkx as nx

_LONGEST_SHOWN = 8
"""The text of a longer path leaves out its middle."""

_FEW_EDGES = 10_000
"""Edges that a plain loop walks in a small part of the time that SciPy's search takes to import."""

_PAIRS_PER_STEP = 8
"""The predecessor graph keeps this many pairs at each distance, as a factored row may be huge."""


class Path(NamedTuple):
    """A path on which `pairs[i]` leads from `states[i]` to `states[i + 1]`."""

    states: list[int]
    pairs: list[int]

    def describe(
        self, variables: Callable[[int], Mapping[str, Any]], label: Callable[[int], str]
    ) -> str:
        """Return the first state in full, and then each action with the variables it changes.

        `variables` gives those of a state, and `label` the action of a pair.
        """

        def stretch(first: int, last: int) -> str:
            states = [variables(state) for state in self.states[first : last + 1]]
            steps = zip(self.pairs[first:last], states[:-1], states[1:], strict=True)
            return describe_state(states[0]) + "".join(
                f" {label(pair)} -> {describe_state(dict(_changes(old, new))) if new else END}"
                for pair, old, new in steps
            )

        length = len(self.pairs)
        if length <= _LONGEST_SHOWN:
            return stretch(0, length)
        return f"{stretch(0, 3)} ... {length - 6:,} more steps ... {stretch(length - 3, length)}"


class ShortestPaths:
    """Breadth-first search from the states `sources`, by any action and any possible outcome.

    The pairs of state `s` are the rows `offsets[s]:offsets[s + 1]` of `operator`. A state may have
    none, so an unfinished model will do. No path goes on from a state in the mask `ends`.

    Attributes:
        distances: (n_states,) the least number of steps to each state, or `inf`.
    """

    def __init__(
        self, operator: Transitions, offsets: Ints, sources: Ints, ends: Mask | None = None
    ) -> None:
        self._operator = operator
        self._offsets = offsets
        self._goes_on = np.ones(len(offsets) - 1, bool) if ends is None else ~ends
        self._parents: Ints | None = None
        self.distances: Floats = np.full(len(offsets) - 1, np.inf)
        self.distances[sources] = 0
        if self.distances.any() and operator.is_flat:
            self._search_matrix(sources)
        else:
            self._search_by_products()

    def to(self, target: int) -> Path | None:
        """Return a shortest path to `target`, or None if it cannot be reached.

        Among shortest paths it prefers a likely one, so that a move goes where it is meant to.
        """
        if np.isinf(self.distances[target]):
            return None
        if self.distances[target] == 0:
            return Path([target], [])
        import networkx as nx

        graph, rim = self._predecessor_graph(target)
        costs, routes = nx.single_source_dijkstra(graph, target)
        states = routes[min(rim, key=costs.__getitem__)][::-1]
        pairs = [graph.edges[edge]["pair"] for edge in zip(states[1:], states, strict=False)]
        head = self._along_parents(states[0])
        return Path(head.states + states[1:], head.pairs + pairs)

    def _search_matrix(self, sources: Ints) -> None:
        from scipy.sparse.csgraph import dijkstra

        matrix, size = self._operator.tocsr(), len(self.distances)
        indptr = matrix.indptr[self._offsets]
        lengths = np.repeat(np.where(self._goes_on, 1.0, np.inf), np.diff(indptr))
        graph = sp.csr_array((lengths, matrix.indices.copy(), indptr), shape=(size, size))
        self.distances, self._parents, _ = dijkstra(
            graph, indices=sources, min_only=True, return_predecessors=True
        )

    def _search_by_products(self) -> None:
        distance, frontier = 0, self.distances == 0
        while frontier.any() and (unseen := np.isinf(self.distances)).any():
            leaving = np.repeat(frontier & self._goes_on, np.diff(self._offsets))
            distance, frontier = distance + 1, self._operator.successors(leaving) & unseen
            self.distances[frontier] = distance

    def _predecessor_graph(self, target: int) -> tuple[nx.DiGraph[int], list[int]]:
        """Return a graph of the shortest paths near `target`, and its states furthest from it.

        An edge leads back to a predecessor, and its weight is the step's negative log-probability.
        Each step back takes one product, so the graph stops early where there are `_parents`.
        """
        import networkx as nx

        graph: nx.DiGraph[int] = nx.DiGraph()
        rim, length = [target], int(self.distances[target])
        for back in range(length if self._parents is None else min(length, _LONGEST_SHOWN)):
            pairs = self._likeliest_pairs_into(rim, length - back - 1)
            states = (self._offsets.searchsorted(pairs, side="right") - 1).tolist()
            entries = self._operator.rows(pairs)[:, rim].tocoo()
            # Of two edges between the same states, the likelier comes last and stays.
            for k in np.lexsort((-entries.row, entries.data)):
                row, weight = entries.row[k], max(-np.log(entries.data[k]), 0.0)
                graph.add_edge(
                    rim[entries.col[k]], states[row], pair=int(pairs[row]), weight=weight
                )
            rim = sorted(set(states))
        return graph, rim

    def _likeliest_pairs_into(self, states: list[int], distance: int) -> Ints:
        """Return a few pairs of the states at `distance` that can lead to one of `states`."""
        goal = np.zeros(len(self.distances), bool)
        goal[states] = True
        pairs = members(self._offsets, np.flatnonzero((self.distances == distance) & self._goes_on))
        pairs = pairs[self._operator.entering(goal)[pairs]]
        probabilities = self._operator.expect(goal.astype(float))[pairs]
        return np.sort(pairs[np.argsort(-probabilities, kind="stable")[:_PAIRS_PER_STEP]])

    def _along_parents(self, target: int) -> Path:
        """Return the path to `target` in the search tree, with the likeliest pair at each step."""
        states = [target]
        while self._parents is not None and (parent := self._parents.item(states[-1])) >= 0:
            states.append(parent)
        if len(states) == 1:
            return Path(states, [])
        path = np.array(states[::-1])
        pairs, counts = members(self._offsets, path[:-1]), sizes_of(self._offsets, path[:-1])
        steps, rows = np.repeat(np.arange(len(counts)), counts), self._operator.rows(pairs)
        row_of = owners(rows.indptr)
        probabilities = np.bincount(row_of, rows.data * (rows.indices == path[1:][steps[row_of]]))
        likeliest = np.lexsort((-probabilities, steps))[np.cumsum(counts) - counts]
        return Path(path.tolist(), pairs[likeliest].tolist())


def reachable(edges: Ints, targets: Ints, sources: Ints, ends: Mask | None = None) -> Mask:
    """Return the mask of the nodes that `sources` lead to, by breadth-first search.

    Node `k` leads to `targets[edges[k]:edges[k + 1]]`, unless it is in the mask `ends`.
    """
    if ends is not None and ends.any():
        lengths = np.diff(edges)
        edges, targets = offsets_of(lengths * ~ends), targets[(~ends).repeat(lengths)]
    # One more node leads to all the sources.
    root, targets = len(edges) - 1, np.concatenate([targets, sources], dtype=np.int32)
    edges, reached = np.append(edges, len(targets)), np.zeros(root + 1, bool)
    if len(targets) > _FEW_EDGES:
        from scipy.sparse.csgraph import breadth_first_order

        graph = csr(np.broadcast_to(1.0, len(targets)), targets, edges, root + 1)
        order = breadth_first_order(graph, root, return_predecessors=False)
    else:
        order, seen, starts, heads = [root], {root}, edges.tolist(), targets.tolist()
        for node in order:
            order += (new := set(heads[starts[node] : starts[node + 1]]) - seen)
            seen |= new
    reached[order] = True
    return reached[:root]


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each variable that differs, or for an array each item, with its new value."""
    for name, value in new.items():
        if isinstance(value, list | tuple):
            items = enumerate(zip(old[name], value, strict=True))
            yield from ((f"{name}[{k}]", item) for k, (was, item) in items if item != was)
        elif value != old[name]:
            yield name, value
