"""Sets of states, as sorted arrays of their keys."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from mdpkit.core.grouping import distinct
from mdpkit.core.types import Ints, Mask
from mdpkit.language.evaluation.space import Keys


def union(parts: Iterable[Keys]) -> Keys:
    return distinct(np.concatenate(list(parts)))  # type: ignore[no-any-return]


def positions(keys: Keys, wanted: Keys) -> Ints:
    """Where each of `wanted` is in the sorted `keys`, or -1."""
    first = 0
    if len(wanted) > 1000 and keys.dtype != object:
        low, high = int(wanted.min()), int(wanted.max())
        first, stop = keys.searchsorted([low, high + 1]).tolist()
        keys = keys[first:stop]
        if stop - first == high - low + 1:
            return np.asarray(wanted - (low - first), np.int32)
        if np.array_equal(keys, wanted):
            return np.arange(first, stop, dtype=np.int32)
        # A table of the whole stretch beats bisection, unless it is mostly gaps or unasked for.
        spread = 8 if (wanted[1:] >= wanted[:-1]).all() else 32
        if high - low < spread * len(wanted) and len(keys) < 8 * len(wanted):
            table = np.full(high - low + 1, -1, np.int32)
            table[keys - low] = np.arange(first, stop, dtype=np.int32)
            return table.take(wanted - low)
    if not len(keys):
        return np.full(len(wanted), -1, np.int32)
    places = keys.searchsorted(wanted)
    found = keys.take(places, mode="clip") == wanted
    return np.where(found, places + first, -1).astype(np.int32)


class KeySet:
    """Keys below `bound`, in a mask once that takes not much more memory than they do.

    Until then they lie in sorted runs, each at least four times the next, so that a small addition
    costs little.
    """

    def __init__(self, bound: int) -> None:
        self._bound = bound
        self._runs: list[Keys] = []
        self._mask: Mask | None = None

    def add(self, keys: Keys) -> None:
        """`keys` are sorted, and new."""
        if self._mask is not None:
            self._mask[keys] = True
            return
        while self._runs and len(self._runs[-1]) < 4 * len(keys):
            keys = np.sort(np.concatenate([self._runs.pop(), keys]), kind="stable")
        self._runs.append(keys)
        if self._bound < 64 * len(self._runs[0]) + 100_000:
            self._mask = np.zeros(self._bound, bool)
            while self._runs:
                self._mask[self._runs.pop()] = True

    def has(self, keys: Keys) -> Mask:
        """`keys` may be any numbers."""
        if self._mask is not None:
            return self._mask.take(keys, mode="clip") & (keys >= 0) & (keys < self._bound)
        found = np.zeros(len(keys), bool)
        for run in self._runs:
            found |= positions(run, keys) >= 0
        return found

    def new(self, keys: Keys) -> Keys:
        """Those of `keys` that are not in the set."""
        for run in reversed(self._runs):
            keys = keys[positions(run, keys) < 0]
        return keys if self._mask is None else keys[~self.has(keys)]
