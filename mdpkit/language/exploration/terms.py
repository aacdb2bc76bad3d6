"""Arrays by pair as sums of *terms*, each of which is computed once for the states that share it.

A term is a table in which the pairs of a state find their entries side by side.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Sequence, Set
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mdpkit.core.frames import Axis, Frame, project, size_of, strides_of
from mdpkit.core.grouping import factorize, number_rows, recoded
from mdpkit.core.loops import run_loop
from mdpkit.core.products import picked, repays_kernel
from mdpkit.core.rows import EPSILON, windows
from mdpkit.core.types import Floats, Ints, read_only
from mdpkit.core.workers import in_parts, mark
from mdpkit.language.evaluation.values import Value, take
from mdpkit.language.exploration.labels import Labels
from mdpkit.language.exploration.staging import WASTE, Axes, distinct_values, unify_values

_LOSS = 4
"""How many times as much NumPy loses on a pair here as on an item of a plain pass."""


class Coded(NamedTuple):
    """A slot in some rows: its `size` distinct values in a `table`, and the code of each row."""

    table: Value
    size: int
    codes: Ints

    @classmethod
    def of(cls, value: Value, n_rows: int) -> Coded:
        table, size, codes = distinct_values(value, n_rows)
        return cls(table, size, codes.astype(np.min_scalar_type(size)))

    @classmethod
    def joined(cls, parts: Sequence[Coded]) -> Coded:
        """Return the rows of all the `parts`, one after another."""
        table, size, recodes = unify_values([part[:2] for part in parts])
        codes = np.empty(sum(len(part.codes) for part in parts), np.min_scalar_type(size))
        ends = np.cumsum([len(part.codes) for part in parts])
        for part, recode, own in zip(parts, recodes, np.split(codes, ends[:-1]), strict=True):
            own[:] = recoded(part.codes, recode)
        return cls(table, size, codes)


class Contribution(NamedTuple):
    """What a part of an action's prefix gives its pairs.

    Attributes:
        starts: By state, the row of its first pair. With None, all its pairs share its own row.
        amounts: By row, the reward and the tallies, or None for those that are 0.
        slots: The slots of the afterstate, by their place in its entry.
        pool: If there is one, `starts` count in it, and it has the numbers of the rows.
    """

    starts: Ints | None
    amounts: Sequence[Floats | None]
    slots: dict[int, Coded]
    pool: Ints | None = None

    def spread(self, by_row: Any) -> Any:
        """Return a table in which `starts` count."""
        return by_row if self.pool is None else picked(by_row, self.pool)


class Part(NamedTuple):
    """The pairs of one action in some `states`, which have `counts` each.

    Their labels are `codes` into `labels`, from each state's place in `starts` on.
    """

    branch: int
    states: Ints
    labels: Labels
    codes: Ints
    starts: Ints
    counts: Ints
    terms: list[Contribution]


Placed: TypeAlias = Sequence[tuple[Part, Ints]]
"""Parts, each with the places of its states' first pairs in an array by pair."""


def number_afterstates(
    placed: Placed, entry: dict[int, str], read: Set[str], out: Ints, start: int
) -> Axes:
    """Return axes for the afterstates of a branch, and write `start` plus their elements to `out`.

    Each slot of the `entry` gets an axis, in that order, if that wastes little. Else the slots that
    are `read` by stages are numbered apart from those that ride along, or else all share one axis.
    `out` must hold zeros for these pairs.
    """
    slots = _Slots(placed, entry, out)
    groups = [[k for k in entry if (entry[k] in read) == side] for side in (True, False)]
    if not (found := slots.in_product(list(entry))):
        if all(groups):
            found = _paired(*(slots.numbered(group) for group in sorted(groups, key=slots.place)))
        else:
            found = slots.on_one_axis(list(entry))
    axes, elements = found
    if start or elements.base is not out:
        out[slots.pairs] = elements + start
    return axes


_Numbered: TypeAlias = tuple[Axes, Ints]
"""Axes, and each pair's element of their product."""


class _Slots:
    """The slots of a branch's afterstates, by their place in its entry. `out` serves as scratch."""

    def __init__(self, placed: Placed, entry: dict[int, str], out: Ints) -> None:
        self._placed, self._entry, self._out = placed, entry, out
        coded = [{k: c for t in part.terms for k, c in t.slots.items()} for part, _ in placed]
        self._tables = {k: unify_values([each[k][:2] for each in coded]) for k in entry}
        self._axes = {k: Axis(size) for k, (_, size, _) in self._tables.items()}
        counts = np.concatenate([part.counts for part, _ in placed])
        self._size, places = int(counts.sum()), np.concatenate([each for _, each in placed])
        self.pairs = slice(None) if self._size == len(out) else windows(places, counts)
        self._held: Frame = ()

    def place(self, slots: Sequence[int]) -> int:
        return list(self._entry).index(slots[0])

    def numbered(self, slots: Sequence[int]) -> _Numbered:
        axes, elements = self.in_product(slots) or self.on_one_axis(slots)
        return axes, elements.copy() if elements.base is self._out else elements

    def in_product(self, slots: Sequence[int]) -> _Numbered | None:
        """Give each slot an axis of its own, if the pairs nearly fill their product."""
        frame = tuple(self._axes[k] for k in slots)
        if size_of(frame) > min(WASTE * self._size, 2**31 - 1):
            return None
        if not _nearly_fill(elements := self._elements_in(frame), size_of(frame)):
            return None
        return {self._axes[k]: {self._entry[k]: self._tables[k][0]} for k in slots}, elements

    def on_one_axis(self, slots: Sequence[int]) -> _Numbered:
        *frames, last = _narrow_frames(self._axes[k] for k in slots)
        columns = [*(self._elements_in(frame).copy() for frame in frames), self._elements_in(last)]
        if frames:
            firsts, numbers = number_rows(columns, self._size)
            columns = [elements.take(firsts) for elements in columns]
        else:
            columns[0], numbers = factorize(columns[0])
        values = {self._axes[k]: {self._entry[k]: self._tables[k][0]} for k in slots}
        return _joined(values, zip([*frames, last], columns, strict=True)), numbers

    def _elements_in(self, frame: Frame) -> Ints:
        if frame != self._held:
            if self._held:
                self._out[self.pairs] = 0
            self._add_digits(strides_of(frame))
            self._held = frame
        return self._out[self.pairs]

    def _add_digits(self, strides: dict[Axis, int]) -> None:
        for number, (part, places) in enumerate(self._placed):
            for term in part.terms:
                digits = [
                    recoded(coded.codes, self._tables[k][2][number] * strides[self._axes[k]])
                    for k, coded in term.slots.items()
                    if self._axes[k] in strides
                ]
                if digits:
                    table = term.spread(reduce(operator.iadd, digits))
                    add_term(self._out, places, part.counts, table, term.starts)


def _paired(first: _Numbered, second: _Numbered) -> _Numbered:
    """Return the axes of both, if the pairs nearly fill their product, and else a single one."""
    axes = first[0] | second[0]
    size = size_of(frame := tuple(axes))
    elements: Any = first[1].astype(np.int32 if size < 2**31 else np.int64, copy=False)
    elements *= size_of(tuple(second[0]))
    elements += second[1]
    if size < 2**31 and _nearly_fill(elements, size):
        return axes, elements
    used, numbers = factorize(elements)
    return _joined(axes, [(frame, used)]), numbers


def _joined(axes: Axes, columns: Iterable[tuple[Frame, Ints]]) -> Axes:
    """Return one axis with the slots of all. Each column has its elements of some of the `axes`."""
    values: dict[str, Value] = {}
    for frame, elements in columns:
        for axis in frame:
            codes = project(elements, frame, (axis,))
            values |= {slot: take(value, codes) for slot, value in axes[axis].items()}
    return {Axis(len(elements)): values}


def _narrow_frames(axes: Iterable[Axis]) -> Iterator[Frame]:
    """Divide axes among frames whose elements fit in 32 bits."""
    frame: Frame = ()
    for axis in axes:
        if size_of(frame) * axis.size >= 2**31:
            yield frame
            frame = ()
        frame += (axis,)
    yield frame


def _nearly_fill(elements: Ints, size: int) -> bool:
    """Return whether `elements` leave few numbers below `size` out. A sample often shows that."""
    if size > WASTE * len(elements):
        return False
    present = np.zeros(size, bool)
    for stride in 101, 13, 1:
        mark(present, elements[::stride])
        if size <= WASTE * np.count_nonzero(present):
            return True
    return False


def add_term(total: Any, places: Ints, counts: Ints, table: Any, starts: Ints | None) -> None:
    """Add a table to the `counts` entries of `total` at each of the rising `places`.

    As in the language, a sum of reals that is zero but for rounding is zero.
    """
    rows = np.arange(len(counts), dtype=np.int32) if starts is None else starts
    arrays = tuple(map(read_only, (places, counts, rows, table.astype(total.dtype, copy=False))))
    is_compiled = repays_kernel(_LOSS * (work := int(counts.sum())))
    add = partial(run_loop, _add, True) if is_compiled else _add_in_bulk
    in_parts(
        partial(add, total, arrays, starts is None, total.dtype.kind == "f"), len(counts), work
    )


def _add(total: Any, arrays: Any, is_shared: bool, is_real: bool, first: int, stop: int) -> None:
    places, counts, rows, table = arrays
    for state in range(first, stop):
        sums, terms = total[places[state] :], table[rows[state] :]
        for pair in range(counts[state]):
            old, new = sums[pair], terms[0] if is_shared else terms[pair]
            sums[pair] = 0 if is_real and _cancel(old, new) else old + new


def _add_in_bulk(total: Any, arrays: Any, is_shared: bool, is_real: bool, *part: int) -> None:
    (places, counts, rows), table = (each[slice(*part)] for each in arrays[:3]), arrays[3]
    new = table.take(rows).repeat(counts) if is_shared else table.take(windows(rows, counts))
    is_run = len(new) and places[-1] + counts[-1] - places[0] == len(new)
    pairs = slice(places[0], places[0] + len(new)) if is_run else windows(places, counts)
    with np.errstate(all="ignore"):
        old = total[pairs]
        total[pairs] = (
            np.where(_cancel(old, new), 0, old + new) if is_real and old.any() else old + new
        )


def _cancel(left: Any, right: Any) -> Any:
    error = abs(left) * EPSILON + abs(right) * EPSILON
    return (abs(left + right) <= error) & (error < np.inf)
