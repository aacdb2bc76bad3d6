"""Guessing which states come next, when the frontier is too narrow to fill a batch.

A guess is any array of numbers. A wrong one costs time, and never changes the model.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mdpkit.language.building.keysets import KeySet, positions
from mdpkit.language.building.pieces import Piece
from mdpkit.language.running.space import Keys

_MOST = 1 << 21


class Rays:
    """Each state of the frontier goes straight on, as in a queue that fills."""

    def __init__(self) -> None:
        self._pieces: Sequence[Piece] = ()
        self._allowance = 256
        self._pause, self._next_pause = 0, 1

    def guess(self, frontier: Keys) -> Keys:
        self._pause -= 1
        if self._pause > 0 or not self._pieces:
            return frontier[:0]
        steps = np.arange(1, max(self._allowance // len(frontier), 2) + 1)
        return (frontier[:, None] + self._strides(frontier)[:, None] * steps).ravel()

    def learn(self, pieces: Sequence[Piece], guessed: int, hits: int) -> None:
        """After a round. The more often guesses fail, the longer the pause before the next."""
        self._pieces = pieces
        if guessed:
            self._allowance = min(max(4 * hits, 256), _MOST)
            self._pause = 0 if 2 * hits > guessed else self._next_pause
            self._next_pause = 2 * self._pause or 1

    def _strides(self, frontier: Keys) -> Keys:
        """By how much the key grew on a step into each state of the frontier."""
        strides = np.zeros_like(frontier)
        for piece in self._pieces:
            places = positions(frontier, piece.successors)
            if (leaves := places >= 0).any():
                entries = np.flatnonzero(leaves.take(piece.targets))
                sources = piece.keys[piece.edges.searchsorted(entries, side="right") - 1]
                targets = piece.targets[entries]
                strides[places[targets]] = piece.successors[targets] - sources
        return strides


class Repeats:
    """The states repeat further on, as where a counter runs and all else goes round in circles."""

    def __init__(self, seen: KeySet) -> None:
        self._seen = seen
        self._recent: list[Keys] = []
        self._patience = 16
        self._period: int | None = None
        self._allowance = 0

    def guess(self, frontier: Keys) -> Keys:
        is_slow = len(self._recent) >= self._patience and len(self._recent[-1]) < _MOST // 32
        if self._period is None and is_slow:
            self._period = self._find_period(frontier)
            self._patience *= 2
            self._allowance = 0
        if self._period is None:
            return frontier[:0]
        layer = self._seen.new(np.concatenate(self._recent) + self._period)
        self._recent = []
        copies = np.arange(max(self._allowance // max(len(layer), 1), 2)).astype(layer.dtype)
        return (copies[:, None] * self._period + layer).ravel()  # type: ignore[no-any-return]

    def learn(self, reached: Keys, guessed: int, hits: int) -> None:
        self._recent.append(reached)
        if self._period is not None and 2 * hits > guessed:
            self._allowance, self._patience = min(4 * hits, _MOST), 16
        else:
            self._period = None

    def _find_period(self, frontier: Keys) -> int | None:
        """A shift that takes every one of a sample of the latest states back to a known state."""
        rounds = self._recent[-self._patience :]
        earlier, latest = (
            np.concatenate(part)[-_MOST // 32 :]
            for part in (rounds[: len(rounds) // 2], rounds[-len(rounds) // 4 :])
        )
        shifts = frontier[len(frontier) // 2] - earlier
        for count in 1, 2, 5, 11, 47, 251:
            sample = latest[np.arange(1, 2 * count, 2) * len(latest) // (2 * count)]
            shifts = shifts[-_MOST // 32 // count :]
            known = self._seen.has((sample[:, None] - shifts).ravel())
            shifts = shifts[known.reshape(count, len(shifts)).all(axis=0)]
        self._recent = rounds if len(shifts) else []
        return int(shifts[len(shifts) // 2]) if len(shifts) else None
