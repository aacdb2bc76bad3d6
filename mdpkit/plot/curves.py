"""Learning curves: each agent's mean, its confidence band, and the true optimum."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle, product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mdpkit.learning import Curve, Run, curves_of, labels
from mdpkit.plot.canvas import COLOURS, INK, axes, style_chart

_STYLES = list(product(["-", "-.", ":"], COLOURS))


def learning_curves(
    runs: Run | Sequence[Run],
    *,
    ax: Axes | None = None,
    measure: str | None = None,
    points: int | None = 100,
) -> Axes:
    """Draw `run.curve(measure, points=points)` for one result of `learn`, or for several.

    A curve by step also shows where the world changes.
    """
    runs = list(runs) if isinstance(runs, Sequence) else [runs]
    curves, names = curves_of(runs, measure, points), labels([run.agent for run in runs])
    ax = axes(ax)
    for curve, name, (dashes, colour) in zip(curves, names, cycle(_STYLES)):
        marker = "o" if len(curve.at) == 1 else ""
        ax.plot(curve.at, curve.mean, marker + dashes, color=colour, linewidth=1.5, label=name)
        ax.fill_between(curve.at, curve.low, curve.high, color=colour, alpha=0.2, linewidth=0)
    longest = max(curves, key=lambda curve: curve.at[-1])
    _draw_optima(ax, curves, longest)
    if longest.unit == "step":
        steps = {c.steps for run in runs for c in run.mdp.changes if 0 < c.steps < longest.at[-1]}
        for step in steps:
            label = "the world changes" if step == min(steps) else None
            ax.axvline(step, color=INK, linestyle=":", linewidth=0.8, label=label)
    style_chart(ax, longest.unit, longest.title)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    ax.legend(edgecolor="none", fontsize=9)
    return ax


def _draw_optima(ax: Axes, curves: list[Curve], longest: Curve) -> None:
    """One line, unless the runs lived in different worlds; then one in each agent's colour."""
    if all(
        np.allclose(c.optimum, np.interp(c.at, longest.at, longest.optimum), atol=0) for c in curves
    ):
        ax.plot(longest.at, longest.optimum, "--", color=INK, linewidth=1, label="optimal policy")
        return
    for curve, (_, colour) in zip(curves, cycle(_STYLES)):
        ax.plot(curve.at, curve.optimum, "--", color=colour, linewidth=1)
    ax.plot([], "--", color=INK, linewidth=1, label="optimal policy")
