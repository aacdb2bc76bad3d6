"""This module holds `Finding`, which every experiment returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mdpkit import plot
from mdpkit.core.mdp import MDP
from mdpkit.core.tables import Columns, Tabular
from mdpkit.learning import Agent, Estimate, Run, curves_of, labels, learn
from mdpkit.learning.curves import stacked
from mdpkit.plot.canvas import figure_of


@dataclass(frozen=True, eq=False)
class Finding(Tabular):
    """The result of an experiment. It is also a table of the numbers behind its picture.

    Attributes:
        title: What the experiment shows.
        summary: Its main numbers, as `summary[row][column]`.
    """

    title: str
    summary: Mapping[str, Mapping[str, Estimate]]
    table: Columns = field(repr=False)
    build_figure: Callable[[], Figure] = field(repr=False)

    def columns(self) -> Columns:
        """Return the numbers behind the picture."""
        return dict(self.table)

    def figure(self) -> Figure:
        """Return the picture."""
        return self.build_figure()


def compare_agents(
    title: str,
    mdp: MDP,
    agents: Sequence[Agent],
    sum_up: Callable[[Run], dict[str, Estimate]],
    measure: str | None = None,
    points: int | None = None,
    **options: Any,
) -> Finding:
    """Let each agent `learn` with the `options`, and compare their curves and their summaries."""
    runs = [learn(mdp, agent, **options) for agent in agents]
    summary = dict(zip(labels(agents), map(sum_up, runs), strict=True))
    figure = partial(_curves, title, runs, measure, points)
    return Finding(title, summary, stacked(curves_of(runs, measure)), figure)


def _curves(title: str, runs: Sequence[Run], measure: str | None, points: int | None) -> Figure:
    return titled(plot.learning_curves(runs, measure=measure, points=points), title)


def titled(ax: Axes, title: str) -> Figure:
    """Give the axes a title, and return their figure."""
    ax.set_title(title, fontsize=11)
    return figure_of(ax)
