"""This module labels the pairs. Labels stay columns until the end, as there may be millions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mdpkit.core.grid import DIRECTIONS
from mdpkit.core.grouping import number_rows, representatives
from mdpkit.core.labels import shortened
from mdpkit.core.names import NO_ACTION, describe_value
from mdpkit.core.types import Ints
from mdpkit.language import program as core
from mdpkit.language.evaluation.constructors import unpack
from mdpkit.language.evaluation.values import (
    Value,
    columns_of,
    concatenate,
    is_list,
    take,
    to_python,
)


class Labels(NamedTuple):
    """`size` labels of the program's action number `action`; one past its last is a free loop."""

    action: int
    arguments: tuple[Value, ...] = ()
    size: int = 1

    def distinct(self) -> tuple[Labels, Ints]:
        """Return these labels in order and without repeats, and the place of each among those."""
        if not (columns := columns_of(self.arguments)):
            return self._replace(size=1), np.zeros(self.size, np.intp)
        firsts, numbers = number_rows(columns, self.size)
        return self.at(firsts), numbers

    def at(self, rows: Ints) -> Labels:
        return Labels(self.action, take(self.arguments, rows), len(rows))


def unify(
    tables: Sequence[Sequence[Labels]], codes: Sequence[Ints]
) -> tuple[list[Labels], list[Ints]]:
    """Return one table of the labels that `codes` use, and each old table's codes in it."""
    recodes: list[Ints] = []
    uses: dict[int, list[tuple[Labels, Ints, Ints]]] = {}
    for table, used in zip(tables, codes, strict=True):
        ends = np.cumsum([labels.size for labels in table])
        is_used = representatives(used, ends[-1]) >= 0
        recodes.append(np.zeros(ends[-1], np.int32))
        for labels, end in zip(table, ends.tolist(), strict=True):
            own = slice(end - labels.size, end)
            if len(rows := np.flatnonzero(is_used[own])):
                uses.setdefault(labels.action, []).append((labels.at(rows), recodes[-1][own], rows))
    unified: list[Labels] = []
    first = 0
    for action, parts in sorted(uses.items()):
        sizes = [labels.size for labels, _, _ in parts]
        arguments = concatenate([labels.arguments for labels, _, _ in parts], sizes)
        labels, places = Labels(action, arguments, sum(sizes)).distinct()
        codes_by_part = np.split(first + places, np.cumsum(sizes[:-1], dtype=int))
        for (_, recode, used), new_codes in zip(parts, codes_by_part, strict=True):
            recode[used] = new_codes
        unified.append(labels)
        first += labels.size
    return unified, [recode.astype(np.min_scalar_type(first)) for recode in recodes]


def numeric_arguments(program: core.Program, table: Sequence[Labels]) -> dict[str, Any]:
    """Return, by name, the argument of each label, masked where it has none.

    A list goes item by item.
    """
    found: dict[str, Any] = {}
    starts = np.cumsum([0, *(labels.size for labels in table)])
    for (number, values, size), start in zip(table, starts, strict=False):
        if values and (action := program.actions[number]).name:
            for clause, value in zip(action.choices, values, strict=True):
                for name, item in _numbers(clause.slot.partition("#")[0], value):
                    known: Any = found.get(name, np.ma.array(np.zeros(starts[-1], int), mask=True))
                    found[name] = known.astype(np.result_type(known, item))
                    found[name][start : start + size] = item
    return found


def _numbers(name: str, value: Value) -> Iterator[tuple[str, Value]]:
    if is_list(value):
        for position, item in enumerate(unpack(value) or ()):
            yield from _numbers(f"{name}[{position}]", item)
    elif value.dtype.kind in "if":
        yield name, value


def spell(name: str, arguments: Sequence[Any]) -> str:
    """Return a label such as `wait` or `order(3)`. Without a name, it is the one argument."""
    listed = ", ".join(map(describe_value, arguments))
    return f"{name}({listed})" if name and arguments else name or listed


class Spelled(NamedTuple):
    """The `labels` as they are shown, and with every digit of their reals, and their directions."""

    labels: list[str]
    exact: list[str]
    directions: list[str | None]


def spell_all(program: core.Program, table: Sequence[Labels]) -> Spelled:
    """Return each label with its direction: its one such argument, or else its action's."""
    found = Spelled([], [], [])
    for number, values, size in table:
        action = program.actions[number] if number < len(program.actions) else None
        name, direction = (action.name, action.direction) if action else (NO_ACTION, None)
        rows = to_python(values, size, program.symbols)
        labels = [spell(name, arguments) for arguments in rows]
        found.labels.extend(shortened(labels) if name and "." in "".join(labels) else labels)
        found.exact.extend(labels)
        if any(not is_list(value) and value.dtype.kind == "u" for value in values):
            ways = ([each for each in row if each in DIRECTIONS] or [direction] for row in rows)
            found.directions.extend(each[0] if len(each) == 1 else None for each in ways)
        else:
            found.directions.extend([direction] * size)
    return found
