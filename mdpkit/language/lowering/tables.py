"""A table in core terms: one variable, and one action that looks its rows up in arrays."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mdpkit.core.rows import offsets_of
from mdpkit.core.types import Ints
from mdpkit.language import program as core
from mdpkit.language.lowering.expressions import Expressions, apply
from mdpkit.language.reading import tree
from mdpkit.language.running.domains import Members
from mdpkit.language.running.grouping import group
from mdpkit.language.running.values import Lists, column, concatenate
from mdpkit.language.source import Place, Source


class Table:
    """Its rows are sorted by pair: by state, and then by where each action is first written."""

    def __init__(self, expressions: Expressions, table: tree.Table, folder: Path) -> None:
        self._expressions = expressions
        self._at = table.at
        lines = table.lines
        if isinstance(lines, tree.Quoted):
            from mdpkit.language.reading.sheets import read_sheet

            lines = read_sheet(Source.read(folder / lines.text, lines.at))
        rows = [line for line in lines if isinstance(line, tree.Row)]
        if not rows:
            raise table.at.error("this table has no rows", help="a row is `state action -> next`")
        self._marks = [line for line in lines if isinstance(line, tree.Mark)]
        mentions = _mentions(lines)
        states = self._values(list(mentions))
        self._domain = Members(states)
        codes = self._domain.codes(states)[0]
        self._code_of = dict(zip(mentions, codes.tolist(), strict=True))
        places = list(mentions.values())
        self._mentions = [places[k] for k in np.argsort(codes).tolist()]

        pair_of: dict[tuple[str, str], int] = {}
        pairs = np.array([pair_of.setdefault(row[1:3], len(pair_of)) for row in rows])
        groups = group([self._codes([row.state for row in rows]), pairs], len(rows))
        self._rows = [rows[k] for k in groups.order.tolist()]
        self._first_rows = np.append(np.flatnonzero(groups.leads), len(rows))
        self._pairs = [rows[k] for k in groups.firsts.tolist()]
        for row in self._pairs:
            expressions.scope.actions.setdefault(row.action, row.at)
        self._labels = self._values([row.action for row in self._pairs])

    def summary(self) -> core.Table:
        start = np.zeros(self._domain.size)
        for mark in self._marks:
            if mark.word == "start":
                start[self._codes([state.text for state in mark.states])] = mark.weight
        return core.Table(self._mentions, start if start.any() else None)

    def variable(self) -> core.Variable:
        return core.Variable(self._at, "state", self._list(self._domain.members))

    def terminal(self) -> core.Expression:
        mask = np.zeros(self._domain.size, bool)
        ends = [
            state.text for word, states, _ in self._marks if word == "terminal" for state in states
        ]
        mask[self._codes(ends)] = True
        return self._item(mask, self._state())

    def action(self) -> tuple[core.Clause, core.Expression, core.Block]:
        """The choice of a pair, its label, and the statements that take one of its rows."""
        at, new_slot = self._at, self._expressions.scope.new_slot
        pair, row, drawn = (core.Slot(at, new_slot(name)) for name in ("#pair", "#row", "#drawn"))
        owners = self._codes([each.state for each in self._pairs])
        first_pairs = offsets_of(np.bincount(owners, minlength=self._domain.size))
        rows = core.Clause(row.name, self._run(self._first_rows, pair))
        chances = core.Comprehension(at, self._lookup("prob", row), (rows,))
        places = core.Literal(at, [each.at for each in self._pairs])
        following = self._domain.members[self._codes([each.next for each in self._rows])]
        body: core.Block = (
            core.Draw(at, drawn.name, "table row", (chances, pair, places)),
            core.Assign(at, row.name, apply(at, "index", rows.domain, drawn)),
            core.Earn(at, self._lookup("reward", row)),
            core.Earn(at, apply(at, "neg", self._lookup("cost", row))),
            core.Assign(at, "state", self._item(following, row)),
        )
        choice = core.Clause(pair.name, self._run(first_pairs, self._state()))
        return choice, self._item(self._labels, pair), body

    def _values(self, texts: list[str]) -> Any:
        """A column of the names and integers that these texts mean."""
        numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
        each = concatenate(list(map(self._expressions.scope.intern, numbers)), [1] * len(numbers))
        return column(each, len(numbers))[[numbers[text] for text in texts]]

    def _codes(self, states: Sequence[str]) -> Ints:
        return np.array([self._code_of[state] for state in states], np.int64)

    def _state(self) -> core.Expression:
        at = self._at
        return apply(at, "code", core.Literal(at, self._domain), core.Slot(at, "state"))

    def _list(self, pool: Any) -> core.Literal:
        return core.Literal(self._at, Lists(pool, np.int64(0), np.int64(len(pool))))

    def _item(self, pool: Any, index: core.Expression) -> core.Expression:
        return apply(self._at, "index", self._list(pool), index)

    def _run(self, offsets: Ints, index: core.Expression) -> core.Expression:
        """The range `offsets[index]..offsets[index + 1] - 1`."""
        offsets = offsets.astype(np.int64)
        ends = self._item(offsets[:-1], index), self._item(offsets[1:] - 1, index)
        return apply(self._at, "..", *ends)

    def _lookup(self, field: str, row: core.Expression) -> core.Lookup:
        cells = [getattr(each, field) for each in self._rows]
        written = {id(cell): cell for cell in cells if not isinstance(cell, float)}
        numbers = {key: number for number, key in enumerate(written)}
        return core.Lookup(
            self._at,
            row,
            np.array([cell if isinstance(cell, float) else 0.0 for cell in cells]),
            np.array([numbers.get(id(cell), -1) for cell in cells]),
            tuple(self._expressions.lower(cell, {}) for cell in written.values()),
        )


def _mentions(lines: Sequence[tree.Row | tree.Mark]) -> dict[str, Place]:
    """Each state, in the order written, with the line that first names it."""
    mentions: dict[str, Place] = {}
    for line in lines:
        if isinstance(line, tree.Row):
            mentions.setdefault(line.state, line.at)
            mentions.setdefault(line.next, line.at)
        else:
            for state in line.states:
                mentions.setdefault(state.text, state.at)
    return mentions
