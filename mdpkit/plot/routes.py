"""The way that a policy most likely takes."""

from __future__ import annotations

import numpy as np

from mdpkit.core.objectives import Horizon
from mdpkit.plot.frames import Frame

_MOST_STARTS = 8


def likely_routes(frame: Frame) -> list[list[int]]:
    """The states on the way from each start.

    There is none if the model starts all over, or if a horizon changes the policy on the way.
    """
    starts = np.flatnonzero(frame.mdp.start)
    is_marked = frame.mdp.grid is not None and "S" in frame.mdp.grid.cells
    most = _MOST_STARTS if is_marked else 1
    if len(starts) > most or isinstance(frame.mdp.objective, Horizon):
        return []
    return [_route(frame, start) for start in starts.tolist()]


def _route(frame: Frame, state: int) -> list[int]:
    """Take the likeliest step that leads elsewhere; among equals, to the best unseen state."""
    if frame.values is None or frame.best is None or frame.taken is None:
        return []
    matrix, worth = frame.mdp.transitions, frame.mdp.objective.sign * frame.values
    route, seen = [state], set()
    while state not in seen and frame.best.item(pair := frame.taken.item(state)):
        seen.add(state)
        entries = slice(matrix.indptr.item(pair), matrix.indptr.item(pair + 1))
        steps = zip(matrix.data[entries].tolist(), matrix.indices[entries].tolist(), strict=True)
        ranked = [(round(p, 9), s not in seen, worth.item(s), s) for p, s in steps if s != state]
        if ranked:
            state = max(ranked)[-1]
            route.append(state)
    return route
