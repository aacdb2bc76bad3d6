"""Arrays by pair as sums of *terms*, each of which is computed once for the states that share it.

A term is a table in which the pairs of a state find their entries side by side.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from mdpkit.core.frames import Axis
from mdpkit.core.grouping import number_rows
from mdpkit.core.loops import run_loop
from mdpkit.core.products import repays_kernel
from mdpkit.core.rows import EPSILON, offsets_of
from mdpkit.core.types import Floats, Ints, read_only
from mdpkit.core.workers import in_chunks, in_parts
from mdpkit.language.evaluation.values import Value, take
from mdpkit.language.exploration.labels import Labels
from mdpkit.language.exploration.staging import WASTE, Axes, distinct_values, unify_values

_STRIDE = 13

_LOSS = 8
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
        codes = [part.recoded(numbers) for part, numbers in zip(parts, recodes, strict=True)]
        return cls(
            table, size, np.concatenate(codes, dtype=np.min_scalar_type(size), casting="unsafe")
        )

    def recoded(self, numbers: Ints) -> Ints:
        """Return the codes in a table in which the rows of this one have these rising `numbers`."""
        if (np.diff(numbers) == 1).all():
            return self.codes.astype(np.int32) + int(numbers[0])
        return numbers.astype(np.int32).take(self.codes)


class Term(NamedTuple):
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
    terms: list[Term]


def number_afterstates(
    placed: Sequence[tuple[Part, Ints]],
    entry: Sequence[str],
    items: list[str],
    out: Ints,
    start: int,
) -> Axes:
    """Return axes for the afterstates of a branch, and add `start` plus their elements to `out`.

    Each part comes with the places of its states' first pairs. Every slot of the `entry` gets an
    axis of its own if that wastes little, and else they all share one.
    """
    # With the state's `items` first and in order, a backup reads the afterstates in sequence.
    order = sorted(range(len(entry)), key=lambda k: [*items, entry[k]].index(entry[k]))
    coded = [{k: c for term in part.terms for k, c in term.slots.items()} for part, _ in placed]
    tables = {k: unify_values([each[k][:2] for each in coded]) for k in order}
    shape = [tables[k][1] for k in order]

    def write(slots: Sequence[int], total: Ints, places: Sequence[Ints], first: int = 0) -> Ints:
        strides = {k: math.prod(tables[s][1] for s in slots[n + 1 :]) for n, k in enumerate(slots)}
        for number, (part, _) in enumerate(placed):
            for starts, _, own in part.terms:
                digits = [
                    own[k].recoded(tables[k][2][number]) * strides[k] for k in own.keys() & strides
                ]
                digits += [np.full(len(part.counts), first, np.int32)] * bool(
                    first and starts is None
                )
                if digits:
                    add_term(total, places[number], part.counts, reduce(np.add, digits), starts)
        return total

    counts = np.concatenate([part.counts for part, _ in placed])
    places, size = [each for _, each in placed], int(counts.sum())
    pairs = slice(None) if size == len(out) else windows(np.concatenate(places), counts)
    if (product := math.prod(shape)) <= WASTE * size:
        if _fills(write(order, out, places, start)[pairs], start + product, product / WASTE):
            return {Axis(tables[k][1]): {entry[k]: tables[k][0]} for k in order}
        words, columns = [order], [out[pairs] - start]
    else:
        words = list(_words(order, shape))
        if size < len(out):
            ends = np.cumsum([len(each) for each in places[:-1]], dtype=int)
            places = np.split(offsets_of(counts)[:-1], ends)
        columns = [write(word, np.zeros(size, np.int32), places) for word in words]
    firsts, numbers = number_rows(columns, size)
    values: dict[str, Value] = {}
    for word, digits in zip(words, columns, strict=True):
        codes = np.unravel_index(digits.take(firsts), [tables[k][1] for k in word])
        values |= {entry[k]: take(tables[k][0], own) for k, own in zip(word, codes, strict=True)}
    out[pairs] = numbers + start
    return {Axis(len(firsts)): values}


def _fills(elements: Ints, bound: int, count: float) -> bool:
    """Return whether there are `count` distinct elements below `bound`, as a sample may show."""
    present = np.zeros(bound, bool)
    for some in elements[::_STRIDE], elements:
        in_chunks(lambda part: present.put(some[part], True), len(some))  # noqa: B023
        if np.count_nonzero(present) >= count:
            return True
    return False


def _words(digits: Sequence[int], bases: Sequence[int]) -> Iterator[list[int]]:
    """Divide digits into runs that fit in 31 bits each."""
    word: list[int] = []
    product = 1
    for digit, base in zip(digits, bases, strict=True):
        if product * base >= 2**31:
            yield word
            word, product = [], 1
        word.append(digit)
        product *= base
    yield word


def windows(starts: Ints, counts: Ints) -> Ints:
    """Return `counts[k]` consecutive numbers from each of `starts`."""
    offsets = offsets_of(counts)
    numbers: Ints = np.subtract(starts, offsets[:-1], dtype=np.intp).repeat(counts)
    numbers += np.arange(len(numbers))
    return numbers


def add_term(total: Any, places: Ints, counts: Ints, table: Any, starts: Ints | None) -> None:
    """Add a table to the `counts` entries of `total` at each of the rising `places`.

    As in the language, a sum of reals that is zero but for rounding is zero.
    """
    rows = np.arange(len(counts), dtype=np.int32) if starts is None else starts
    arrays = places, counts, rows, table.astype(total.dtype, copy=False)
    add = _add_reals if total.dtype.kind == "f" else _add_integers
    task: Any = partial(_add_in_bulk, total, *arrays, starts is None)
    if repays_kernel(_LOSS * (work := int(counts.sum()))):
        task = partial(run_loop, add, True, total, *map(read_only, arrays), starts is None)
    in_parts(task, len(counts), work)


def _add_in_bulk(
    total: Any, places: Ints, counts: Ints, rows: Ints, table: Any, is_shared: bool, *part: int
) -> None:
    places, counts, rows = (each[slice(*part)] for each in (places, counts, rows))
    new = table.take(rows).repeat(counts) if is_shared else table.take(windows(rows, counts))
    is_run = len(new) and places[-1] + counts[-1] - places[0] == len(new)
    pairs = slice(places[0], places[0] + len(new)) if is_run else windows(places, counts)
    if (old := total[pairs]).dtype.kind == "f" and old.any():
        with np.errstate(all="ignore"):
            error = abs(old) * EPSILON + abs(new) * EPSILON
            total[pairs] = np.where((abs(old + new) <= error) & (error < np.inf), 0.0, old + new)
    else:
        total[pairs] = old + new


def _add_integers(
    total: Ints,
    places: Ints,
    counts: Ints,
    rows: Ints,
    table: Ints,
    is_shared: bool,
    first: int,
    stop: int,
) -> None:
    for state in range(first, stop):
        own, new = total[places[state] :], table[rows[state] :]
        for pair in range(counts[state]):
            own[pair] += new[0] if is_shared else new[pair]


def _add_reals(
    total: Floats,
    places: Ints,
    counts: Ints,
    rows: Ints,
    table: Floats,
    is_shared: bool,
    first: int,
    stop: int,
) -> None:
    for state in range(first, stop):
        own, new = total[places[state] :], table[rows[state] :]
        for pair in range(counts[state]):
            old, term = own[pair], new[0] if is_shared else new[pair]
            error = abs(old) * EPSILON + abs(term) * EPSILON
            own[pair] = 0.0 if (abs(old + term) <= error) & (error < np.inf) else old + term
