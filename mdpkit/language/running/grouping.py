"""Finding the rows that agree: the one operation behind merging, sharing and sorting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mdpkit.core.types import Ints, Mask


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
        ordered = weights.take(self.order)
        return ordered if self.leads.all() else np.bincount(np.cumsum(self.leads), ordered)[1:]


def group(columns: Sequence[Any], size: int) -> Groups:
    """Group `size` rows, in the order of their columns, of which the first counts most."""
    keys, count = np.zeros(size, np.int64), 1
    for each in columns if size else ():
        codes, span = _codes(each)
        if count * span >= 2**63 and span > size:
            codes, span = _ranks(codes)
        if count * span >= 2**63:
            keys, count = _ranks(keys)
        keys *= span
        keys += codes
        count *= span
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
    """`np.unique`, by sorting, which is the faster way for integers."""
    ordered = np.sort(keys)
    return ordered[_changes(ordered)]


def factorize(keys: Any) -> tuple[Any, Ints]:
    """The distinct keys in order, and the position of each key among them."""
    if keys.dtype != object and len(keys):
        low, high = int(keys.min()), int(keys.max())
        if high - low < 8 * len(keys):
            offsets, present = keys - low, np.zeros(high - low + 1, bool)
            present[offsets] = True
            positions = np.cumsum(present, dtype=np.int32) - 1
            return np.flatnonzero(present) + low, positions.take(offsets)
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
            return (entries - low).astype(np.int64, copy=False), span
    return _ranks(entries)


def _ranks(entries: Any) -> tuple[Any, int]:
    known, ranks = np.unique(entries, return_inverse=True)
    return ranks, len(known)
