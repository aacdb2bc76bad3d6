"""The rows of a map, as people draw them or as a MovingAI file holds them."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

import numpy as np

from mdpkit import limits
from mdpkit.core.types import Ints
from mdpkit.language.source import Place

_MOVING_AI = re.compile(r"\s*type\s+\w+\s+((?:(?:height|width)\s+[0-9]{1,9}\s+){2})map[^\S\n]*\n")
_MOVING_AI_WALLS = [ord(character) for character in "@OTW"]


class Map(NamedTuple):
    """`cells` (height, width) holds code points. A row's cells stand `pitch` characters apart."""

    cells: Ints
    rows: list[Place]
    pitch: int = 1

    def place(self, row: int, col: int) -> Place:
        start = self.rows[row].start + col * self.pitch
        return Place(self.rows[row].source, start, start + 1)


def read_map(place: Place) -> Map:
    if header := _MOVING_AI.match(place.source.text, place.start, place.end):
        return _moving_ai(place._replace(start=header.end()), Place(place.source, *header.span(1)))
    return _drawn(place)


def _drawn(place: Place) -> Map:
    rows = _rows(place)
    if not rows:
        raise place.error("this map has no rows")
    texts = [row.text for row in rows]
    spaced = any(len(text) > 1 for text in texts) and not any(t[1::2].strip() for t in texts)
    pitch = 2 if spaced else 1
    texts = [text[::pitch] for text in texts]
    widths = [len(text) for text in texts]
    usual = int(np.bincount(widths).argmax()) if len(rows) > 2 else widths[0]
    for row, width in zip(rows, widths, strict=True):
        if width != usual:
            other = rows[widths.index(usual)].span.line
            message = f"this row has {width} cells, but the one on line {other} has {usual}"
            raise row.error(message, help="all rows are as long; `.` is a free cell, `#` a wall")
    place.check(limits.CELLS, usual * len(rows), "this map")
    cells = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<i4")
    return Map(cells.reshape(len(rows), usual), rows, pitch)


def _rows(place: Place) -> list[Place]:
    """Each line, without the common indentation, trailing spaces and blank lines at the ends."""
    texts: list[str] = []
    starts, position = [], place.start
    for line in place.text.split("\n"):
        if texts or line.strip():
            starts.append(position)
            texts.append(line.rstrip())
        position += len(line) + 1
    while texts and not texts[-1]:
        del texts[-1], starts[-1]
    # A first row right after the quotes has no indentation to compare.
    inline = bool(starts) and starts[0] == place.start > 0 and texts[0][0] not in " \t"
    margins = [text[: len(text) - len(text.lstrip())] for text in texts[inline:] if text]
    margin = len(os.path.commonprefix(margins))  # noqa: RUF071 (these are no paths)
    return [
        Place(place.source, start + (margin if text and i >= inline else 0), start + len(text))
        for i, (start, text) in enumerate(zip(starts, texts, strict=True))
    ]


def _moving_ai(body: Place, header: Place) -> Map:
    drawn = _drawn(body)
    stated = dict(re.findall(r"(\w+)\s+(\d+)", header.text))
    height, width = drawn.cells.shape
    if (int(stated.get("height", -1)), int(stated.get("width", -1))) != (height, width):
        raise header.error(f"the map below has height {height} and width {width}")
    cells = np.where(np.isin(drawn.cells, _MOVING_AI_WALLS), ord("#"), ord("."))
    return drawn._replace(cells=cells.astype(np.int32))
