"""A small model's state diagram: circles for states, dots for actions, arrows for outcomes."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch
from matplotlib.text import Text

from mdpkit.core.mdp import MDP
from mdpkit.core.names import END, describe_value
from mdpkit.core.objectives import Reach
from mdpkit.core.rows import owners
from mdpkit.core.types import Floats
from mdpkit.errors import Diagnostic, MdpError
from mdpkit.plot.canvas import COLOURS, INK, axes, plain, short_numbers
from mdpkit.plot.frames import Result, frame_of

MOST_STATES, MOST_ARROWS = 30, 120
_GREY = "#777777"
_BEND, _LOOP = 0.12, 0.55
_BACKING = {"boxstyle": "round,pad=0.12", "facecolor": "white", "linewidth": 0, "alpha": 0.9}


def diagram(result: Result, *, ax: Axes | None = None) -> Axes:
    """Each arrow has its probability and reward. A solution adds values, and marks best actions."""
    frame = frame_of(result)
    mdp = frame.mdp
    if mdp.n_states > MOST_STATES or count_arrows(mdp) > MOST_ARROWS:
        message = f"a diagram holds up to {MOST_STATES} states and {MOST_ARROWS} transitions"
        raise MdpError(Diagnostic(message, help="`plot.values` and `plot.policy` draw any model"))
    spots = _layout(mdp)
    points = np.array(list(spots.values()))
    low, high = points.min(axis=0) - 0.5, points.max(axis=0) + 0.5
    ax = axes(ax, *(high - low) * min(1.0, 14 / (high - low).max()))
    values = [""] * mdp.n_states if frame.values is None else short_numbers(frame.values)
    circles = [_circle(ax, mdp, s, spots["state", s], value) for s, value in enumerate(values)]
    for state, pair in _pairs(mdp):
        is_best = frame.best is not None and frame.best[pair]
        colour, width = (COLOURS[1], 1.8) if is_best else (_GREY, 1.0)
        home, dot = spots["state", state], spots["pair", pair]
        ax.plot(*np.transpose([home, dot]), color=colour, linewidth=width, zorder=1)
        ax.plot(*dot, "o", color=colour if is_best else INK, markersize=7, zorder=5)
        outcomes = dict(_outcomes(mdp, pair))
        for target, text in outcomes.items():
            ends = dot, spots["state", target]
            # Arrows bow away from the state; one that returns, away from the other states.
            bend = _bend(*ends, home, _BEND) if target != state else _bend(*ends, 0 * dot, _LOOP)
            _arrow(ax, ends, bend, circles[target], text, color=colour, linewidth=width)
        others = [home, *(spots["state", target] for target in outcomes)]
        _name_dot(ax, dot, others, mdp.names.labels(slice(pair, pair + 1))[0])
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect=1)
    ax.set_axis_off()
    return ax


def count_arrows(mdp: MDP) -> int:
    return int(mdp.transitions.nnz - np.count_nonzero(mdp.terminal))


def _pairs(mdp: MDP) -> list[tuple[int, int]]:
    return [(s, pair) for pair, s in enumerate(owners(mdp.offsets).tolist()) if not mdp.terminal[s]]


def _layout(mdp: MDP) -> dict[Hashable, Floats]:
    """In inches, with the long side across and the start to the left."""
    import networkx as nx

    graph: nx.Graph[Hashable] = nx.Graph()
    graph.add_nodes_from(("state", state) for state in range(mdp.n_states))
    for state, pair in _pairs(mdp):
        targets = mdp.transitions[[pair]].indices.tolist()
        graph.add_edges_from((("pair", pair), ("state", s)) for s in (state, *targets))
    hops = dict(nx.shortest_path_length(graph))
    apart = 1 + max(max(row.values()) for row in hops.values())
    distances = {a: {b: hops[a].get(b, apart) for b in graph} for a in graph}
    points = np.array(list(nx.kamada_kawai_layout(graph, dist=distances).values()))
    if len(points) > 1:
        points = points @ np.linalg.svd(points)[2].T
        gaps = np.linalg.norm(points[:, None] - points, axis=2) + np.diag([np.inf] * len(points))
        points *= 1.35 / np.median(gaps.min(axis=1))
        points *= -1 if points[mdp.start.argmax(), 0] > 0 else 1
    return dict(zip(graph, points, strict=True))


def _circle(ax: Axes, mdp: MDP, state: int, spot: Floats, value: str) -> Any:
    name = ", ".join(map(describe_value, mdp.state(state).values()))
    lines = [END if state == mdp.names.end else name] + [value] * bool(value)
    box = {
        "boxstyle": "square,pad=0.5" if mdp.terminal[state] else "circle,pad=0.45",
        "facecolor": "#e4e4e4" if mdp.terminal[state] else "#dcedf8",
        "edgecolor": INK,
        "linewidth": 2.2 if mdp.start[state] and not mdp.start[~mdp.terminal].all() else 1,
    }
    text = "\n".join(lines).center(4)
    return _write(ax, spot, text, size=10, bbox=box).get_bbox_patch()


def _outcomes(mdp: MDP, pair: int) -> Iterator[tuple[int, str]]:
    """Each next state, with its probability and the mean reward of getting there, if it counts."""
    table = mdp.outcomes
    own = slice(table.offsets[pair], table.offsets[pair + 1])
    targets, chances, rewards = table.next_states[own], table.probabilities[own], table.rewards[own]
    counts = not isinstance(mdp.objective, Reach)
    for target in np.unique(targets).tolist():
        there = targets == target
        chance = chances[there].sum()
        reward = np.average(rewards[there], weights=chances[there]) if counts else 0
        earned = f"cost {reward:.3g}" if mdp.objective.minimize else f"{reward:+.3g}"
        digits = 6 if chance > 0.999 else 3
        parts = [f"{chance:.{digits}g}"] * (not there.all()) + [earned] * bool(reward)
        yield target, ", ".join(parts).replace("-", "−")


def _bend(tail: Floats, head: Floats, avoided: Floats, amount: float) -> float:
    return amount if np.linalg.det([head - tail, avoided - tail]) > 0 else -amount


def _arrow(
    ax: Axes, ends: tuple[Floats, Floats], bend: float, circle: Any, text: str, **style: Any
) -> None:
    style |= {"arrowstyle": "-|>", "mutation_scale": 12, "connectionstyle": f"arc3,rad={bend}"}
    tail, head = map(tuple, ends)
    ax.add_artist(FancyArrowPatch(tail, head, patchB=circle, zorder=4, in_layout=False, **style))
    span = ends[1] - ends[0]
    middle = ends[0] + 0.46 * span + bend * np.array([span[1], -span[0]]) / 2
    if text:
        _write(ax, middle, text, size=8, zorder=5, bbox=_BACKING)


def _name_dot(ax: Axes, dot: Floats, others: list[Floats], label: str) -> None:
    """The label goes in the widest gap between the lines that meet at the dot."""
    angles = np.sort([np.arctan2(*(other - dot)[::-1]) for other in others])
    gaps = np.diff(angles, append=angles[0] + 2 * np.pi)
    angle = (angles + gaps / 2)[gaps.argmax()]
    x, y = np.cos(angle), np.sin(angle)
    sides = ("right", "center", "left")[round(x) + 1], ("top", "center", "bottom")[round(y) + 1]
    place = dot + 0.1 * np.array([x, y])
    _write(ax, place, label, ha=sides[0], va=sides[1], size=9, style="italic", zorder=5)


def _write(ax: Axes, spot: Floats, text: str, **style: Any) -> Text:
    style = {"ha": "center", "va": "center", **style}
    return ax.text(spot[0], spot[1], plain(text), **style)
