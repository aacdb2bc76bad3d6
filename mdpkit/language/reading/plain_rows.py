"""The usual rows of a table, read by one pattern, since the parser takes ten times as long."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator

from mdpkit.language.reading.tree import Cell, Expression, Row
from mdpkit.language.source import Place

_GAP = r"[^\S\n]"
_LABEL = r"""(?:[^\W\d]\w*+|-?[0-9]++|"[^"\n]*+")"""
_FIELD = r"(?:prob|reward|cost)\b"
_TERM = rf"(?!{_FIELD})[\w.]++|[-+*/]"
_TERMS = rf"(?:{_TERM}|\((?:{_TERM}|{_GAP})*+\))"
_CELL = rf"{_TERMS}(?:{_GAP}*+{_TERMS})*+"


def _row(group: str) -> str:
    fields = "".join(
        rf"(?:{_GAP}++{word}{_GAP}++({group}{_CELL}))?" for word in ("prob", "reward", "cost")
    )
    label = f"({group}{_LABEL})"
    return rf"{label}{_GAP}++{label}{_GAP}*+->{_GAP}*+{label}{fields}(?={_GAP}*+[\n;#}}])"


_BETWEEN = r"(?:[\s;]|#[^\n]*)*+"

PLAIN_ROWS = re.compile(rf"(?P<PLAIN_ROWS>(?:{_BETWEEN}{_row('?:')})++)")

_NUMBER = re.compile(r"([-+]?(?:[0-9]*\.)?[0-9]+(?:[eE][-+]?[0-9]+)?)(?: */ *([1-9][0-9]{0,14}))?")


def plain_number(text: str) -> float | None:
    """The value of `0.25` or `1/4`."""
    match = _NUMBER.fullmatch(text)
    value = float(match[1]) / int(match[2] or 1) if match else math.inf
    return value if math.isfinite(value) else None


def read_rows(place: Place, parse: Callable[[Place], Expression]) -> Iterator[Row]:
    """The rows of a PLAIN_ROWS token. Cells with the same text share one expression."""
    source = place.source
    cells: dict[str, Cell] = {}

    def cell(match: re.Match[str], group: int, default: float) -> Cell:
        if (text := match[group]) is None:
            return default
        if text not in cells:
            number = plain_number(text)
            cells[text] = parse(Place(source, *match.span(group))) if number is None else number
        return cells[text]

    pattern, position = re.compile(_BETWEEN + _row("")), place.start
    while position < place.end and (match := pattern.match(source.text, position)):
        position = match.end()
        yield Row(
            Place(source, match.start(1), position),
            *(match[1].strip('"'), match[2].strip('"'), match[3].strip('"')),
            *(cell(match, 4, 1.0), cell(match, 5, 0.0), cell(match, 6, 0.0)),
        )
