"""This module draws values and policies over one or two of a model's variables."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize

from mdpkit.core.mdp import MDP
from mdpkit.core.rows import members, sizes_of
from mdpkit.core.types import Floats, Ints
from mdpkit.errors import MdpError
from mdpkit.plot.canvas import COLOURS, axes, escape, style_chart
from mdpkit.plot.dimensions import Dimension, dimensions_of, draw_cells, heat_map, write_numbers
from mdpkit.plot.scales import checked_limits, colour_bar, colour_scale, colours_of, finite_range
from mdpkit.plot.scenes import Drawable, Where, nonterminal_states, scene_of

MAX_MARKERS = 60
_MAX_VECTORS = 5000
"""Past this many points, SVG and PDF files hold them as an image."""

_INVISIBLE = 1e-9
"""An action that is less likely than this is not drawn."""

_CALL = re.compile(r"(\w+)\((-?\d{1,15}(\.\d+(?:e[-+]\d+)?|e[-+]\d+)?)\)")


def values(
    result: Drawable,
    *,
    ax: Axes | None = None,
    where: Where = None,
    step: int | None = None,
    limits: tuple[float, float] | None = None,
) -> Axes:
    """Draw the values as a curve or bars over one variable, or as a heat map over two.

    With more than two variables, states go by number. Terminal states are left out.

    Args:
        result: A solution, a policy's evaluation or a learner's run.
        ax: The axes to draw in; by default, those of a new figure.
        where: Fixed values of some variables, by name.
        step: The number of an iterate or a snapshot; by default, the last.
        limits: The ends of the scale.

    Returns:
        The axes.

    Raises:
        MdpError: The result has no values, or no state fits `where`.
    """
    scene = scene_of(result, step)
    if scene.values is None:
        raise MdpError("a model has no values until it is solved")
    states = nonterminal_states(scene.mdp, where)
    *second, x = dimensions_of(scene.mdp, states)
    ax = axes(ax)
    if second:
        heat_map(ax, second[0], x, scene.values[states], scene.value_title, limits)
    else:
        style_chart(ax, x.title, scene.value_title)
        curve(ax, x, scene.values[states], COLOURS[0], bars=not x.is_numeric)
        if limits is not None:
            ax.update_datalim([(x.positions[0], end) for end in checked_limits(limits)])
            ax.autoscale_view()
    return _captioned(ax, scene.caption)


def curve(ax: Axes, x: Dimension, heights: Floats, colour: Any, bars: bool = False) -> Any:
    """Draw `heights` over `x` and return the artist. An infinite one is a mark at the edge."""
    order = np.argsort(x.codes, kind="stable")
    positions, heights = x.positions[order], heights[order]
    finite, is_few = np.where(np.isinf(heights), np.nan, heights), len(heights) <= MAX_MARKERS
    if bars and is_few:
        artist: Any = ax.bar(positions, finite, 0.6, color=colour)
    else:
        line = "o-" if is_few else "-"
        (artist,) = ax.plot(positions, finite, line, color=colour, markersize=4)
    for infinity, edge, marker in (np.inf, 1, "^"), (-np.inf, 0, "v"):
        if (there := positions[heights == infinity]).size:
            style: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "clip_on": False}
            ax.plot(there, np.full(len(there), edge), marker, color=colour, **style)
            ax.text(there[-1], edge, "  ∞" if edge else "  −∞", va="center", **style)
    x.label(ax.xaxis)
    return artist


def policy(
    result: Drawable, *, ax: Axes | None = None, where: Where = None, step: int | None = None
) -> Axes:
    """Draw all best actions over one variable, or the policy's action as a colour over two.

    Actions such as `order(3)` go by their argument. A policy that randomizes is shown by each
    action's probability over one variable, if it uses few actions. Else its likeliest is drawn,
    and under constraints the others are marked.

    Args:
        result: A solution or a learner's run.
        ax: The axes to draw in; by default, those of a new figure.
        where: Fixed values of some variables, by name.
        step: The number of an iterate or a snapshot; by default, the last.

    Returns:
        The axes.

    Raises:
        MdpError: The result has no policy, or no state fits `where`.
    """
    scene = scene_of(result, step)
    if scene.best is None or scene.taken is None:
        raise MdpError("only a solution or a run has a policy to draw")
    mdp, states = scene.mdp, nonterminal_states(scene.mdp, where)
    *second, x = dimensions_of(mdp, states)
    ax = axes(ax)
    if second:
        # The actions of all slices are on the scale, so that each keeps its colour in every one.
        everywhere = np.union1d(states, nonterminal_states(mdp, None))
        action = _actions(mdp, scene.taken[everywhere])
        action = replace(action, codes=action.codes[everywhere.searchsorted(states)])
        _action_map(ax, second[0], x, action, scene.best[scene.taken[states]])
        return _captioned(ax, scene.caption)
    pairs = members(mdp.offsets, states)
    items = np.repeat(np.arange(len(states)), sizes_of(mdp.offsets, states))
    best, others = scene.best[pairs], "tied with it"
    if scene.probabilities is not None:
        used = scene.probabilities[pairs] > _INVISIBLE
        action = Dimension.of("action", mdp.names.labels(pairs[used]))
        if len(action.levels) <= len(COLOURS):
            return _probability_curves(ax, x, items[used], action, scene.probabilities[pairs[used]])
        if mdp.constraints:
            best, others = used, "mixed with it"
    is_taken = pairs[best] == scene.taken[states[items[best]]]
    _action_points(ax, x, items[best], _actions(mdp, pairs[best]), is_taken, others)
    return _captioned(ax, scene.caption)


def _probability_curves(
    ax: Axes, x: Dimension, items: Ints, action: Dimension, probabilities: Floats
) -> Axes:
    style_chart(ax, x.title, "probability")
    table = np.zeros((len(action.levels), len(x.codes)))
    table[action.codes, items] = probabilities
    lines = [curve(ax, x, row, colour) for row, colour in zip(table, COLOURS, strict=False)]
    ax.legend(lines, list(map(escape, action.levels)), frameon=False)
    return ax


def _actions(mdp: MDP, pairs: Ints) -> Dimension:
    """Return the actions by their argument, if all are one action of a number; else by label."""
    used, codes = np.unique(mdp.names.action_codes[pairs], return_inverse=True)
    labels = [mdp.names.action_labels[code] for code in used.tolist()]
    calls = [call for label in labels if (call := _CALL.fullmatch(label))]
    if len(calls) == len(labels) and len({call[1] for call in calls}) == 1:
        numbers = [float(call[2]) if call[3] else int(call[2]) for call in calls]
        return Dimension(calls[0][1], np.array(numbers), codes)
    return Dimension("action", np.array(labels, object), codes)


def _action_points(
    ax: Axes, x: Dimension, items: Ints, action: Dimension, taken: Any, others: str
) -> None:
    """Draw a point for each best action over one variable, and call those not taken `others`."""
    style_chart(ax, x.title, action.title)
    style: dict[str, Any] = {
        "markersize": 5 if len(x.levels) <= MAX_MARKERS else 3,
        "rasterized": len(items) > _MAX_VECTORS,
    }
    points = np.column_stack([x.positions[items], action.positions])
    ax.plot(*_thinned(points[taken]).T, "o", color=COLOURS[0], label="policy", zorder=3, **style)
    if not taken.all():
        ax.plot(*_thinned(points[~taken]).T, "x", color=COLOURS[1], label=others, **style)
        ax.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=2, frameon=False)
    x.label(ax.xaxis)
    if len(action.levels):
        action.label(ax.yaxis)
    if not action.is_numeric:
        ax.set_ylim(-0.5, max(len(action.levels), 1) - 0.5)


def _thinned(points: Any) -> Any:
    """Return one of each group of points that would fall on one pixel."""
    if len(points) <= _MAX_VECTORS:
        return points
    spans = np.ptp(points, axis=0)
    pixels = ((points - points.min(axis=0)) / np.where(spans, spans, 1) * 999).astype(int)
    return points[np.unique(pixels @ (1000, 1), return_index=True)[1]]


def _action_map(ax: Axes, y: Dimension, x: Dimension, action: Dimension, shown: Any) -> None:
    """Draw the policy's action as the colour of each cell that is `shown`."""
    amounts, count = action.positions.astype(float), len(action.levels)
    if not action.is_numeric:
        palette = ListedColormap(COLOURS[:count]) if count <= len(COLOURS) else colormaps["viridis"]
        scale = ScalarMappable(Normalize(-0.5, count - 0.5), palette)
    else:
        scale = colour_scale(amounts, finite_range(action.levels))
    draw_cells(ax, y, x, colours_of(scale, amounts) * shown[:, None])
    if action.is_numeric:
        write_numbers(ax, y, x, amounts, shown)
    action.label(colour_bar(ax, scale, action.title).ax.yaxis)


def _captioned(ax: Axes, caption: str) -> Axes:
    if caption:
        ax.set_title(escape(caption), fontsize=10, loc="left")
    return ax
