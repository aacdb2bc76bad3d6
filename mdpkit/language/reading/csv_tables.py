"""A table in a CSV file: its names, its numbers in any country's style, its starts and ends."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

import numpy as np

from mdpkit.core.names import NO_ACTION
from mdpkit.core.rows import SUM_TOLERANCE
from mdpkit.core.types import Floats, Ints
from mdpkit.errors import ModelError
from mdpkit.language.reading.cells import Cell, plain_number, read_cells
from mdpkit.language.reading.csv_records import LABELS, NUMBERS, Records
from mdpkit.language.reading.inline_tables import numbering
from mdpkit.language.reading.parser import parse_expression
from mdpkit.language.reading.tree import Cells, Expression, Sheet
from mdpkit.language.source import Place, Source

_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,'\s])[0-9]{3}(?:\1[0-9]{3})*((?!\1)[.,][0-9]+)?")
_NO_FORMULA = re.compile(r"#|^\([\d.]+\)$|^\d+([-/])\d+\1\d+$")
"""What would read as one, but is a spreadsheet's error, an accountant's loss or a date."""


def read_csv(source: Source) -> Sheet:
    """A row `s,-,s` makes `s` terminal; a column `start` holds the chance of starting in `s`."""
    records = Records(source)
    for title in LABELS:
        if not (column := records.columns[title]).all():
            raise records.lines[column.argmin()].error(f"this row has no `{title}`")
    states, ends = _names(records, "state", "next")
    actions, chosen = _names(records, "action")
    cells, fields = _numbers(records)
    (state, following), action = ends.T, chosen[:, 0]
    is_loop = (state == following) & (cells.numbers[fields[:, :3]] == (1, 0, 0)).all(axis=1)
    is_end = is_loop & np.array([each == NO_ACTION for each in actions], bool)[action]
    return Sheet(
        states=states,
        mentions=list(records.lines.take(_firsts(ends.ravel()) // 2)),
        start=_start(records, states, state, cells.numbers[fields[:, 3]]),
        terminal=np.bincount(state[is_end], minlength=len(states)) > 0,
        actions=actions,
        rows=records.lines.take(~is_end),
        labels=np.column_stack([state, action, following])[~is_end],
        fields=fields[~is_end, :3],
        cells=cells,
    )


def _firsts(numbers: Ints) -> Ints:
    """Where each number first occurs, in order."""
    firsts = np.full(numbers.max(initial=0) + 1, len(numbers))
    np.minimum.at(firsts, numbers, np.arange(len(numbers)))
    return np.sort(firsts[firsts < len(numbers)])


def _names(records: Records, *titles: str) -> tuple[list[str], Ints]:
    """The names in these columns, in the order written, and the number of each cell's name."""
    texts = np.column_stack([records.columns[title] for title in titles])
    names, numbers = numbering(), np.zeros(len(records.texts), np.int32)
    for text in texts.take(_firsts(texts.ravel())).tolist():
        # An apostrophe keeps a spreadsheet from running a name such as =1+1.
        name = records.texts[text]
        numbers[text] = names[name[1:] if name[0] == "'" and re.match(r"'+[-=+@]", name) else name]
    return list(names), numbers[texts]


def _numbers(records: Records) -> tuple[Cells, Ints]:
    """Each distinct cell of the columns of numbers, and by row and column which one it has."""
    texts = np.column_stack([records.columns[title] for title in NUMBERS])
    cells: list[Cell] = [0.0, 1.0]
    numbers = np.zeros(len(records.texts), np.int32)
    firsts = _firsts(texts.ravel())
    for first, text in zip(firsts.tolist(), texts.take(firsts).tolist(), strict=True):
        if text:
            numbers[text] = len(cells)
            cells.append(_cell(records, records.texts[text], first // len(NUMBERS)))
    fields = numbers[texts]
    fields[texts[:, 0] == 0, 0] = 1
    return read_cells(cells, _parse), fields


def _cell(records: Records, text: str, row: int) -> Cell:
    """`0.25`, `0,25`, `1/4`, `25%`, or an expression such as `1 - p`."""
    digits = _ungrouped(text.replace("−", "-").removesuffix("%").rstrip())
    number = plain_number(digits.replace(",", "."))
    thousands = "." if records.delimiter == ";" else ","
    if number is not None and not (digits[-4:-3] == thousands and _GROUPED.fullmatch(digits)):
        return number / 100 if text.endswith("%") else number
    line = records.lines[row]
    start = line.start + max(line.text.rfind(text), 0)
    at = Place(line.source, start, start + len(text))
    if number is not None:
        mend = "write it without a separator of thousands, or with a fourth decimal"
        raise at.error(f"`{text}` could be {number:g} or {number * 1000:g}", help=mend)
    if at.text != text or _NO_FORMULA.search(text):
        raise _no_number(at, text)
    return at


def _ungrouped(digits: str) -> str:
    """Without its separators of thousands, where they can be nothing else."""
    match = _GROUPED.fullmatch(digits)
    if match and (match[2] or match[1] not in ".," or digits.count(match[1]) > 1):
        return digits.replace(match[1], "")
    return digits


def _parse(at: Place, blanks: Mapping[int, str]) -> Expression:
    try:
        return parse_expression(at, blanks)
    except ModelError:
        raise _no_number(at, at.text) from None


def _no_number(at: Place, text: str) -> ModelError:
    return at.error(f"`{text}` is not a number", help="write it as -1234.5, 1/4 or 25%")


def _start(records: Records, states: list[str], state: Ints, chances: Floats) -> Floats:
    """From the `chances` that the rows give their `state`."""
    if len(bad := np.flatnonzero(~(chances >= 0))):
        text = records.texts[records.columns["start"][bad[0]]]
        raise records.lines[bad[0]].error(f"`start` must be a probability, not `{text}`")
    rows, start = np.flatnonzero(chances), np.zeros(len(states))
    firsts = rows[_firsts(state[rows])]
    start[state[firsts]] = chances[firsts]
    if len(bad := rows[start[state[rows]] != chances[rows]]):
        message = f"an earlier row gives `{states[state[bad[0]]]}` another `start`"
        raise records.lines[bad[0]].error(message)
    if len(rows) and abs((total := math.fsum(start)) - 1) > SUM_TOLERANCE:
        raise records.header.error(f"the column `start` sums to {total:.12g}, not 1")
    return start
