"""A grid's map at its scale, and the directions on it."""

from __future__ import annotations

import numpy as np

from mdpkit import limits
from mdpkit.core.grid import DIRECTIONS
from mdpkit.core.types import Ints
from mdpkit.language.running.arithmetic import integer
from mdpkit.language.running.budget import TooLarge
from mdpkit.language.running.faults import Fault, require
from mdpkit.language.running.values import FIRST_NAME, Lists, Value, is_list, name, take

OFF_MAP = 0
"""The tile of every place beyond the edge."""

# The directions are the first names of every program.
_STEPS = list(DIRECTIONS.values())
_DROW, _DCOL = np.array(_STEPS).T
_CLOCKWISE = np.array([_STEPS.index((dcol, -drow)) for drow, dcol in _STEPS])
_TURNED = np.array(
    [np.arange(len(_STEPS)), _CLOCKWISE, _CLOCKWISE[_CLOCKWISE], np.argsort(_CLOCKWISE)]
)


class Board:
    """`cells` (height, width) holds the code point of each cell's character."""

    def __init__(self, drawn: Board | Ints, scale: Value = None) -> None:
        self.cells: Ints = _scaled(drawn.cells, scale) if isinstance(drawn, Board) else drawn
        self.height, self.width = map(np.int64, self.cells.shape)
        self._framed = np.pad(self.cells, 1, constant_values=OFF_MAP).ravel()

    def tile(self, row: Value, col: Value) -> Value:
        row = np.minimum(np.maximum(integer(row, "a row"), -1), self.height)
        col = np.minimum(np.maximum(integer(col, "a column"), -1), self.width)
        return self._framed.take(row * (self.width + 2) + col + (self.width + 3))

    def marked(self, tiles: tuple[Value, ...]) -> Lists:
        """`row * width + col` of each cell that is one of `tiles`."""
        return Lists.whole(np.flatnonzero(np.isin(self.cells, tiles)))


def _scaled(cells: Ints, scale: Value) -> Ints:
    k = int(integer(scale, "the scale"))
    require(k >= 1, "the scale must be at least 1, not {}", scale)
    if cells.size * k * k > limits.CELLS.value:
        raise TooLarge(limits.CELLS, "at this scale, the map")
    is_start = cells == ord("S")
    scaled = np.where(is_start, np.int32(ord(".")), cells).repeat(k, axis=0).repeat(k, axis=1)
    scaled[::k, ::k][is_start] = ord("S")
    return scaled


def _number(direction: Value) -> Value:
    message, mend = "{} is not a direction", f"the directions are {', '.join(DIRECTIONS)}"
    if is_list(direction) or direction.dtype.kind != "u":
        raise Fault(message, take(direction, 0), help=mend)
    number = direction ^ FIRST_NAME
    require(number < len(DIRECTIONS), message, direction, help=mend)
    return number.astype(np.int64)


def drow(direction: Value) -> Value:
    return _DROW.take(_number(direction))


def dcol(direction: Value) -> Value:
    return _DCOL.take(_number(direction))


def turn(direction: Value, quarters: Value) -> Value:
    turned = _TURNED[integer(quarters, "the number of turns") % 4, _number(direction)]
    return turned.astype(np.uint64) + name(0)
