"""This module searches for the reachable states on a cluster. The client holds only their keys.

It goes level by level, until it is cheaper to compile all of the box that the variables span. Then
each worker searches its parts of the box to the end, and only steps between parts take a round.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from mdpkit import limits
from mdpkit.cluster.parts import ModelPart, Recipe, SearchResult, compile_part, joined
from mdpkit.core import progress
from mdpkit.core.cluster import Cluster
from mdpkit.core.types import Mask
from mdpkit.errors import LimitError, ModelError
from mdpkit.language.evaluation.rows import Rows
from mdpkit.language.evaluation.space import Keys
from mdpkit.language.exploration import search as local_search
from mdpkit.language.exploration.keysets import KeySet, positions, union
from mdpkit.language.exploration.pieces import FlatExpander
from mdpkit.language.exploration.reports import error_of
from mdpkit.language.exploration.sizes import Size
from mdpkit.language.exploration.starts import StartDistribution
from mdpkit.language.exploration.steps import KEY

_FAN_IN = 4

_LOCAL_BYTES = 4e6
"""The bytes of a part that the client compiles in about the time that it takes to ask a worker."""

_MEMORY_SHARE = 1 / 16
"""The share of a thread's memory for one part, which takes several times its size to compile."""

_MAX_PART_BYTES = 5e8
"""The bytes of the largest part, which keep its numbers of pairs and transitions within limits."""

_LEVEL_COST = 2000
"""The fixed cost of a level, in states that could be compiled in that time."""

_BOX_RATIO = 16
"""Once one in so many states of the box is reached, all of it is compiled."""


class PlacedPart(NamedTuple):
    """The states `keys`, the worker whose share they are, and the future of their `ModelPart`."""

    keys: Keys
    worker: str
    future: Any


class ClusterSearch:
    """The search for one model's reachable states, which places their parts on the workers."""

    def __init__(self, cluster: Cluster, recipe: Recipe) -> None:
        self.cluster, self.recipe, self._space = cluster, recipe, recipe.world.space
        workers = cluster.workers()
        self._threads = [name for name, each in workers.items() for _ in range(each["nthreads"])]
        self._memory = len(self._threads) * min(
            (each["memory_limit"] or math.inf) / each["nthreads"] for each in workers.values()
        )
        self._bytes_a_state = _LOCAL_BYTES / 64

    def parts(self, roots: Keys) -> list[PlacedPart] | None:
        """Return all that `roots` lead to, in order; or None if one of those states has a fault."""
        box, levels, spent = self._space.size, [], 0
        may_take_box = box <= limits.STATES.value
        seen, count = KeySet(box + 1), 0
        frontier = roots
        while len(frontier):
            seen.add(frontier)
            levels.append(frontier)
            count, spent = count + len(frontier), spent + len(frontier) + _LEVEL_COST
            Size(count).check(FlatExpander(*self.recipe))
            if may_take_box and (box <= _BOX_RATIO * count or box <= spent):
                may_take_box = False
                # A state that is past a limit may be one that cannot be reached.
                with suppress(LimitError):
                    if self._bytes(np.arange(box)) < self._memory / 2:
                        return self._within_box(frontier, union(levels))
            progress.report(f"exploring: {count:,} states")
            successors, faulty = self._step(frontier)
            if len(faulty):
                return None
            frontier = seen.new(successors)
        return self._place(union(levels))

    def _within_box(self, frontier: Keys, known: Keys) -> list[PlacedPart] | None:
        """Finish the search by compiling every state that the variables' ranges allow."""
        box = self._space.size
        seen = np.zeros(box + 1, bool)
        seen[known] = True
        parts = self._place(np.arange(box))
        while len(frontier):
            progress.report(f"compiling: {np.count_nonzero(seen):,} states")
            tasks = [
                (part.future, sources, part.keys[seen[part.keys]])
                for part in parts
                if len(sources := _between(frontier, part.keys))
            ]
            homes = [task[0] for task in tasks]
            found = self._joined(self.cluster.submit_each(ModelPart.search, tasks, homes))
            if len(found.faulty):
                return None
            seen[found.inside] = True
            frontier = found.outside[~seen[found.outside]]
            seen[frontier] = True
        if seen[:box].all():
            return parts + (self._place(np.array([box])) if seen[box] else [])
        del parts, tasks, homes
        return self._place(np.flatnonzero(seen))

    def error(
        self, start: StartDistribution, objective: str, compile_here: Callable[[], object]
    ) -> ModelError:
        """Return the usual error for the fault nearest to the start, with a shortest way there.

        Where few states lie nearer, `compile_here` raises it, together with any other faults.
        """
        for roots in start.keys, start.roots:
            seen, levels, faulty = KeySet(self._space.size + 1), [roots], roots[:0]
            while len(levels[-1]) and not len(faulty):
                seen.add(levels[-1])
                successors, faulty = self._step(levels[-1])
                levels.append(seen.new(successors))
            if len(faulty):
                break
        if (sum(map(len, levels)) + len(start.roots)) * self._bytes_a_state < 8 * _LOCAL_BYTES:
            compile_here()
        path = [faulty[:1]]
        for level in reversed(levels[:-2]):
            path.append(self._map(_leading_to, level, path[-1]).inside[:1])
        search = local_search.Exploration([_PathExpander(self.recipe, union(path))], path[-1])
        return error_of(search, np.intersect1d(path[-1], start.keys), objective)

    def _step(self, keys: Keys) -> tuple[Keys, Keys]:
        """Return what can follow the states `keys`, and those of them that have a fault."""
        found = self._map(_step, keys)
        self._bytes_a_state = found.size / len(keys)
        return found.outside, found.faulty

    def _map(self, task: Callable[..., SearchResult], keys: Keys, *arguments: Any) -> SearchResult:
        """Join `task(recipe, some_keys, *arguments)` over all of `keys`, and keep no part."""
        if len(keys) * self._bytes_a_state <= _LOCAL_BYTES:
            return task(self.recipe, keys, *arguments)
        submit = partial(self.cluster.submit, task, self.recipe)
        return self._joined([submit(some, *arguments) for some in self._cut(keys)])

    def _joined(self, futures: list[Any]) -> SearchResult:
        """Join what was found in a tree of tasks, since each part may lead to all the states."""
        while len(futures) > _FAN_IN:
            groups = range(0, len(futures), _FAN_IN)
            futures = [self.cluster.submit(joined, *futures[k : k + _FAN_IN]) for k in groups]
        return joined(*self.cluster.gather(futures))

    def _place(self, keys: Keys) -> list[PlacedPart]:
        """Start to compile the states `keys`, an equal share on each thread of the cluster."""
        # Dealing back and forth evens out a model whose later states have more actions.
        workers = cycle([*self._threads, *reversed(self._threads)])
        # A future of the recipe would draw all the parts of a lost worker to the one that holds it.
        return [
            PlacedPart(
                some, worker, self.cluster.submit(compile_part, self.recipe, some, near=worker)
            )
            for some, worker in zip(self._cut(keys), workers, strict=False)
        ]

    def _cut(self, keys: Keys) -> list[Keys]:
        """Return two parts for each thread, or more if memory asks for it."""
        threads = len(self._threads)
        largest = min(_MEMORY_SHARE * self._memory / threads, _MAX_PART_BYTES)
        count = threads * int(np.clip(math.ceil(self._bytes(keys) / largest / threads), 2, 64))
        return np.array_split(keys, min(count, len(keys)))

    def _bytes(self, keys: Keys) -> float:
        """Estimate the size of the states `keys` from a stretch of them in the middle.

        States share their stages, and the more so the more they are, so the stretch has to grow.
        """
        count, middle = 64, len(keys) // 2
        while True:
            some = keys[max(middle - count // 2, 0) : middle + count // 2]
            part = compile_part(self.recipe, some, is_final=False)
            room = (
                _LOCAL_BYTES if part.shard.transitions.is_flat else 16 * _LOCAL_BYTES
            ) / part.__sizeof__()
            if room < 2 or 16 * count > len(keys):
                return part.__sizeof__() * len(keys) / len(some)
            count *= min(int(room), 8)


def _between(keys: Keys, others: Keys) -> Keys:
    return keys[keys.searchsorted(others[0]) : keys.searchsorted(others[-1], "right")]


def _step(recipe: Recipe, keys: Keys) -> SearchResult:
    return compile_part(recipe, keys, is_final=False).search(keys, keys)


def _leading_to(recipe: Recipe, keys: Keys, goal: Keys) -> SearchResult:
    return compile_part(recipe, keys, is_final=False).leading_to(goal)


class _PathExpander(FlatExpander):
    """An expander for which each state off a path is terminal, so that a search keeps to it."""

    def __init__(self, recipe: Recipe, path: Keys) -> None:
        super().__init__(*recipe)
        self._path = path

    def ends(self, states: Rows) -> Mask:
        is_on = positions(self._path, states[KEY]) >= 0
        ends = ~is_on
        ends[is_on] = super().ends(states.where(is_on))
        return ends
