"""The search for the reachable states.

Level by level, a long thin model would spend all its time in Python. So a round also expands
states that are only *guessed* to be reachable, and keeps those that then prove to be.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mdpkit import limits
from mdpkit.core import progress
from mdpkit.core.types import Mask
from mdpkit.errors import LimitError
from mdpkit.language.building import graph
from mdpkit.language.building.expansion import Expander, Faulty
from mdpkit.language.building.keysets import KeySet, positions, union
from mdpkit.language.building.pieces import Piece
from mdpkit.language.running.grouping import distinct
from mdpkit.language.running.space import Keys

_ROUND = 20_000
"""The fixed cost of a round, as the number of transitions that could be built in that time."""

_ENOUGH_FOR_AN_ERROR = 200_000
"""Once there is a fault, the search only goes on, to find others, while it has fewer states."""


class Exploration:
    """`pieces` holds, for each world, all states that any of them can reach from the `roots`."""

    def __init__(self, expanders: Sequence[Expander], roots: Keys) -> None:
        self.pieces: list[list[Piece]] = [[] for _ in expanders]
        self.faulty: list[Faulty] = []
        self.reaches_end = False
        self._expanders = expanders
        self._space = expanders[0].world.space
        self._seen = KeySet()
        self._rounds = self._pairs = self._transitions = self._hits = 0
        self._most_guesses = limits.STATES.value
        frontier, strides = roots, None
        while len(frontier) and not (self.faulty and self._seen.size > _ENOUGH_FOR_AN_ERROR):
            limits.STATES.check(self._seen.size + len(frontier), "the model")
            frontier, strides = self._advance(self._round(frontier, self._guess(frontier, strides)))

    def _round(self, frontier: Keys, guesses: Keys) -> list[Piece]:
        self._rounds += 1
        batch = union([frontier, guesses]) if len(guesses) else frontier
        try:
            worlds, faulty = self._expand(batch)
        except LimitError:
            if len(batch) == len(frontier):
                raise
            # The state that is past a limit may be one that cannot be reached.
            self._most_guesses = len(guesses) // 64
            return self._round(frontier, guesses[:0])
        if len(batch) > len(frontier):
            reached = np.zeros(len(batch), bool)
            reached[graph.search(batch, worlds, positions(batch, frontier))[0]] = True
            if not reached.all():
                worlds = [_select(pieces, reached) for pieces in worlds]
                batch = batch[reached]
                faulty = [f._replace(keys=f.keys[positions(batch, f.keys) >= 0]) for f in faulty]
        self._hits = len(batch)
        self._seen.add(batch)
        limits.STATES.check(self._seen.size, "the model")
        self.faulty += [each for each in faulty if len(each.keys)]
        self._pairs += sum(len(piece.rewards) for piece in worlds[0])
        self._transitions += sum(len(piece.targets) for piece in worlds[0])
        for known, pieces in zip(self.pieces, worlds, strict=True):
            known += pieces
        return [piece for pieces in worlds for piece in pieces]

    def _expand(self, batch: Keys) -> tuple[list[list[Piece]], list[Faulty]]:
        worlds: list[list[Piece]] = []
        faulty = []
        for expander in self._expanders:
            worlds.append([])
            states, pairs, transitions = self._seen.size, self._pairs, self._transitions
            for piece, found, _ in expander.expand(batch):
                worlds[-1].append(piece)
                faulty += found
                limits.PAIRS.check(pairs := pairs + len(piece.rewards), "the model")
                limits.TRANSITIONS.check(
                    transitions := transitions + len(piece.targets), "the model"
                )
                states += len(piece.keys)
                share = (states - self._seen.size) / len(batch) if len(batch) > states / 2 else None
                progress.report(f"compiling: {states:,} states", share)
        return worlds, faulty

    def _advance(self, pieces: list[Piece]) -> tuple[Keys, Keys | None]:
        """The next frontier and, if it is narrow, by how much each key grew on the way there."""
        frontier = self._seen.new(union(piece.successors for piece in pieces))
        if len(frontier) and frontier[-1] == self._space.size:
            self.reaches_end, frontier = True, frontier[:-1]
        if not len(frontier) or len(frontier) * self._degree() > _ROUND:
            return frontier, None
        strides = np.zeros_like(frontier)
        for piece in pieces:
            places = positions(frontier, piece.successors)
            if (leaves := places >= 0).any():
                entries = np.flatnonzero(leaves.take(piece.targets))
                sources = piece.keys[piece.edges.searchsorted(entries, side="right") - 1]
                targets = piece.targets[entries]
                strides[places[targets]] = piece.successors[targets] - sources
        return frontier, strides

    def _degree(self) -> float:
        return self._transitions / self._seen.size if self._seen.size else 8

    def _guess(self, frontier: Keys, strides: Keys | None) -> Keys:
        """The whole box if that costs no more than the search so far; else, straight on."""
        unknown = self._space.size - self._seen.size - len(frontier)
        spent = _ROUND * (self._rounds + 1) + self._transitions
        if 0 < unknown <= self._most_guesses and unknown * self._degree() <= spent:
            return self._seen.new(np.arange(self._space.size))
        wanted = min(max(4 * self._hits, 256), self._most_guesses, 1 << 21)
        if strides is None or not (steps := wanted // len(frontier)):
            return frontier[:0]
        ahead = (frontier[:, None] + strides[:, None] * np.arange(1, steps + 1)).ravel()
        return self._seen.new(distinct(ahead[(ahead >= 0) & (ahead < self._space.size)]))


def _select(pieces: Sequence[Piece], mask: Mask) -> list[Piece]:
    parts = np.split(mask, np.cumsum([len(piece.keys) for piece in pieces])[:-1])
    return [piece.select(part) for piece, part in zip(pieces, parts, strict=True) if part.any()]
