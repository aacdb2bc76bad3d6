"""The rows of a table from a CSV file, as spreadsheets in any country save it."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterator
from contextlib import suppress

from mdpkit.core.names import NO_ACTION
from mdpkit.core.rows import SUM_TOLERANCE
from mdpkit.errors import ModelError, did_you_mean
from mdpkit.language.reading.parser import parse_expression
from mdpkit.language.reading.plain_rows import plain_number
from mdpkit.language.reading.tree import Cell, Mark, Name, Row
from mdpkit.language.source import Place, Source

_NAMES = ("state", "action", "next")
_NUMBERS = {"prob": 1.0, "reward": 0.0, "cost": 0.0, "start": 0.0}
_SYNONYMS = {"nextstate": "next", "probability": "prob"}
_LAYOUT = "the columns are state, action, next, prob, and reward or cost"
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,'\s])[0-9]{3}(?:\1[0-9]{3})*((?!\1)[.,][0-9]+)?")
_NO_FORMULA = re.compile(r"#|^\([\d.]+\)$|^\d+([-/])\d+\1\d+$")
"""What would read as one, but is a spreadsheet's error, an accountant's loss or a date."""


def read_sheet(source: Source) -> list[Row | Mark]:
    """A row `s,-,s` makes `s` terminal; a column `start` holds the chance of starting in `s`."""
    header, delimiter = _header(source)
    records = _records(header, delimiter)
    _, titles = next(records)
    columns = _columns(header, titles)
    cells = _Cells(decimal_comma=delimiter == ";")
    lines: list[Row | Mark] = []
    starts: dict[str, Mark] = {}
    for at, fields in records:
        if fields == titles:
            continue
        if any(fields[len(titles) :]):
            mend = "a cell that holds a comma, such as 0,5, needs quotes"
            message = f"this row has {len(fields)} cells, but the header has {len(titles)}"
            raise at.error(message, help=mend if delimiter == "," else None)
        given = {name: fields[k] for name, k in columns.items() if k < len(fields) and fields[k]}
        state, action, following = (_name(given, name, at) for name in _NAMES)
        prob, reward, cost, start = (
            cells.read(given[name], at) if name in given else blank
            for name, blank in _NUMBERS.items()
        )
        if (action, following, prob, reward, cost) == (NO_ACTION, state, 1, 0, 0):
            lines.append(Mark("terminal", (Name(at, state),)))
        else:
            lines.append(Row(at, state, action, following, prob, reward, cost))
        if start != 0:
            if not isinstance(start, float) or start < 0:
                raise at.error(f"`start` must be a probability, not `{given['start']}`")
            if starts.setdefault(state, Mark("start", (Name(at, state),), start)).weight != start:
                raise at.error(f"an earlier row gives `{state}` another `start`")
    if (
        starts
        and abs((total := math.fsum(mark.weight for mark in starts.values())) - 1) > SUM_TOLERANCE
    ):
        raise header.error(f"the column `start` sums to {total:.12g}, not 1")
    return [*lines, *starts.values()]


def _name(given: dict[str, str], column: str, row: Place) -> str:
    if column not in given:
        raise row.error(f"this row has no `{column}`")
    # An apostrophe keeps a spreadsheet from running a name such as =1+1.
    name = given[column]
    return name[1:] if name[0] == "'" and re.match(r"'+[-=+@]", name) else name


def _column_name(title: str) -> str:
    name = re.sub(r"[\W_]", "", title).lower()
    return _SYNONYMS.get(name, name)


def _header(source: Source) -> tuple[Place, str]:
    """The first line that names the columns, with what parts them. Titles may stand above it."""
    for line in re.finditer(r"(?im)^.*state.*$", source.text):
        for delimiter in ",;\t|":
            if len(set(_NAMES) & set(map(_column_name, line[0].split(delimiter)))) > 1:
                return Place(source, *line.span()), delimiter
    raise source.whole.error("no line names the columns of this table", help=_LAYOUT)


def _records(header: Place, delimiter: str) -> Iterator[tuple[Place, list[str]]]:
    source, start, _ = header
    text = io.StringIO(source.text)
    text.seek(start)
    try:
        for record in csv.reader(text, delimiter=delimiter, skipinitialspace=True):
            at, start = Place(source, start, text.tell()), text.tell()
            if any(fields := [field.strip() for field in record]):
                yield at, fields
    except csv.Error as error:
        raise Place(source, start, text.tell()).error(f"this row is not CSV: {error}") from None


def _columns(header: Place, titles: list[str]) -> dict[str, int]:
    names = [_column_name(title) for title in titles]
    known = (*_NAMES, *_NUMBERS)
    missing = [name for name in known if name not in names]
    # A column of notes is harmless, unless it may be a misnamed one whose numbers would be lost.
    complete = "prob" not in missing and not {"reward", "cost"} <= set(missing)
    for title, name in zip(titles, names, strict=True):
        if name in known and names.count(name) > 1:
            raise header.error(f"there are two columns `{name}`")
        if name and name not in known and ((hint := did_you_mean(name, missing)) or not complete):
            raise header.error(f"a table has no column `{title}`", help=hint or _LAYOUT)
    for name in _NAMES:
        if name in missing:
            raise header.error(f"the column `{name}` is missing", help=_LAYOUT)
    return {name: names.index(name) for name in known if name in names}


class _Cells:
    """Reads `0.25`, `0,25`, `1/4`, `25%`, or an expression such as `1 - p`; each text once."""

    def __init__(self, decimal_comma: bool) -> None:
        self._decimal_comma = decimal_comma
        self._known: dict[str, Cell] = {}

    def read(self, text: str, row: Place) -> Cell:
        if text not in self._known:
            self._known[text] = self._read(text, row)
        return self._known[text]

    def _read(self, text: str, row: Place) -> Cell:
        digits = _ungrouped(text.replace("−", "-").removesuffix("%").rstrip())
        number = plain_number(digits.replace(",", "."))
        if number is not None and not self._may_be_grouped(digits):
            return number / 100 if text.endswith("%") else number
        start = row.start + max(row.text.rfind(text), 0)
        at = Place(row.source, start, start + len(text))
        if number is not None:
            mend = "write it without a separator of thousands, or with a fourth decimal"
            raise at.error(f"`{text}` could be {number:g} or {number * 1000:g}", help=mend)
        if at.text == text and not _NO_FORMULA.search(text):
            with suppress(ModelError):
                return parse_expression(at)
        raise at.error(f"`{text}` is not a number", help="write it as -1234.5, 1/4 or 25%")

    def _may_be_grouped(self, digits: str) -> bool:
        separator = r"\." if self._decimal_comma else ","
        return bool(re.fullmatch(rf"[-+]?[1-9][0-9]{{0,2}}{separator}[0-9]{{3}}", digits))


def _ungrouped(digits: str) -> str:
    """Without its separators of thousands, where they can be nothing else."""
    match = _GROUPED.fullmatch(digits)
    if match and (match[2] or match[1] not in ".," or digits.count(match[1]) > 1):
        return digits.replace(match[1], "")
    return digits
