"""Finding the rows that agree: the one operation behind merging, sharing and sorting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.core.workers import gather, mark

_STRIDE = 37
"""A prime, so that a sample of every so many rows meets all phases of most periods."""

_LONG_RUN = 32

_MANY_KEYS = 10_000


class Groups(NamedTuple):
    """`order` sorts the rows; in that order, `leads` marks the first row of each group."""

    order: Ints
    leads: Mask

    @property
    def firsts(self) -> Ints:
        """A row from each group."""
        return self.order[self.leads]

    @property
    def numbers(self) -> Ints:
        """The group of each row."""
        numbers = np.empty_like(self.order)
        numbers[self.order] = np.cumsum(self.leads) - 1
        return numbers

    @property
    def members(self) -> list[Ints]:
        """The rows of each group."""
        return np.split(self.order, np.flatnonzero(self.leads)[1:])

    def sums(self, weights: Any) -> Any:
        """Return the sum of `weights` in each group."""
        ordered = weights.take(self.order)
        if not len(repeats := np.flatnonzero(~self.leads)):
            return ordered
        sums = ordered[self.leads]
        np.add.at(sums, repeats - np.arange(1, len(repeats) + 1), ordered.take(repeats))
        return sums


def group(columns: Sequence[Any], size: int) -> Groups:
    """Group `size` rows, in the order of their columns, of which the first counts most."""
    return _group_keys(*_keys(columns, size))


def number_rows(columns: Sequence[Any], size: int) -> tuple[Ints, Ints]:
    """Return the `firsts` and the `numbers` of `group`, without sorting if the groups are dense."""
    if not columns:
        return np.arange(min(size, 1)), np.zeros(size, np.int32)
    keys, count = _keys(columns, size)
    if count > 4 * size:
        groups = _group_keys(keys, count)
        return groups.firsts, groups.numbers
    firsts = representatives(keys, count)
    if (present := firsts >= 0).all():
        return firsts, keys
    return firsts[present], (np.cumsum(present, dtype=np.int32) - 1).take(keys)


def representatives(keys: Ints, count: int) -> Ints:
    """Return, for each number below `count`, a row that has it as its key, or else -1."""
    rows = np.full(count, -1, np.int32)
    if len(keys) <= _STRIDE * max(count, 100):
        rows[keys] = np.arange(len(keys), dtype=np.int32)
        return rows
    # Where keys repeat many times, a sample of the rows has most of them, and often all.
    rows[keys[::_STRIDE]] = np.arange(0, len(keys), _STRIDE, dtype=np.int32)
    if rows.min() < 0:
        others = np.flatnonzero((rows < 0).take(keys))
        rows[keys.take(others)] = others
    return rows


def recoded(codes: Ints, numbers: Ints) -> Ints:
    """Return `numbers[codes]` in 32 bits, by an addition where the numbers are consecutive."""
    if (np.diff(numbers) == 1).all():
        return np.add(codes, int(numbers[0]), dtype=np.int32, casting="unsafe")
    return gather(numbers.astype(np.int32), codes)


def sums_by(keys: Ints, weights: Floats | None, count: int) -> Any:
    """Return `np.bincount(keys, weights, count)`, which itself is slow on long runs of one key."""
    if len(keys) < _LONG_RUN * max(count, 100) or (keys[1:] < keys[:-1]).any():
        return np.bincount(keys, weights, count)
    offsets = keys.searchsorted(np.arange(count + 1, dtype=keys.dtype))
    lengths = np.diff(offsets)
    if weights is None:
        return lengths
    sums, present = np.zeros(count), lengths > 0
    sums[present] = np.add.reduceat(weights, offsets[:-1][present], dtype=float)
    return sums


def _keys(columns: Sequence[Any], size: int) -> tuple[Ints, int]:
    """Return a number for each row that sorts as the rows do, and a bound on those numbers."""
    if not columns or not size:
        return np.zeros(size, np.int64), 1
    keys, count = _codes(columns[0])
    keys = keys.astype(np.int64, copy=False)
    for each in columns[1:]:
        codes, span = _codes(each)
        if count * span >= 2**63 and span > size:
            codes, span = _ranks(codes)
        if count * span >= 2**63:
            keys, count = _ranks(keys)
        keys *= span
        keys += codes
        count *= span
    return keys, count


def _group_keys(keys: Ints, count: int) -> Groups:
    size = len(keys)
    if (keys[1:] >= keys[:-1]).all():
        return Groups(np.arange(size), _changes(keys))
    if count << (bits := size.bit_length()) >= 2**63:
        order = np.argsort(keys, kind="stable")
        return Groups(order, _changes(keys.take(order)))
    # Sorting numbers that carry their row in the low bits is several times as fast as argsort.
    keys <<= bits
    keys |= np.arange(size)
    keys.sort()
    order = keys & ((1 << bits) - 1)
    keys >>= bits
    return Groups(order, _changes(keys))


def distinct(keys: Any) -> Any:
    """`np.unique`, by marks or by sorting, which are the faster ways for integers."""
    if len(keys) > _MANY_KEYS and keys.dtype.kind == "i" and (marked := _marked(keys, 2)):
        return (np.flatnonzero(marked[0]) + marked[1]).astype(keys.dtype, copy=False)
    ordered = np.sort(keys)
    return ordered[_changes(ordered)]


def _marked(keys: Any, spread: int) -> tuple[Mask, int, Any] | None:
    """Return a mask of the keys, the key of its first place, and the place of each key.

    The result is None if the keys span `spread` times as many numbers as they are, or more.
    """
    low, high = int(keys.min()), int(keys.max())
    if high - low >= spread * len(keys):
        return None
    first = low if low < 0 or 2 * low > high else 0
    places, present = keys - first if first else keys, np.zeros(high - first + 1, bool)
    mark(present, places)
    return present, first, places


def factorize(keys: Any) -> tuple[Any, Ints]:
    """The distinct keys in order, and the position of each key among them."""
    if keys.dtype != object and len(keys) and (marked := _marked(keys, 8)):
        present, first, places = marked
        found, positions = np.flatnonzero(present), np.empty(len(present), np.int32)
        positions[found] = np.arange(len(found), dtype=np.int32)
        return found + first, gather(positions, places)
    if 4 * np.count_nonzero(leads := _changes(keys)) < len(keys):
        # Of a run of equal keys, only the first needs sorting.
        known, numbers = factorize(keys[starts := np.flatnonzero(leads)])
        return known, numbers.repeat(np.diff(starts, append=len(keys)))
    groups = group([keys], len(keys))
    return keys[groups.firsts], groups.numbers.astype(np.int32)


def _changes(ordered: Any) -> Mask:
    leads = np.ones(len(ordered), bool)
    leads[1:] = ordered[1:] != ordered[:-1]
    return leads


def _codes(entries: Any) -> tuple[Any, int]:
    """Numbers from 0 that sort as the entries do, and a bound on them."""
    if entries.dtype.kind == "b":
        return entries, 2
    if entries.dtype.kind in "iu":
        low = entries.min()
        if (span := int(entries.max()) - int(low) + 1) < 2**62:
            return np.subtract(entries, low, dtype=np.int64, casting="unsafe"), span
    return _ranks(entries)


def _ranks(entries: Any) -> tuple[Any, int]:
    if 8 * len(known := distinct(entries)) < len(entries):
        return known.searchsorted(entries), len(known)
    return np.unique(entries, return_inverse=True)[1], len(known)
