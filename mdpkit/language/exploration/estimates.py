"""Estimates, from below, of how many states a search is going to reach.

Each returns 0 unless it shows, with an error less likely than 1 in 10,000, that there are more than
the limit allows. Paths suit a model with a few large variables, and walks one with many small ones.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from mdpkit import limits
from mdpkit.core.grouping import distinct, factorize
from mdpkit.core.rows import members, offsets_of, owners, sizes_of
from mdpkit.language.evaluation.space import Keys
from mdpkit.language.exploration.assembly import assemble
from mdpkit.language.exploration.guessing import Rays
from mdpkit.language.exploration.keysets import KeySet, positions, union
from mdpkit.language.exploration.pieces import FlatExpander, reached

_PATHS = 64

_TESTS = (4, 1 / 2), (12, 1 / 4)
"""How many times the limit all paths could hold, and the share of that which a sample must fill.

The second is for a frontier of which most paths are blocked, as where the search has two arms.
"""

_COLLISIONS, _FEW_COLLISIONS = 30, 8
"""The walkers are so many that a model at the limit would have the first number on average."""


def by_paths(expander: FlatExpander, frontier: Keys, seen: KeySet, rays: Rays, effort: int) -> int:
    """Follow straight paths from a sample of the frontier, through at most `effort` states.

    Parallel paths are disjoint if each ends before the next state of the frontier. So their mean
    length, times the size of the frontier, counts states that are yet to be seen.
    """
    tests = [(times * limits.STATES.value // len(frontier) + 2, share) for times, share in _TESTS]
    tests = [(length, share) for length, share in tests if _PATHS * length <= effort]
    if len(frontier) < _PATHS or not tests:
        return 0
    sample = np.sort(np.random.default_rng(0).choice(frontier, _PATHS, replace=False))
    strides = distinct(sample - rays.predecessors(sample))
    follow = partial(_states_on_paths, expander, frontier, seen, sample, strides)
    for length, share in tests:
        # Short paths rule out most models, for a small part of the cost.
        is_promising = follow(min(length // 64 + 16, length), share)
        if is_promising and (count := follow(length, share)):
            return len(frontier) * count // _PATHS
    return 0


def _states_on_paths(
    expander: FlatExpander,
    frontier: Keys,
    seen: KeySet,
    sample: Keys,
    strides: Keys,
    length: int,
    share: float,
) -> int:
    """Count the new states on paths with the best stride, or 0 if they fill less than a `share`."""
    space = expander.world.space
    ahead, steps, enough = frontier[:0], space.keys(np.arange(1, length)), _PATHS * length * share
    for stride in strides:
        paths = sample[:, None] + stride * steps
        is_open = (paths >= 0) & (paths < space.size)
        is_open &= positions(frontier, paths.ravel()).reshape(paths.shape) < 0
        found = seen.new(distinct(paths[np.logical_and.accumulate(is_open, axis=1)]))
        ahead = max(ahead, found, key=len)
    if len(ahead) < enough:
        return 0
    batch = union([sample, ahead])
    pieces = [piece for piece, _ in expander.expand(batch)]
    count = int(np.count_nonzero(reached(batch, [pieces], sample))) - _PATHS
    return count if count >= enough else 0


def by_walks(expander: FlatExpander, frontier: Keys, effort: int) -> int:
    """Count collisions among independent random walks from the frontier, of `effort` steps in all.

    However they are distributed over n states, two walkers meet with probability at least 1 / n.
    """
    count, rng = math.isqrt(2 * _COLLISIONS * limits.STATES.value), np.random.default_rng(0)
    walkers = rng.choice(frontier, count)
    strides, history = walkers * 0, []
    for _ in range(effort // count):
        keys, rows = factorize(walkers)
        crowds = np.bincount(rows)
        history.append(int(crowds @ (crowds - 1)) // 2)
        if history[-1] <= _FEW_COLLISIONS:
            return count**2 // (2 * history[-1] + 2)
        if len(history) > 8 and history[-1] > history[-9]:
            break
        following = _step(expander, keys, rows, walkers + strides, rng)
        walkers, strides = following, following - walkers
    return 0


def _step(
    expander: FlatExpander, keys: Keys, rows: Keys, straight: Keys, rng: np.random.Generator
) -> Keys:
    """Move a walker from each of `keys[rows]`; mostly `straight` on, which spreads them sooner."""
    pieces = [piece for piece, _ in expander.expand(keys)]
    states = union([keys, *(piece.successors for piece in pieces)])
    with expander.world.running():
        whole = assemble(states, pieces)
    own, edges = positions(states, keys)[rows], whole.edges
    lengths = sizes_of(edges, own)
    picks = edges[own] + (rng.random(len(own)) * lengths).astype(np.int32)
    following: Keys = np.where(
        lengths > 0, states[whole.targets.take(picks, mode="clip")], keys[rows]
    )
    walkers = owners(offsets_of(lengths))
    is_straight = states[whole.targets[members(edges, own)]] == straight[walkers]
    going_on = walkers[is_straight & (rng.random(len(own)) < 0.75)[walkers]]
    following[going_on] = straight[going_on]
    return following
