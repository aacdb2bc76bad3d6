"""The usual rows of a table, read by one pattern, since the parser takes ten times as long."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator

from mdpkit.errors import ModelError
from mdpkit.language.reading.tree import Cell, Expression, Row
from mdpkit.language.source import Place

_GAP = r"[^\S\n]"
_LABEL = r"""(?:[^\W\d]\w*+|-?[0-9]++|"[^"\n]*+")"""
_FIELD = r"(?:prob|reward|cost)\b"
_TERM = rf"(?!{_FIELD})[\w.]++|[-+*/]"
_INSIDE = rf"(?:{_TERM}|{_GAP}|,)*+"
_TERMS = rf"(?:{_TERM}|\({_INSIDE}\)|\[{_INSIDE}\])"
_CELL = rf"{_TERMS}(?:{_GAP}*+{_TERMS})*+"


def _row(group: str) -> str:
    """With an empty `group`, it captures the three labels, and the word and cell of each field."""
    label = f"({group}{_LABEL})"
    field = rf"(?:{_GAP}++({group}{_FIELD}){_GAP}++({group}{_CELL}))?"
    return rf"{label}{_GAP}++{label}{_GAP}*+->{_GAP}*+{label}{field * 3}(?={_GAP}*+[\n;#}}])"


_BETWEEN = r"(?:[\s;]|#[^\n]*)*+"

PLAIN_ROWS = rf"(?P<PLAIN_ROWS>(?:{_BETWEEN}{_row('?:')})++)"
"""Left as text, since a model without a table should not wait for it to compile."""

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
    pattern, position = re.compile(_BETWEEN + _row("")), place.start
    while position < place.end and (match := pattern.match(source.text, position)):
        position, fields = match.end(), {}
        for group in range(4, (match.lastindex or 0) + 1, 2):
            word, text = match[group], match[group + 1]
            if word in fields:
                raise repeated_field(Place(source, *match.span(group)))
            if text not in cells:
                number = plain_number(text)
                cells[text] = (
                    parse(Place(source, *match.span(group + 1))) if number is None else number
                )
            fields[word] = cells[text]
        state, action, following = match[1].strip('"'), match[2].strip('"'), match[3].strip('"')
        yield Row(Place(source, match.start(1), position), state, action, following, **fields)


def repeated_field(word: Place) -> ModelError:
    return word.error(f"this row already has a `{word.text.split()[0]}`")
