"""This module indexes, compares and reduces lists, ranges and sets. `size` counts the rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from mdpkit.core.grouping import group
from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Ints
from mdpkit.language.evaluation import arithmetic
from mdpkit.language.evaluation.arithmetic import integer, number, truth
from mdpkit.language.evaluation.constructors import fixed, unpack
from mdpkit.language.evaluation.faults import Fault, blaming
from mdpkit.language.evaluation.values import (
    Lists,
    Value,
    as_powers_if,
    column,
    columns_of,
    common_type,
    interleave,
    is_list,
    item_rows,
    length,
    require,
    spread,
    take,
)

_SHORT = 64
"""Up to this length, a list is worked on item by item."""


def _position(items: Value, index: Value) -> Value:
    count, index = length(items), integer(index, "an index")
    message = "the index {} is outside this list of {}"
    require((index >= 0) & (index < count), message, index, count, help="indices count from 0")
    return index


def item(items: Value, index: Value) -> Value:
    index = _position(items, index)
    if isinstance(items, Lists):
        return items.items(items.starts + index)
    if not isinstance(index, np.ndarray):
        return items[index]
    if len(items) <= 4:
        picked = items[index[0]]
        for position, each in enumerate(items):
            picked = picked if position == index[0] else select(index == position, each, picked)
        return picked
    rows = group([index], len(index)).members
    return interleave([take(items[index[each[0]]], each) for each in rows], rows)


def replace(items: Value, index: Value, new: Value) -> Value:
    """Return the list with `new` at `index`."""
    index, old = _position(items, index), fixed(items)
    if not isinstance(index, np.ndarray):
        return (*old[:index], new, *old[index + 1 :])
    return tuple(select(index == k, new, each) for k, each in enumerate(old))


def select(mask: Any, then: Value, otherwise: Value) -> Value:
    """Return `then` in the rows of `mask`, and `otherwise` in the others."""
    count = np.count_nonzero(mask)
    if count in (0, len(mask)):
        return then if count else otherwise
    if is_list(then) or is_list(otherwise):
        sides = np.flatnonzero(mask), np.flatnonzero(~mask)
        return interleave([take(then, sides[0]), take(otherwise, sides[1])], sides)
    dtype = common_type([then, otherwise])
    sides = then.astype(dtype, copy=False), otherwise.astype(dtype, copy=False)
    return as_powers_if((then, otherwise), np.where(mask, *sides))


def _comparable(value: Value) -> Value:
    """Names become integers that are below all those in use."""
    return value.view(np.int64) if value.dtype.kind == "u" else value


def equal(size: int, left: Value, right: Value) -> Value:
    if not (is_list(left) or is_list(right)):
        return _comparable(left) == _comparable(right)
    if not (is_list(left) and is_list(right)):
        raise Fault("this compares {} with {}, but only one is a list", *take((left, right), 0))
    if isinstance(left, tuple) and isinstance(right, tuple):
        same = (equal(size, *sides) for sides in zip(left, right, strict=False))
        return reduce(np.logical_and, same, np.bool_(len(left) == len(right)))
    same = column(length(left) == length(right), size)
    rows = np.flatnonzero(same)
    (lengths, ours), (_, theirs) = (spread(take(side, rows), len(rows)) for side in (left, right))
    if len(owner := rows[item_rows(lengths)]):
        with blaming(owner):
            same[owner[~column(equal(len(owner), ours, theirs), len(owner))]] = False
    return same


def between(value: Value, low: Value, high: Value) -> Value:
    value = number(value if is_list(value) else _comparable(value))
    return (number(low) <= value) & (value <= number(high))


def contains(size: int, value: Value, items: Value) -> Value:
    if isinstance(items, Lists) and items.pool is None:
        return between(value, items.starts, items.starts + (items.lengths - 1))
    if (short := unpack(items, _SHORT)) is not None:
        return reduce(np.logical_or, (equal(size, value, each) for each in short), np.False_)
    if not columns_of(items) and not is_list(value) and not is_list(pool := spread(items, 1)[1]):
        return np.isin(_comparable(value), _comparable(pool))[()]
    lengths, pool = spread(items, size)
    owner, found = item_rows(lengths), np.zeros(size, bool)
    if len(owner):
        with blaming(owner):
            found[owner[column(equal(len(owner), take(value, owner), pool), len(owner))]] = True
    return found


def _reduction(
    fold: Callable[..., Value], check: Callable[[Value], Value], in_bulk: Callable[..., Value]
) -> Callable[..., Value]:
    """Return a function of several values or of one list.

    `in_bulk` folds each row's run of a column.
    """

    def reduced(size: int, *arguments: Value) -> Value:
        short = arguments if len(arguments) > 1 else unpack(arguments[0], _SHORT)
        if short is not None:
            return fold(*map(check, short))
        rows = size if columns_of(arguments[0]) else 1
        lengths, pool = spread(arguments[0], rows)
        filled, empty = np.flatnonzero(lengths), np.flatnonzero(lengths == 0)
        with blaming(item_rows(lengths)):
            entries = column(check(pool), int(lengths.sum()))
        with blaming(filled):
            result = in_bulk(entries, (np.cumsum(lengths) - lengths)[filled], lengths[filled])
        if len(empty):
            with blaming(empty):
                result = interleave([result, fold()], [filled, empty])
        return result if rows == size else result[0]

    return reduced


def _in_bulk(operation: np.ufunc) -> Callable[..., Value]:
    return lambda entries, starts, _: operation.reduceat(entries, starts)


def _sums(entries: Any, starts: Ints, lengths: Ints) -> Value:
    if entries.dtype.kind == "f":
        error = np.add.reduceat(abs(entries) * (EPSILON / 2), starts) * lengths
        return arithmetic.without_noise(arithmetic.finite(np.add.reduceat(entries, starts)), error)
    if arithmetic.magnitude(entries) * len(entries) < 2**63:
        return np.add.reduceat(entries, starts)
    return arithmetic.fitted(np.add.reduceat(entries.astype(object), starts))


def _products(entries: Any, starts: Ints, _: Ints) -> Value:
    real = arithmetic.finite(np.multiply.reduceat(entries.astype(np.float64), starts))
    if entries.dtype.kind == "f":
        return real
    require(abs(real) < 2**63, "integer overflow: this product does not fit in 64 bits")
    return np.multiply.reduceat(entries, starts)


def _extreme(operation: np.ufunc) -> Callable[..., Value]:
    def fold(*values: Value) -> Value:
        require(bool(values), "an empty list has no least or greatest item")
        return reduce(operation, values)

    return _reduction(fold, number, _in_bulk(operation))


def _logical(operation: np.ufunc) -> Callable[..., Value]:
    def fold(*values: Value) -> Value:
        return reduce(operation, values, np.bool_(operation.identity))

    return _reduction(fold, truth, _in_bulk(operation))


total = _reduction(arithmetic.add, number, _sums)
product = _reduction(arithmetic.multiply, number, _products)
least, greatest = _extreme(np.minimum), _extreme(np.maximum)
some, every = _logical(np.logical_or), _logical(np.logical_and)
