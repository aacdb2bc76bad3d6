"""Learning curves: each agent's mean, its confidence band, and the true optimum."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle, product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mdpkit.core.types import Floats
from mdpkit.learning import Run, curves_of, labels
from mdpkit.plot.canvas import COLOURS, INK, axes, style_chart

_MOST_POINTS = 1000
_STYLES = list(product(["-", "-.", (0, (1, 1))], COLOURS))


def learning_curves(
    runs: Run | Sequence[Run], *, ax: Axes | None = None, measure: str | None = None
) -> Axes:
    """Draw `run.curve(measure)` for one run or several. A curve by step marks the world's changes.

    A long curve is drawn as its means over blocks of neighbouring points.
    """
    runs = list(runs) if isinstance(runs, Sequence) else [runs]
    curves = curves_of(runs, measure)
    ax = axes(ax)
    for curve, label, (dashes, colour) in zip(
        curves, labels([r.agent for r in runs]), cycle(_STYLES)
    ):
        x, mean, low, high = _thinned(curve.mean, curve.low, curve.high)
        marker = "o" if len(x) == 1 else None
        ax.plot(x, mean, color=colour, linestyle=dashes, linewidth=1.5, marker=marker, label=label)
        ax.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
    longest = max(curves, key=lambda curve: len(curve.mean))
    ax.plot(*_thinned(longest.optimum), "--", color=INK, linewidth=1, label="optimal policy")
    if longest.unit == "step":
        changes = {change.steps for run in runs for change in run.mdp.changes}
        for number, step in enumerate(sorted(s for s in changes if 0 < s < len(longest.mean))):
            ax.axvline(
                step,
                color=INK,
                linestyle=":",
                linewidth=0.8,
                label=None if number else "the world changes",
            )
    style_chart(ax, longest.unit, longest.title)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    ax.legend(frameon=False, fontsize=9)
    return ax


def _thinned(*series: Floats) -> list[Floats]:
    """The position, from 1, and each series, as means over at most `_MOST_POINTS` blocks."""
    n_points = len(series[0])
    firsts = np.arange(0, n_points, -(-n_points // _MOST_POINTS))
    sizes = np.diff(firsts, append=n_points)
    return [np.add.reduceat(y, firsts) / sizes for y in (np.arange(1.0, n_points + 1), *series)]
