"""The map behind a grid model, for those who draw it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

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
