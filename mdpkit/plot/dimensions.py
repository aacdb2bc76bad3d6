"""This module turns the variables that vary into the axes of a chart or a heat map."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from mdpkit.core.mdp import MDP
from mdpkit.core.names import describe_value
from mdpkit.core.tables import state_columns
from mdpkit.core.types import Floats, Ints
from mdpkit.plot.canvas import INK, escape, short_numbers
from mdpkit.plot.scales import bar_title, colour_bar, colour_scale, colours_of

_MAX_NAMES = 30
_MAX_CELLS_A_STATE = 20
"""How many cells a heat map may have for each state."""


@dataclass(frozen=True, eq=False)
class Dimension:
    """A quantity along one axis, in which item `i` has the value `levels[codes[i]]`.

    Numeric levels rise; names keep their order.
    """

    title: str
    levels: NDArray[Any]
    codes: Ints

    @classmethod
    def of(cls, title: str, values: NDArray[Any]) -> Dimension:
        if values.dtype != object:
            return cls(title, *np.unique(values, return_inverse=True))
        known: dict[Any, int] = {}
        codes = np.array([known.setdefault(value, len(known)) for value in values.tolist()], int)
        return cls(title, np.fromiter(known, object), codes)

    @property
    def is_numeric(self) -> bool:
        return self.levels.dtype.kind in "iuf"

    @property
    def positions(self) -> NDArray[Any]:
        """Where each item lies on a chart's axis."""
        return self.levels[self.codes] if self.is_numeric else self.codes

    def without_gaps(self) -> Dimension:
        """Return integers with evenly spaced levels, unless most of those would be unused."""
        if self.levels.dtype.kind not in "iu":
            return self
        offsets = self.levels.astype(np.int64) - self.levels[0]
        step = np.gcd.reduce(offsets) or 1
        if (count := offsets[-1] // step + 1) > 2 * len(offsets):
            return self
        levels = self.levels[0] + step * np.arange(count)
        return Dimension(self.title, levels, (offsets // step)[self.codes])

    def label(self, axis: Axis) -> None:
        """Title an axis of `positions`."""
        if self.levels.dtype.kind in "iu":
            axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
        elif not self.is_numeric:
            self.label_levels(axis)
        axis.set_label_text(escape(self.title))

    def label_levels(self, axis: Axis) -> None:
        """Title an axis of `codes`."""
        most = 10 if self.is_numeric else _MAX_NAMES
        steps = MaxNLocator(most, steps=[1, 2, 5, 10], integer=True)
        ticks = np.array(steps.tick_values(0, len(self.levels) - 1), int)
        ticks = np.unique(ticks[(ticks >= 0) & (ticks < len(self.levels))])
        texts = [level_text(level) for level in self.levels[ticks].tolist()]
        is_crowded = axis.axis_name == "x" and len(texts) * max(map(len, texts)) > 55  # type: ignore[attr-defined]
        tilt: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        axis.set_ticks(ticks, texts, **(tilt if is_crowded else {}))
        axis.set_label_text(escape(self.title))


def level_text(level: Any) -> str:
    """Return a value as the escaped text of a tick or a title."""
    return f"{level:.4g}" if isinstance(level, float) else escape(describe_value(level))


def dimensions_of(mdp: MDP, states: Ints) -> list[Dimension]:
    """Return the one or two variables that vary among `states`, or else the states' numbers."""
    columns = state_columns(mdp.names, states)
    varying = [Dimension.of(t, cells) for t, cells in columns.items() if (cells != cells[0]).any()]
    sizes = [len(dimension.levels) for dimension in varying]
    is_plane = len(sizes) == 2 and sizes[0] * sizes[1] <= _MAX_CELLS_A_STATE * len(states) + 1e4
    if len(sizes) == 1 or is_plane:
        return [each.without_gaps() for each in varying] if is_plane else varying
    return [Dimension.of("state number", states)]


def draw_cells(ax: Axes, y: Dimension, x: Dimension, colours: NDArray[np.uint8]) -> None:
    """Paint a cell for each item, in its RGBA colour."""
    image = np.zeros((len(y.levels), len(x.levels), 4), np.uint8)
    image[y.codes, x.codes] = colours
    is_square = 0.8 <= image.shape[0] / image.shape[1] <= 1.25
    smoothing = "antialiased" if max(image.shape) > 300 else "none"
    ax.imshow(image, origin="lower", aspect=1 if is_square else "auto", interpolation=smoothing)
    ax.grid(False)
    y.label_levels(ax.yaxis)
    x.label_levels(ax.xaxis)


def write_numbers(ax: Axes, y: Dimension, x: Dimension, numbers: Floats, shown: Any = True) -> None:
    """Write each item's number in its cell, if they fit."""
    across = max(len(y.levels), len(x.levels))
    if across > 25:
        return
    texts = np.array(short_numbers(numbers), str)
    size = min(9, 280 / across / max(map(len, texts), default=1))
    for i in np.flatnonzero(np.broadcast_to(shown, len(texts))) if size >= 6 else ():
        style: dict[str, Any] = {"ha": "center", "va": "center_baseline", "in_layout": False}
        ax.text(x.codes[i], y.codes[i], texts[i], size=size, color=INK, **style)


def heat_map(
    ax: Axes,
    y: Dimension,
    x: Dimension,
    values: Floats,
    title: str,
    limits: tuple[float, float] | None = None,
) -> None:
    """Draw a cell for each item in the colour of its value, with a colour bar."""
    scale = colour_scale(values, limits)
    draw_cells(ax, y, x, colours_of(scale, values))
    write_numbers(ax, y, x, values)
    colour_bar(ax, scale, bar_title(title, values))
