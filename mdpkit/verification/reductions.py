"""The language's functions of lists, on lists of intervals."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mdpkit.core.rows import EPSILON
from mdpkit.language.running import arithmetic, lists
from mdpkit.language.running.faults import Fault
from mdpkit.language.running.values import Lists, Value, column, item_rows, spread
from mdpkit.verification.intervals import (
    Interval,
    absolute,
    around,
    equal,
    multiply,
    outward,
    truth,
)


def _listed(*items: Interval) -> Interval:
    return Interval(tuple(item.lower for item in items), tuple(item.upper for item in items))


def _items(size: int, arguments: tuple[Interval, ...]) -> tuple[Any, Interval]:
    """Of several values or of one list: how many items each row has, and all in one column."""
    whole = _listed(*arguments) if len(arguments) > 1 else arguments[0]
    (lengths, lower), (_, upper) = spread(whole.lower, size), spread(whole.upper, size)
    try:
        items = Interval(lower, upper).map(arithmetic.number)
    except Fault as fault:
        raise fault.through(item_rows(lengths)) from None
    return lengths, items.map(lambda end: column(end, lengths.sum()))


def _monotone(
    reducer: Callable[..., Value], prepare: Callable[[Interval], Interval] = lambda x: x
) -> Callable[..., Interval]:
    def reduced(size: int, *arguments: Interval) -> Interval:
        lengths, items = _items(size, arguments)
        return prepare(items).map(lambda end: reducer(size, Lists.packed(end, lengths)))

    return reduced


def _sum(size: int, *arguments: Interval) -> Interval:
    lengths, items = _items(size, arguments)
    owner = item_rows(lengths)
    sums = items.map(lambda end: np.bincount(owner, end, size).astype(end.dtype))
    sizes = np.nan_to_num(absolute(items).upper, posinf=0)
    return outward(sums.lower, sums.upper, EPSILON * lengths * np.bincount(owner, sizes, size))


def _product(size: int, *arguments: Interval) -> Interval:
    lengths, items = _items(size, arguments)
    starts, result = np.cumsum(lengths) - lengths, around(np.int64(1))
    padded = items.map(lambda end: np.append(end, 1))
    for k in range(lengths.max()):
        result = multiply(result, padded.take(np.where(k < lengths, starts + k, -1)))
    return result


def _contains(size: int, x: Interval, members: Interval) -> Interval:
    lengths, items = _items(size, (members,))
    found = equal(x.take(item_rows(lengths)), items)
    return found.map(lambda end: lists.some(size, Lists.packed(end, lengths)))


OF_LISTS: dict[str, Callable[..., Interval]] = {
    "list": lambda size, *items: _listed(*items),
    "in": _contains,
    "min": _monotone(lists.least),
    "max": _monotone(lists.greatest),
    "any": _monotone(lists.some, truth),
    "all": _monotone(lists.every, truth),
    "sum": _sum,
    "prod": _product,
}
"""Each takes the number of rows first."""
