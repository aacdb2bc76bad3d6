"""Where the states of a grid model lie in a picture: a panel for each value of other variables."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from mdpkit import limits
from mdpkit.core.grid import panels_of
from mdpkit.core.mdp import MDP
from mdpkit.core.names import describe_value
from mdpkit.core.types import Ints
from mdpkit.errors import Diagnostic, MdpError
from mdpkit.plot.canvas import INK, plain
from mdpkit.plot.frames import Where, states_where

MOST_PANELS = 16
_TICK_STEPS = [digit * 10**power for power in range(12) for digit in (1, 2, 5)]


class Mosaic:
    """Panels side by side in one image of `shape`, a pixel to a cell, each under its title.

    State `states[i]` is at `spots[i]`, and a panel's top left at its row of `corners`, both as
    (y, x). `place` holds the `i` of each state of the model, or -1.
    """

    def __init__(self, mdp: MDP, where: Where) -> None:
        if mdp.grid is None:
            mend = "`plot.values`, `plot.policy` and `plot.diagram` draw any model"
            raise MdpError(Diagnostic("this model has no grid", help=mend))
        self.cells = mdp.grid.cells
        self.states = states_where(mdp, where)
        panels, firsts = panels_of(mdp.names, self.states)
        if len(firsts) > MOST_PANELS:
            example = {v.name: mdp.state(firsts[0])[v.name] for v in mdp.names.variables[2:]}
            message = f"this grid would take {len(firsts):,} panels, and {MOST_PANELS} fit"
            raise MdpError(Diagnostic(message, help=f"choose a slice, as in where={example}"))
        self.titles = [_title(mdp, state) for state in firsts]
        self.corners = self._arrange(len(firsts))
        self.shape: tuple[int, int] = tuple(self.corners.max(axis=0) + self.cells.shape)
        limits.CELLS.check(math.prod(self.shape), "this picture")
        cells = [variable.codes[self.states] for variable in mdp.names.variables[:2]]
        self.spots = np.column_stack(cells) + self.corners[panels]
        self.place = np.full(mdp.n_states, -1)
        self.place[self.states] = np.arange(len(self.states))

    def _arrange(self, count: int) -> Ints:
        """As many panels to a line as make the whole about twice as wide as high."""
        height, width = self.cells.shape
        lines = min(max(round(math.sqrt(count * width / height / 2.2)), 1), count)
        across = math.ceil(count / lines)
        title_lines = self.titles[0].count("\n") + 1
        side = max(height * lines, width * across)
        gap = max(1, round(side / 40 * (1 + title_lines * (lines > 1))))
        down, right = np.divmod(np.arange(count), across)
        return np.column_stack([down * (height + gap), right * (width + gap)])

    def tiled(self, panel: NDArray[Any], outside: Any) -> NDArray[Any]:
        """An image with a copy of `panel` in each place, and `outside` between them."""
        image = np.full(self.shape, outside, panel.dtype)
        for top, left in self.corners:
            image[top : top + panel.shape[0], left : left + panel.shape[1]] = panel
        return image

    def samples(self, stride: int) -> Ints:
        """Of each block of `stride` by `stride` cells, the place at its middle or close by."""
        middle = np.minimum(stride, self.shape) // 2
        away = abs(self.spots % stride - middle).max(axis=1)
        near = np.flatnonzero(away <= stride // 4)
        near = near[np.argsort(away[near], kind="stable")]
        blocks = self.spots[near] // stride @ (self.shape[1], 1)
        return near[np.unique(blocks, return_index=True)[1]]

    def outline(self, ax: Axes, side: float, lines: bool) -> None:
        """Draw frames, titles, numbers and perhaps `lines` for cells of `side` points."""
        height, width = self.cells.shape
        thin: dict[str, Any] = {"color": "#777777", "alpha": 0.35, "linewidth": 0.5, "zorder": 1}
        above: dict[str, Any] = {"xytext": (0, 4), "textcoords": "offset points", "ha": "center"}
        longest = max(len(line) for title in self.titles for line in title.split("\n"))
        size = min(10, 1.8 * width * side / max(longest, 1))
        for (top, left), title in zip(self.corners - 0.5, self.titles, strict=True):
            if lines:
                ax.hlines(top + np.arange(1, height), left, left + width, **thin)
                ax.vlines(left + np.arange(1, width), top, top + height, **thin)
            ax.add_patch(Rectangle((left, top), width, height, fill=False, ec=INK, clip_on=False))
            ax.annotate(
                plain(title), (left + width / 2, top), size=size, annotation_clip=False, **above
            )
        for axis, starts, count in zip(
            (ax.yaxis, ax.xaxis), self.corners.T, (height, width), strict=True
        ):
            room = 9 * len(str(count)) if lines else 40
            numbers = np.arange(0, count, next(k for k in _TICK_STEPS if k * side >= room))
            ticks = np.unique(starts)[:, None] + numbers
            axis.set_ticks(ticks.ravel(), np.tile(numbers, len(ticks)))
        ax.tick_params(length=0, labelsize=8, labelcolor="#666666")
        ax.set(xlim=(-0.5, self.shape[1] - 0.5), ylim=(self.shape[0] - 0.5, -0.5), frame_on=False)
        ax.grid(False)


def _title(mdp: MDP, state: int) -> str:
    others = list(mdp.state(state).items())[2:]
    return "\n".join(f"{name} = {describe_value(value)}" for name, value in others)
