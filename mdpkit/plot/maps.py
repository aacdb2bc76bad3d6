"""A grid model: values as colour, best actions as arrows, walls, tiles and the likely route."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.patheffects import withStroke

from mdpkit.core.grid import DIRECTIONS
from mdpkit.core.rows import members
from mdpkit.core.types import Floats, Ints
from mdpkit.plot.canvas import COLOURS, INK, axes, plain, short_numbers
from mdpkit.plot.frames import Frame, Result, Where, frame_of
from mdpkit.plot.mosaic import Mosaic
from mdpkit.plot.routes import likely_routes
from mdpkit.plot.scales import colour_bar, key_title, shades, shading

_OUTSIDE, _PLAIN, _WALL, _NO_STATE = range(4)
_FILLS = (255 * to_rgba_array(["none", "white", "#3c3c3c", "#c8c8c8"])).astype(np.uint8)
_CELL_INCHES, _MOST_WIDTH, _MOST_HEIGHT = 0.62, 9.0, 6.5
_POINTS_FOR_NUMBERS, _POINTS_FOR_ARROWS = 26, 11
"""The side of a cell, on paper, from which these fit into it."""

_MOST_REGIONS = 12
_ROUTE = "#FFB957"
_ARROW_STYLE: dict[str, Any] = {
    **{"angles": "xy", "scale_units": "xy", "units": "xy", "scale": 1},
    **{"headwidth": 4.4, "headlength": 4.4, "headaxislength": 4, "color": INK, "zorder": 3},
}


def grid(
    result: Result,
    *,
    ax: Axes | None = None,
    where: Where = None,
    step: int | None = None,
    path: bool = True,
    key: bool = True,
    limits: tuple[float, float] | None = None,
) -> Axes:
    """Draw a grid model, its solution, a policy's evaluation or what a learner has learned.

    There is a panel for each value of the other variables, unless `where` fixes them. `step` picks
    an iterate or a snapshot. `path` adds the likeliest way from the start, and `key` the colour
    bar, whose ends are `limits`. Where cells are too small, one cell stands for a block of them.
    """
    frame = frame_of(result, step)
    mosaic = Mosaic(frame.mdp, where)
    height, width = mosaic.shape
    inches = min(_CELL_INCHES, _MOST_WIDTH / width, _MOST_HEIGHT / height)
    ax = axes(ax, inches * width + 1.7, inches * height + 0.9)
    drawing = _Drawing(ax, frame, mosaic)
    drawing.cells(limits, key)
    if path:
        drawing.routes()
    drawing.actions()
    drawing.letters()
    mosaic.outline(ax, drawing.side, lines=not drawing.is_fine)
    if frame.caption:
        ax.set_title(frame.caption, fontsize=10, pad=6 + 13 * len(mosaic.titles[0].splitlines()))
    return ax


class _Drawing:
    """The layers of a map. `side` is that of a cell, in points; it decides how much detail fits."""

    def __init__(self, ax: Axes, frame: Frame, mosaic: Mosaic) -> None:
        self.ax, self.frame, self.mosaic = ax, frame, mosaic
        box = ax.get_position(original=True).transformed(ax.figure.transSubfigure)
        pixels = min(box.width / mosaic.shape[1], box.height / mosaic.shape[0])
        self.side = 72 * pixels / ax.figure.dpi
        self.is_fine = self.side < _POINTS_FOR_ARROWS
        self.has_numbers = frame.values is not None and self.side >= _POINTS_FOR_NUMBERS
        # Arrows make room for the number below them.
        self.centres = mosaic.spots - (0.1 * self.has_numbers, 0)

    def _write(self, spot: Any, text: str, size: float, **style: Any) -> None:
        style = {"color": INK, "ha": "center", "va": "center_baseline", "size": size, **style}
        self.ax.text(spot[1], spot[0], plain(text), in_layout=False, zorder=4, **style)

    def cells(self, limits: tuple[float, float] | None, key: bool) -> None:
        frame, mosaic = self.frame, self.mosaic
        image = _FILLS[mosaic.tiled(np.where(mosaic.cells == "#", _WALL, _NO_STATE), _OUTSIDE)]
        image[*mosaic.spots.T] = _FILLS[_PLAIN]
        if frame.values is not None:
            values, live = frame.values[mosaic.states], ~frame.mdp.terminal[mosaic.states]
            scale = shading(values[live], limits)
            image[*mosaic.spots[live].T] = shades(scale, values[live])
            if key:
                colour_bar(self.ax, scale, key_title(frame.value_title, values))
            if self.has_numbers:
                for spot, text in zip(mosaic.spots, short_numbers(values), strict=True):
                    self._write(np.add(spot, (0.33, 0)), text, min(self.side / 4.4, 9))
        self.ax.imshow(image, interpolation="antialiased" if self.side < 2 else "none")

    def actions(self) -> None:
        frame, mosaic, mdp = self.frame, self.mosaic, self.frame.mdp
        if frame.best is None or mdp.grid is None:
            return
        stride = math.ceil(2 * _POINTS_FOR_ARROWS / self.side) if self.is_fine else 1
        places = mosaic.samples(stride)
        pairs = members(mdp.offsets, mosaic.states[places])
        places = np.repeat(places, np.diff(mdp.offsets)[mosaic.states[places]])
        places, labels = places[frame.best[pairs]], mdp.names.labels(pairs[frame.best[pairs]])
        names = (mdp.grid.directions.get(label, "stay") for label in labels)
        ways = np.array([DIRECTIONS[name] for name in names], float).reshape(-1, 2)
        if (moves := ways.any(axis=1)).any():
            self._arrows(places[moves], ways[moves], stride)
        self._dots(places[~moves], labels[~moves])

    def _arrows(self, places: Ints, ways: Floats, stride: int) -> None:
        """A lone arrow lies across the middle of its cell; several start there."""
        alone = np.bincount(places)[places, None] == 1
        reach = stride * (0.28 if self.has_numbers else 0.4)
        arrows = ways / np.hypot(*ways.T)[:, None] * reach * np.where(alone, 1.5, 1)
        tails = self.centres[places] - alone * arrows / 2
        width = reach * (0.09 if self.is_fine else 0.11)
        self.ax.quiver(*tails.T[::-1], *arrows.T[::-1], width=width, **_ARROW_STYLE)

    def _dots(self, places: Ints, labels: Any) -> None:
        """For actions without a direction and, if there is room, the label of a cell's first."""
        places, firsts = np.unique(places, return_index=True)
        y, x = self.centres[places].T
        self.ax.plot(x, y, ".", color=INK, markersize=min(max(self.side / 4, 3), 9), zorder=3)
        if self.has_numbers:
            for spot, label in zip(self.mosaic.spots[places], labels[firsts], strict=True):
                size = min(7, 1.3 * self.side / max(len(label), 1))
                self._write(np.add(spot, (-0.38, 0.46)), label, size, ha="right", style="italic")

    def letters(self) -> None:
        cells = self.mosaic.cells
        marked = (cells != ".") & (cells != "#")
        spots = _landmarks(cells, marked) if self.is_fine else np.argwhere(marked)
        if self.has_numbers:
            shift, size, halo = (-0.34, -0.36), min(self.side / 4, 11), []
        else:
            shift, size = (0, 0), 10 if self.is_fine else min(0.7 * self.side, 13)
            halo = [withStroke(linewidth=2.5, foreground="white")]
        for corner in self.mosaic.corners:
            for spot in spots:
                place = corner + spot + shift
                self._write(place, cells[*spot], size, weight="bold", path_effects=halo)

    def routes(self) -> None:
        """A line through neighbouring cells. A jump, or a change of panel, breaks it."""
        names = self.frame.mdp.names
        for route in likely_routes(self.frame):
            states = np.array([state for state in route if state != names.end], int)
            steps = np.diff([v.codes[states] for v in names.variables[:2]]).T
            places = self.mosaic.place[states[:-1]]
            drawn = (places >= 0) & (abs(steps) <= 1).all(axis=1)
            tails = self.centres[places[drawn]]
            heads = tails + steps[drawn]
            points = np.stack([tails, heads, heads * np.nan], axis=1)
            is_break = np.ones(len(tails), bool)
            is_break[:-1] = (abs(heads[:-1] - tails[1:]) > 0.5).any(axis=1)
            y, x = points[is_break[:, None] | (True, False, False)].T
            # A route that winds through the whole map must not hide it.
            thin = min(2, 0.15 * self.side * math.prod(self.mosaic.shape) / len(route))
            colour, width = (COLOURS[1], thin) if self.is_fine else (_ROUTE, self.side * 0.2)
            self.ax.plot(x, y, color=colour, linewidth=width, solid_capstyle="round")


def _landmarks(cells: Any, marked: Any) -> list[Ints]:
    """A cell amid each connected region of a tile, for the tiles that have few regions."""
    from scipy import ndimage

    spots: list[Ints] = []
    for letter in np.unique(cells[marked]):
        regions, count = ndimage.label(cells == letter, np.ones((3, 3)))
        for number in range(1, count + 1) if count <= _MOST_REGIONS else ():
            region = np.argwhere(regions == number)
            spots.append(region[abs(region - region.mean(axis=0)).sum(axis=1).argmin()])
    return spots
