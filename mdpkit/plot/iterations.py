"""The way that a method came to the optimal values."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mdpkit.core.results import Solution
from mdpkit.core.types import Floats
from mdpkit.errors import MdpError
from mdpkit.plot.canvas import COLOURS, axes, style_chart
from mdpkit.plot.charts import MOST_MARKERS
from mdpkit.plot.frames import history


def convergence(*solutions: Solution, ax: Axes | None = None) -> Axes:
    """How far each iterate is from the optimal values, for solutions that kept their iterates."""
    if not solutions or not all(isinstance(solution, Solution) for solution in solutions):
        raise MdpError("expected one or more results of `solve`, each as an argument")
    ax = axes(ax)
    for number, solution in enumerate(solutions):
        errors = _errors(solution)
        ax.semilogy(
            np.arange(1, len(errors) + 1),
            errors,
            "o-" if len(errors) <= MOST_MARKERS else "-",
            color=COLOURS[number % len(COLOURS)],
            markersize=4,
            label=solution.method.replace("-", " "),
        )
    style_chart(ax, "iteration", "largest error")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.legend(frameon=False)
    return ax


def _errors(solution: Solution) -> Floats:
    """What lies within the solution's own error is not known, and 0 has no logarithm."""
    finite, floor = np.isfinite(solution.values), max(solution.error_bound, 1e-16)
    gaps = (iterate.values[finite] - solution.values[finite] for iterate in history(solution))
    return np.array([abs(gap).max(initial=floor) for gap in gaps])
