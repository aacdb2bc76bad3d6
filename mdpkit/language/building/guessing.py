"""Guessing which states come next, when the frontier is too narrow to fill a batch."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mdpkit.language.building.keysets import positions
from mdpkit.language.building.pieces import Piece
from mdpkit.language.running.space import Keys

_FEWEST, _MOST = 256, 1 << 21


class Guesser:
    """Two ways to guess, which take turns whenever one stops gaining.

    Either each state of the frontier goes straight on, as in a queue that fills, or the latest
    stretch of the search repeats further on, as in a cycle of phases that moves a counter.
    """

    def __init__(self) -> None:
        self._pieces: Sequence[Piece] = ()
        self._reached = 0
        self._repeats = False
        self._stretch: list[Keys] = []
        self._stretch_size = 0
        self._stretch_start = 0

    def learn(self, frontier: Keys, reached: Keys, pieces: Sequence[Piece]) -> None:
        """Take in a round: where it set out, and the states that it added, with their pieces."""
        self._repeats ^= len(reached) < 2 * self._reached
        self._pieces, self._reached = pieces, len(reached)
        if not self._stretch or self._stretch_size + len(reached) > self._allowance:
            self._stretch, self._stretch_size, self._stretch_start = [], 0, int(frontier[-1])
        self._stretch.append(reached)
        self._stretch_size += len(reached)

    def guess(self, frontier: Keys) -> Keys:
        """Numbers in any order, of which some may be no keys at all."""
        if not self._pieces:
            return frontier[:0]
        if self._repeats:
            keys, strides = np.concatenate(self._stretch), frontier[-1:] - self._stretch_start
        else:
            keys, strides = frontier, self._strides(frontier)
        steps = np.arange(1, self._allowance // len(keys) + 1)
        return (keys[:, None] + strides[:, None] * steps).ravel()  # type: ignore[no-any-return]

    @property
    def _allowance(self) -> int:
        return min(max(4 * self._reached, _FEWEST), _MOST)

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
