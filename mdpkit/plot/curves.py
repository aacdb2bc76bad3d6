"""This module draws learning curves beside the optimum, and the convergence of a solver."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import cycle, product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mdpkit.core.results import Solution
from mdpkit.core.types import Floats
from mdpkit.errors import MdpError
from mdpkit.learning import Curve, Run, curves_of
from mdpkit.plot.canvas import COLOURS, axes, escape, foreground, short_numbers, style_chart
from mdpkit.plot.charts import MAX_MARKERS
from mdpkit.plot.scales import finite_range
from mdpkit.plot.scenes import history

_STYLES = list(product(["-", "-.", ":"], COLOURS))
_MIN_SHARE = 0.25
"""Curves that fill less of the axis than this, once under way, count as squashed."""


def learning_curves(
    runs: Run | Sequence[Run],
    *,
    ax: Axes | None = None,
    measure: str | None = None,
    points: int | None = 100,
) -> Axes:
    """Draw the learning curves of some agents beside the optimum.

    A curve by step also shows where the world changes. If the first episodes are so far off that
    they would squash the rest, the axis leaves them out and says how far they go.

    Args:
        runs: One result of `learn`, or several.
        ax: The axes to draw in; by default, those of a new figure.
        measure: As for `Run.curve`.
        points: The most points of a curve.

    Returns:
        The axes.

    Raises:
        MdpError: The runs lack this measure, or their curves measure different things.
    """
    runs = list(runs) if isinstance(runs, Sequence) else [runs]
    curves = curves_of(runs, measure, points=points)
    changes = {change.steps for run in runs for change in run.mdp.changes}
    return draw_curves(axes(ax), curves, changes)


def draw_curves(ax: Axes, curves: Sequence[Curve], changes: Collection[int] = ()) -> Axes:
    """Draw labelled curves of one measure, and the steps at which the world `changes`."""
    for curve, (dashes, colour) in zip(curves, cycle(_STYLES)):
        style = "o" * (len(curve.at) == 1) + dashes
        ax.plot(curve.at, curve.mean, style, color=colour, lw=1.5, label=escape(curve.label))
        low, high = np.ma.masked_invalid([curve.low, curve.high])
        ax.fill_between(curve.at, low, high, color=colour, alpha=0.2, linewidth=0)
    longest = max(curves, key=lambda curve: curve.at[-1])
    if longest.measure not in ("regret", "rms error"):
        _draw_optima(ax, curves, longest)
    steps = {step for step in changes if longest.unit == "step" and 0 < step < longest.at[-1]}
    for step in steps:
        label = "the world changes" if step == min(steps) else None
        ax.axvline(step, color=foreground(), linestyle=":", linewidth=0.8, label=label)
    style_chart(ax, longest.unit, longest.title)
    if longest.measure in ("return", "length", "policy value"):
        _leave_out_the_start(ax, curves)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    ax.legend(edgecolor="none", fontsize=9)
    return ax


def _leave_out_the_start(ax: Axes, curves: Sequence[Curve]) -> None:
    """Fit the axis to the curves after their first tenth, if they would else fill little of it."""
    optima = [curve.optimum for curve in curves]
    first, last = finite_range(np.concatenate([curve.mean for curve in curves] + optima))
    later = np.concatenate([curve.mean[len(curve.at) // 10 :] for curve in curves] + optima)
    low, high = finite_range(later)
    if high - low >= _MIN_SHARE * (last - first) or len(set(later.tolist())) == 1:
        return
    room = high - low
    low, high = max(first, low - room / 2), min(last, high + room / 2)
    ax.set_ylim(low - room / 20, high + room / 20)
    furthest = first if low - first > last - high else last
    note = f"the first {curves[0].unit}s go to {short_numbers(np.array([furthest]))[0]}"
    ax.set_ylabel(f"{ax.get_ylabel()}\n({note})")


def _draw_optima(ax: Axes, curves: Sequence[Curve], longest: Curve) -> None:
    """Draw one line, unless the runs lived in different worlds; then one in each agent's colour."""
    line = longest.at, longest.optimum
    is_shared = all(np.allclose(c.optimum, np.interp(c.at, *line), atol=0) for c in curves)
    for curve, (_, colour) in zip([] if is_shared else curves, cycle(_STYLES)):
        ax.plot(curve.at, curve.optimum, "--", color=colour, linewidth=1)
    x, y = line if is_shared else np.empty((2, 0))
    ax.plot(x, y, "--", color=foreground(), linewidth=1, label="optimal policy")


def convergence(*solutions: Solution, ax: Axes | None = None) -> Axes:
    """Draw how far each iterate is from the optimal values.

    Args:
        solutions: Results of `solve` with `keep_iterates=True`.
        ax: The axes to draw in; by default, those of a new figure.

    Returns:
        The axes.

    Raises:
        MdpError: A solution has no iterates.
    """
    if not solutions or not all(isinstance(solution, Solution) for solution in solutions):
        raise MdpError("expected one or more results of `solve`, each as an argument")
    ax = axes(ax)
    for number, solution in enumerate(solutions):
        errors, label = _errors(solution), solution.method.replace("-", " ")
        line, colour = "o-" if len(errors) <= MAX_MARKERS else "-", COLOURS[number % len(COLOURS)]
        ax.semilogy(np.arange(len(errors)) + 1, errors, line, color=colour, ms=4, label=label)
    style_chart(ax, "iteration", "largest error")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.legend(frameon=False)
    return ax


def _errors(solution: Solution) -> Floats:
    """Return each iterate's largest error, but no less than the solution's own error bound."""
    finite, floor = np.isfinite(solution.values), max(solution.error_bound, 1e-16)
    gaps = (iterate.values[finite] - solution.values[finite] for iterate in history(solution))
    return np.array([abs(gap).max(initial=floor) for gap in gaps])
