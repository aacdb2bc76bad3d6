"""This module lowers a table to one variable, and one action that looks its rows up in arrays.

Cells that differ only in their numbers share one formula, which is parsed and evaluated once.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from mdpkit.core.grouping import group
from mdpkit.core.rows import offsets_of
from mdpkit.core.source import Place, Source
from mdpkit.core.types import Ints
from mdpkit.errors import ModelError
from mdpkit.formats.tables.numbers import FORMS
from mdpkit.formats.tables.sheet import Cell, numbering
from mdpkit.language import program as core
from mdpkit.language.evaluation.domains import Members
from mdpkit.language.evaluation.values import Lists, column, concatenate
from mdpkit.language.lowering.expressions import Expressions
from mdpkit.language.program import apply
from mdpkit.language.syntax import tree
from mdpkit.language.syntax.lexer import SAFE_NUMBER
from mdpkit.language.syntax.parser import parse_expression

_BLANK = rf"(?<![\w.])(?<![0-9][eE][-+])({SAFE_NUMBER})(?![\w.])"


class TableLowering:
    """Lowers one table. It sorts the rows by state, and then by each action's first mention."""

    def __init__(self, expressions: Expressions, table: tree.Table, folder: Path) -> None:
        self._expressions = expressions
        self._at, sheet = table
        if isinstance(sheet, tree.Quoted):
            from mdpkit.formats.tables.reading import read_sheet

            sheet = read_sheet(Source.read(folder / sheet.text, sheet.at))
        if not sheet.rows:
            raise table.at.error("this table has no rows", help="a row is `state action -> next`")
        self._sheet = sheet
        parse = parse_expression if sheet is table.sheet else _parse_in_file
        self._shapes = []
        for split in _by_shape(sheet.cells):
            places: list[Any] = [sheet.cells[number] for number in split]
            self._shapes.append(([*split], places, *_template(places[0], [*split.values()], parse)))
        self._states = self._values(sheet.states)
        self._domain = Members(self._states)
        codes = self._domain.codes(self._states)[0]
        self._by_code = np.argsort(codes)
        state, action, _ = sheet.labels.T
        pairs = group([state, action], len(state))
        self._pairs = group([codes[state], pairs.firsts[pairs.numbers]], len(state))
        self._owners = codes[state[self._pairs.firsts]]
        used = numbering()
        numbers = [used[sheet.actions[each]] for each in action[self._pairs.firsts].tolist()]
        self._labels = self._values(list(used))[numbers]
        for label in used:
            expressions.scope.actions.setdefault(label, table.at)
        for *_, expression, _ in self._shapes:
            expressions.scope.declare_symbols(expression)

    def summary(self) -> core.Table:
        """Return what the program keeps of the table."""
        start = self._sheet.start[self._by_code]
        mentions = [self._sheet.mentions[state] for state in self._by_code.tolist()]
        measures = tuple(name for name in self._sheet.measures if name not in core.WEIGHTS)
        return core.Table(mentions, start if start.any() else None, measures)

    def variable(self) -> core.Variable:
        return core.Variable(self._at, "state", self._list(self._domain.members))

    def terminal(self) -> Iterator[core.Expression]:
        if self._sheet.terminal.any():
            yield self._item(self._sheet.terminal[self._by_code], self._state())

    def action(self) -> tuple[core.Clause, core.Expression, core.Block]:
        """Return the choice of a pair, its label, and the statements that take one of its rows."""
        at, sheet, (order, leads) = self._at, self._sheet, self._pairs
        new_slot = self._expressions.scope.new_slot
        pair, row, drawn = (core.Slot(at, new_slot(name)) for name in ("#pair", "#row", "#drawn"))
        rows = self._range(np.append(np.flatnonzero(leads), len(leads)), pair)
        fields = dict(self._fields(row))
        probabilities = core.Comprehension(at, fields.pop("prob"), (core.Clause(row.name, rows),))
        first_row = self._item(self._pairs.firsts, pair)
        body: core.Block = (
            *self._requirements(pair),
            core.Draw(
                at,
                drawn.name,
                "table row",
                (probabilities, first_row, core.Literal(at, sheet.rows)),
            ),
            core.Assign(at, row.name, apply(at, "index", rows, drawn)),
            # In an export, `measure:cost` has all costs, and the counted column the net amount.
            *(
                core.Earn(at, amount, core.WEIGHTS[name], (name,) * (name not in sheet.measures))
                for name, amount in fields.items()
            ),
            *(
                core.Earn(at, self._item(amounts[order], row), 0.0, (name,))
                for name, amounts in sheet.measures.items()
            ),
            core.Assign(at, "state", self._item(self._states[sheet.labels[order, 2]], row)),
        )
        if sheet.stops is not None and sheet.stops.any():
            body += (core.when(self._item(sheet.stops[order], row), core.Stop(at)),)
        first_pairs = offsets_of(np.bincount(self._owners, minlength=self._domain.size))
        choice = core.Clause(pair.name, self._range(first_pairs, self._state()))
        return choice, self._item(self._labels, pair), body

    def _requirements(self, pair: core.Expression) -> Iterator[core.Require]:
        """Yield the reader's faults as statements, so that a terminal state's never count."""
        sheet = self._sheet
        for message, rows in sheet.faults.items():
            is_fine = self._item(~rows[self._pairs.firsts], pair)
            first = int((rows & ~sheet.terminal[sheet.labels[:, 0]]).argmax())
            template = message.replace("{", "{{").replace("}", "}}")
            yield core.Require(sheet.rows[first], is_fine, template, ())

    def _fields(self, row: core.Expression) -> Iterator[tuple[str, core.Lookup]]:
        """Yield the prob of a row, and its reward and cost if the table has those."""
        cells, formulas = self._sheet.cells, list[core.Formula]()
        numbers = np.array([np.nan if isinstance(cell, Place) else cell for cell in cells])
        which, instances = np.full(len(cells), -1), np.zeros(len(cells), int)
        for members, places, expression, blanks in self._shapes:
            which[members], instances[members] = len(formulas), np.arange(len(members))
            body = self._expressions.lower(expression, {name: name for name in blanks})
            formulas.append(core.Formula(body, blanks, places))
        for name, field in self._sheet.fields.items():
            cell = self._item(field[self._pairs.order], row)
            yield name, core.Lookup(self._at, cell, numbers, which, instances, tuple(formulas))

    def _values(self, texts: list[str]) -> Any:
        """Return a column of the names and integers that these texts mean."""
        values = list(map(self._expressions.scope.intern, texts))
        return column(concatenate(values, [1] * len(values)), len(values))

    def _state(self) -> core.Expression:
        at = self._at
        return apply(at, "code", core.Literal(at, self._domain), core.Slot(at, "state"))

    def _list(self, pool: Any) -> core.Literal:
        return core.Literal(self._at, Lists.whole(pool))

    def _item(self, pool: Any, index: core.Expression) -> core.Expression:
        return apply(self._at, "index", self._list(pool), index)

    def _range(self, offsets: Ints, index: core.Expression) -> core.Expression:
        """Return the range `offsets[index]..offsets[index + 1] - 1`."""
        offsets = offsets.astype(np.int64)
        ends = self._item(offsets[:-1], index), self._item(offsets[1:] - 1, index)
        return apply(self._at, "..", *ends)


def _by_shape(cells: Sequence[Cell]) -> Iterable[dict[int, list[str]]]:
    """Group the cells that are expressions, by number. Every second of their parts is a number."""
    alike: dict[object, dict[int, list[str]]] = defaultdict(dict)
    for number, cell in enumerate(cells):
        if isinstance(cell, Place):
            text = cell.text
            parts = [text] if '"' in text or "'" in text else re.split(_BLANK, text)
            alike[*parts[::2], *map(str.isdecimal, parts[1::2])][number] = parts
    return alike.values()


def _template(
    first: Place, split: list[list[str]], parse: Callable[..., tree.Expression]
) -> tuple[tree.Expression, dict[str, Any]]:
    """Parse the first cell of a shape with a name for each number that varies among its cells.

    Also return the values of each such name, by cell.
    """
    as_written = parse(first, {})
    starts = accumulate(map(len, split[0]), initial=first.start)
    names: dict[int, str] = {}
    blanks = {}
    for start, texts in zip(starts, zip(*split, strict=True), strict=False):
        if len(set(texts)) > 1:
            names[start] = name = f"#{len(names)}"
            blanks[name] = np.array(list(map(int if texts[0].isdecimal() else float, texts)))
    return parse(first, names) if names else as_written, blanks


def _parse_in_file(at: Place, blanks: Mapping[int, str]) -> tree.Expression:
    try:
        return parse_expression(at, blanks)
    except ModelError as error:
        cause = error.diagnostics[0]
        message = f"`{at.text}` is not a number or an expression"
        raise at.error(message, cause.message, help=cause.help or FORMS) from None
