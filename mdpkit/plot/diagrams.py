"""This module draws state diagrams: circles for states, dots for actions, arrows for outcomes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch
from matplotlib.text import Text

from mdpkit.core.mdp import MDP
from mdpkit.core.names import END, describe_value
from mdpkit.core.rows import owners
from mdpkit.core.types import Floats
from mdpkit.errors import Diagnostic, MdpError
from mdpkit.plot.canvas import COLOURS, INK, axes, escape, figure_of, foreground, short_numbers
from mdpkit.plot.scenes import Drawable, Scene, scene_of

MAX_STATES, MAX_ARROWS = 30, 120
_BEST_LINE: dict[str, Any] = {"color": COLOURS[1], "lw": 1.8}
_OTHER_LINE: dict[str, Any] = {"color": "#777777", "lw": 1}
_BEND, _LOOP = 0.12, 0.55
"""The curvature of an arrow to another state, and of one that returns to its own."""

_DOT, _MARGIN, _MAX_INCHES = 0.06, 0.3, 60
"""In inches: the radius of an action's dot, the figure's margin, and its longest side."""

_LABEL_BOX = {"boxstyle": "round,pad=0.12", "linewidth": 0, "alpha": 0.9}

_SHARES = np.array(sorted(np.linspace(0.15, 0.8, 27), key=lambda share: abs(share - 0.46)))[:, None]
"""How far along its arrow a label may be, the best first."""

_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_AROUND = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])

_USUAL_GAP, _MIN_GAP = 1.35, 0.85
"""The distance between the centres of neighbours, and between the rims of any two nodes."""

_PUSHES = 200
_LETTER, _LINE = 0.64 / 72, 1.3 / 72
"""The width of a character and the height of a line, for each point of the font's size."""


def diagram(result: Drawable, *, ax: Axes | None = None) -> Axes:
    """Draw the states, the actions, and an arrow with the probability and reward of each outcome.

    Args:
        result: A model; or a solution or a run, which adds values and marks the best actions.
        ax: The axes to draw in; by default, those of a new figure.

    Returns:
        The axes.

    Raises:
        MdpError: The model has more than 30 states or 120 transitions.
    """
    scene = scene_of(result)
    mdp = scene.mdp
    if mdp.n_states > MAX_STATES or count_arrows(mdp) > MAX_ARROWS:
        message = f"a diagram holds up to {MAX_STATES} states and {MAX_ARROWS} transitions"
        raise MdpError(Diagnostic(message, help="`plot.values` and `plot.policy` draw any model"))
    drawing = _Drawing(scene, ax)
    for dot, pair in drawing.pairs.items():
        drawing.action(dot, pair)
    for dot, pair in drawing.pairs.items():
        drawing.name(dot, pair)
    drawing.finish(resize=ax is None)
    return drawing.ax


def count_arrows(mdp: MDP) -> int:
    """Return the number of transitions that a diagram would draw."""
    return int(mdp.operator.flat_size - np.count_nonzero(mdp.terminal))


class _Drawing:
    """A diagram in progress. Its nodes are the states, and then a dot for each action.

    `pairs` has the pair of each dot, and `spots` the position of each node, in inches.
    """

    def __init__(self, scene: Scene, ax: Axes | None) -> None:
        self.mdp = mdp = scene.mdp
        self.probabilities = scene.probabilities
        self.ax, self.best, self.states = axes(ax), scene.best, owners(mdp.offsets).tolist()
        pairs = np.flatnonzero(~mdp.terminal[self.states]).tolist()
        self.pairs = dict(enumerate(pairs, mdp.n_states))
        texts = _state_texts(scene)
        radii = np.array([_half_size(t, 10).max() + 0.08 for t in texts] + [_DOT] * len(self.pairs))
        edges = [(dot, s) for dot, pair in self.pairs.items() for s in self._neighbours(pair)]
        self.spots = _arrange(edges, radii, int(mdp.start.argmax()))
        self.boxes = _Boxes(self.spots, radii)
        self.circles = [self._circle(state, text) for state, text in enumerate(texts)]

    def action(self, dot: int, pair: int) -> None:
        """Draw an action's dot, the line from its state, and an arrow to each next state."""
        is_best, state = self.best is not None and self.best[pair], self.states[pair]
        style = _BEST_LINE if is_best else _OTHER_LINE
        home, spot = self.spots[state], self.spots[dot]
        self.ax.plot(*np.transpose([home, spot]), zorder=1, **style)
        colour = COLOURS[1] if is_best else foreground()
        self.ax.plot(*spot, "o", color=colour, markersize=7, zorder=5)
        for target, text in _outcomes(self.mdp, pair):
            # Arrows bow away from the state; one that returns, away from the other states.
            away = (home, _BEND) if target != state else (np.zeros(2), _LOOP)
            self._arrow(spot, target, _bend(spot, self.spots[target], *away), text, **style)

    def name(self, dot: int, pair: int) -> None:
        """Write an action's label where there is room, away from the lines at its dot."""
        label = self.mdp.names.label(pair)
        if self.probabilities is not None:
            label += f"\nprobability {self.probabilities[pair]:.3g}"
        if self.mdp.durations is not None:
            label += f"\ntakes {self.mdp.durations[pair]:.3g}"
        lines = self.spots[self._neighbours(pair)] - self.spots[dot]
        ways = _AROUND[(_AROUND @ lines.T / np.hypot(*lines.T)).max(axis=1).argsort()]
        half = _half_size(label, 9)
        candidates = self.spots[dot] + (1.4 * ways).clip(-1, 1) * (half + _DOT + 0.01)
        self._write(self.boxes.take(candidates, half), label, size=9, style="italic", zorder=5)

    def finish(self, resize: bool) -> None:
        """Fit the axes to the drawing. Text does not scale, so our own figure is resized too."""
        low, high = np.add(self.boxes.corners(), [[-_MARGIN], [_MARGIN]])
        self.ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect=1)
        self.ax.set_axis_off()
        if resize:
            figure_of(self.ax).set_size_inches((high - low + 0.1).clip(max=_MAX_INCHES))

    def _neighbours(self, pair: int) -> list[int]:
        return [self.states[pair], *self.mdp.operator.rows(np.array([pair])).indices.tolist()]

    def _circle(self, state: int, text: str) -> Any:
        mdp = self.mdp
        box = {
            "boxstyle": "square,pad=0.5" if mdp.terminal[state] else "circle,pad=0.45",
            "facecolor": "#e4e4e4" if mdp.terminal[state] else "#dcedf8",
            "edgecolor": foreground(),
            "linewidth": 2.2 if mdp.start[state] and not mdp.start[~mdp.terminal].all() else 1,
        }
        return self._write(self.spots[state], text, size=10, color=INK, bbox=box).get_bbox_patch()

    def _arrow(self, tail: Floats, target: int, bend: float, text: str, **style: Any) -> None:
        style |= {"arrowstyle": "-|>", "mutation_scale": 12, "connectionstyle": f"arc3,rad={bend}"}
        style |= {"patchB": self.circles[target], "zorder": 4, "in_layout": False}
        self.ax.add_artist(FancyArrowPatch(tuple(tail), tuple(self.spots[target]), **style))
        if text:
            span = self.spots[target] - tail
            arc = tail + _SHARES * (span + 2 * (1 - _SHARES) * bend * np.array([span[1], -span[0]]))
            spot = self.boxes.take(arc, _half_size(text, 8))
            backing = _LABEL_BOX | {"facecolor": figure_of(self.ax).get_facecolor()}
            self._write(spot, text, size=8, zorder=5, bbox=backing)

    def _write(self, spot: Floats, text: str, **style: Any) -> Text:
        return self.ax.text(spot[0], spot[1], escape(text), ha="center", va="center", **style)


def _state_texts(scene: Scene) -> list[str]:
    names = [", ".join(map(describe_value, state.values())) for state in scene.mdp.names.states()]
    if scene.mdp.names.end is not None:
        names[-1] = END
    if scene.values is not None:
        names = list(map("\n".join, zip(names, short_numbers(scene.values), strict=True)))
    return [name.center(4) for name in names]


def _outcomes(mdp: MDP, pair: int) -> Iterator[tuple[int, str]]:
    """Yield each next state, with its probability and its mean reward, if that counts."""
    table = mdp.outcomes
    own = slice(table.offsets[pair], table.offsets[pair + 1])
    targets, probabilities = table.next_states[own], table.probabilities[own]
    rewards = table.rewards[own]
    counts = not mdp.objective.is_probability
    for target in np.unique(targets).tolist():
        there = targets == target
        probability = probabilities[there].sum()
        reward = np.average(rewards[there], weights=probabilities[there]) if counts else 0
        earned = f"cost {reward:.3g}" if mdp.objective.minimize else f"{reward:+.3g}"
        digits = 6 if probability > 0.999 else 3
        parts = [f"{probability:.{digits}g}"] * (not there.all()) + [earned] * bool(reward)
        yield target, ", ".join(parts).replace("-", "−")


def _bend(tail: Floats, head: Floats, avoided: Floats, amount: float) -> float:
    """Return the curvature that makes an arrow bow away from the point `avoided`."""
    return amount if np.linalg.det([head - tail, avoided - tail]) > 0 else -amount


def _arrange(edges: Iterable[tuple[int, int]], radii: Floats, start: int) -> Floats:
    """Return (nodes, 2) centres for discs of these radii, spread across, with `start` at left."""
    import networkx as nx

    if len(radii) == 1:
        return np.zeros((1, 2))
    graph: nx.Graph[int] = nx.empty_graph(len(radii))
    graph.add_edges_from(edges)
    hops = dict(nx.shortest_path_length(graph))
    apart = 1 + max(max(row.values()) for row in hops.values())
    distances = {a: {b: hops[a].get(b, apart) for b in graph} for a in graph}
    points = np.array(list(nx.kamada_kawai_layout(graph, dist=distances).values()))
    points = points @ np.linalg.svd(points)[2].T
    points *= _USUAL_GAP / np.median(_distances(points).min(axis=1))
    points *= -1 if points[start, 0] > 0 else 1
    return _pushed_apart(points, radii[:, None] + radii + _MIN_GAP)


def _distances(points: Floats) -> Floats:
    distances: Floats = np.linalg.norm(points[:, None] - points, axis=2)
    np.fill_diagonal(distances, np.inf)
    return distances


def _pushed_apart(points: Floats, least: Floats) -> Floats:
    for _ in range(_PUSHES):
        pushes = (least / _distances(points).clip(min=1e-9) - 1).clip(min=0)
        points = points + 0.3 * (pushes[..., None] * (points[:, None] - points)).sum(axis=1)
    return points


def _half_size(text: str, size: float) -> Floats:
    """Return about half the width and height of a text in a font of `size` points."""
    lines = text.split("\n")
    return np.array([max(map(len, lines)) * _LETTER * size / 2, len(lines) * _LINE * size / 2])


class _Boxes:
    """The boxes that are taken so far, each as its centre and half its sides."""

    def __init__(self, centres: Floats, radii: Floats) -> None:
        self._centres, self._halves = centres, np.column_stack([radii, radii])

    def take(self, candidates: Floats, half: Floats) -> Floats:
        """Place a box at the first of the candidate centres that cover least, and return it."""
        shared = self._halves + half - abs(candidates[:, None] - self._centres)
        centre: Floats = candidates[shared.clip(min=0).prod(axis=2).sum(axis=1).argmin()]
        self._centres = np.vstack([self._centres, centre])
        self._halves = np.vstack([self._halves, half])
        return centre

    def corners(self) -> tuple[Floats, Floats]:
        """Return the lower left and the upper right of all that is taken."""
        lows, highs = self._centres - self._halves, self._centres + self._halves
        return lows.min(axis=0), highs.max(axis=0)
