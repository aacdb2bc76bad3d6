"""The map behind a grid model, for those who draw it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mdpkit.core.names import Names
from mdpkit.core.types import Ints

DIRECTIONS = {
    "up": (-1, 0),
    "down": (1, 0),
    "left": (0, -1),
    "right": (0, 1),
    "up_left": (-1, -1),
    "up_right": (-1, 1),
    "down_left": (1, -1),
    "down_right": (1, 1),
    "stay": (0, 0),
}
"""The change of row and column that each direction makes."""

ARROWS = dict(zip(DIRECTIONS, "↑↓←→↖↗↙↘·", strict=True))


@dataclass(frozen=True, eq=False)
class Grid:
    """`cells` (height, width) holds a character for each cell; `.` is free and `#` a wall.

    The model's first two variables are `row` and `col`. `directions` gives, by label, the
    direction of each action that has exactly one.
    """

    cells: NDArray[np.str_]
    directions: Mapping[str, str]


def panels_of(names: Names, states: Ints) -> tuple[Ints, Ints]:
    """A map has a panel for each value of the variables after `row` and `col`.

    Gives the panel of each of these states, and one state of each panel.
    """
    panels, firsts = np.zeros(len(states), np.int64), np.zeros(1, np.intp)
    for variable in names.variables[2:]:
        for column in variable.codes[states].reshape(len(states), -1).T:
            values, codes = np.unique(column, return_inverse=True)
            keys = panels * len(values) + codes
            _, firsts, panels = np.unique(keys, return_index=True, return_inverse=True)
    return panels, states[firsts]
