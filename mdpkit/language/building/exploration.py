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
from mdpkit.language.building.guessing import Rays, Repeats
from mdpkit.language.building.keysets import KeySet, positions, union
from mdpkit.language.building.pieces import Piece
from mdpkit.language.running.grouping import distinct
from mdpkit.language.running.space import Keys

_ROUND = 4000
"""The fixed cost of one action in a round, in transitions that could be built in that time."""

_ROUNDS_AFTER_A_FAULT = 50
"""The search goes on a little after the first fault, to report others with it."""


class Exploration:
    """`pieces` holds, for each world, all states that any of them can reach from the `roots`."""

    def __init__(self, expanders: Sequence[Expander], roots: Keys) -> None:
        self.expanders = expanders
        self.pieces: list[list[Piece]] = [[] for _ in expanders]
        self.faulty: list[Faulty] = []
        self.reaches_end = False
        self._space = expanders[0].world.space
        self._round_cost = _ROUND * (len(expanders[0].world.program.actions) + 3)
        self._seen = KeySet()
        self._rays, self._repeats = Rays(), Repeats(self._seen)
        self._rounds = self._pairs = self._transitions = 0
        self._most_guesses = limits.STATES.value
        frontier, patience = roots, _ROUNDS_AFTER_A_FAULT * self._round_cost
        while len(frontier) and patience > 0:
            limits.STATES.check(self._seen.size + len(frontier), "the model")
            spent = self._spent
            frontier = self._round(frontier, self._guess(frontier))
            patience -= self._spent - spent if self.faulty else 0
        # They hold on to the last pieces, which should be freed as they are assembled.
        del self._rays, self._repeats, self._seen

    @property
    def _spent(self) -> int:
        return self._round_cost * self._rounds + self._transitions

    def _guess(self, frontier: Keys) -> Keys:
        size, seen = self._space.size, self._seen
        degree = self._transitions / seen.size if seen.size else 8
        unknown = size - seen.size - len(frontier)
        # One state past the limit is enough to refuse the model.
        most = min(self._most_guesses, limits.STATES.value + 1 - seen.size - len(frontier))
        # The whole box, once that costs no more than the search so far.
        if 0 < unknown <= most and unknown * degree <= self._spent + self._round_cost:
            return seen.new(np.arange(size))
        ahead = self._repeats.guess(frontier) if unknown else frontier[:0]
        if unknown and not len(ahead) and len(frontier) * degree < self._round_cost:
            ahead = self._rays.guess(frontier)
        if not len(ahead):
            return ahead
        return seen.new(distinct(ahead[(ahead >= 0) & (ahead < size)]))[:most]

    def _round(self, frontier: Keys, guesses: Keys) -> Keys:
        """Add the frontier and the guesses that it leads to, and give the next frontier."""
        batch = union([frontier, guesses]) if len(guesses) else frontier
        guessed = len(batch) - len(frontier)
        try:
            worlds, faulty = self._expand(batch)
        except LimitError:
            if not guessed:
                raise
            # The state that is past a limit may be one that cannot be reached.
            self._most_guesses = guessed // 64
            return self._round(frontier, guesses[:0])
        if guessed:
            reached = np.zeros(len(batch), bool)
            reached[graph.search(batch, worlds, positions(batch, frontier))[0]] = True
            worlds, batch = [_select(pieces, reached) for pieces in worlds], batch[reached]
            faulty = [f._replace(keys=f.keys[positions(batch, f.keys) >= 0]) for f in faulty]
        self._keep(batch, worlds, faulty)
        pieces = [piece for pieces in worlds for piece in pieces]
        self._rays.learn(pieces, guessed, len(batch) - len(frontier))
        self._repeats.learn(batch, guessed, len(batch) - len(frontier))
        following = self._seen.new(union(piece.successors for piece in pieces))
        if len(following) and following[-1] == self._space.size:
            self.reaches_end = True
            return following[:-1]
        return following

    def _expand(self, batch: Keys) -> tuple[list[list[Piece]], list[Faulty]]:
        worlds: list[list[Piece]] = []
        faulty = []
        for expander in self.expanders:
            worlds.append([])
            states, pairs, transitions = self._seen.size, self._pairs, self._transitions
            for piece, found, _ in expander.expand(batch):
                worlds[-1].append(piece)
                faulty += found
                states += len(piece.keys)
                pairs += len(piece.rewards)
                transitions += len(piece.targets)
                limits.PAIRS.check(pairs, "the model")
                limits.TRANSITIONS.check(transitions, "the model")
                share = None if self._rounds else states / len(batch)
                progress.report(f"compiling: {states:,} states", share)
        return worlds, faulty

    def _keep(self, keys: Keys, worlds: list[list[Piece]], faulty: list[Faulty]) -> None:
        self._seen.add(keys)
        limits.STATES.check(self._seen.size, "the model")
        self._rounds += 1
        self._pairs += sum(len(piece.rewards) for piece in worlds[0])
        self._transitions += sum(len(piece.targets) for piece in worlds[0])
        self.faulty += [each for each in faulty if len(each.keys)]
        for known, pieces in zip(self.pieces, worlds, strict=True):
            known += pieces


def _select(pieces: Sequence[Piece], mask: Mask) -> list[Piece]:
    parts = np.split(mask, np.cumsum([len(piece.keys) for piece in pieces])[:-1])
    return [piece.select(part) for piece, part in zip(pieces, parts, strict=True) if part.any()]
