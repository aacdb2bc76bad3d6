"""Arrays by pair as sums of *terms*, each of which is computed once for the states that share it.

A term is a table in which the pairs of a state find their entries side by side.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mdpkit.core.frames import Axis, Frame, project, size_of, strides_of
from mdpkit.core.grouping import factorize, number_rows, recoded
from mdpkit.core.loops import run_loop
from mdpkit.core.products import repays_kernel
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
        codes = map(recoded, (part.codes for part in parts), recodes)
        return cls(table, size, np.concatenate([c.astype(np.min_scalar_type(size)) for c in codes]))


class Contribution(NamedTuple):
    """What a part of an action's prefix gives its pairs.

    Attributes:
        starts: By state, the row of its first pair. With None, all its pairs share its own row.
        amounts: By row, the reward and the tallies, or None for those that are 0.
        slots: The slots of the afterstate, by their place in its entry.
    """

    starts: Ints | None
    amounts: Sequence[Floats | None]
    slots: dict[int, Coded]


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


def number_afterstates(placed: Placed, entry: dict[int, str], out: Ints, start: int) -> Axes:
    """Return axes for the afterstates of a branch, and write `start` plus their elements to `out`.

    Each slot of the `entry` gets an axis, in that order, if that wastes little. Else all share one.
    `out` must hold zeros for these pairs.
    """
    coded = [{k: c for term in part.terms for k, c in term.slots.items()} for part, _ in placed]
    tables = {k: unify_values([each[k][:2] for each in coded]) for k in entry}
    axes = {k: Axis(size) for k, (_, size, _) in tables.items()}
    counts = np.concatenate([part.counts for part, _ in placed])
    size, places = int(counts.sum()), np.concatenate([each for _, each in placed])
    pairs = slice(None) if size == len(out) else windows(places, counts)

    def elements_in(frame: Frame) -> Ints:
        strides = strides_of(frame)
        if frame is not frames[0]:
            out[pairs] = 0
        for number, (part, own_places) in enumerate(placed):
            for starts, _, slots in part.terms:
                if own := [k for k in slots if axes[k] in strides]:
                    digits = (
                        recoded(slots[k].codes, tables[k][2][number]) * strides[axes[k]]
                        for k in own
                    )
                    add_term(out, own_places, part.counts, reduce(np.add, digits), starts)
        return out[pairs]

    frames = list(_narrow_frames(axes.values()))
    columns = [elements_in(frame).copy() for frame in frames[:-1]] + [elements_in(frames[-1])]
    if len(frames) > 1:
        firsts, numbers = number_rows(columns, size)
        columns = [elements.take(firsts) for elements in columns]
    elif _nearly_fill(columns[0], size_of(frames[0])):
        if start:
            out[pairs] += start
        return {axes[k]: {slot: tables[k][0]} for k, slot in entry.items()}
    else:
        columns[0], numbers = factorize(columns[0])
    codes = {
        axis: project(elements, frame, (axis,))
        for frame, elements in zip(frames, columns, strict=True)
        for axis in frame
    }
    values = {slot: take(tables[k][0], codes[axes[k]]) for k, slot in entry.items()}
    numbers += start
    out[pairs] = numbers
    return {Axis(len(columns[0])): values}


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
