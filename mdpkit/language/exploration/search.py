"""The search for the reachable states.

Level by level, a long thin model would spend all its time in Python. So a round also expands
states that are only *guessed* to be reachable, and keeps those that then prove to be.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from mdpkit import limits
from mdpkit.core import progress
from mdpkit.core.grouping import distinct
from mdpkit.core.types import Mask
from mdpkit.errors import LimitError
from mdpkit.language.evaluation.space import Keys
from mdpkit.language.exploration import estimates
from mdpkit.language.exploration.expansion import Faulty
from mdpkit.language.exploration.guessing import Rays, Repeats
from mdpkit.language.exploration.keysets import KeySet, positions, union
from mdpkit.language.exploration.pieces import FlatExpander, Piece, reached
from mdpkit.language.exploration.sizes import Size

_ROUND = 4000
"""The fixed cost of one action in a round, in transitions that could be built in that time."""

_ROUNDS_AFTER_A_FAULT = 50
"""The search goes on a little after the first fault, to report others with it."""


class Exploration:
    """`pieces` holds, for each world, all states that any of them can reach from the `roots`.

    Their sorted `keys` end with that of the state `end`, if a step can stop.
    """

    def __init__(self, expanders: Sequence[FlatExpander], roots: Keys) -> None:
        self.expanders = expanders
        self.pieces: list[list[Piece]] = [[] for _ in expanders]
        self.faulty: list[Faulty] = []
        self._reaches_end = False
        self._space = expanders[0].world.space
        self._round_cost = _ROUND * (len(expanders[0].world.program.actions) + 3)
        self._seen, self._size, self._rounds = KeySet(self._space.size), Size(), 0
        self._rays, self._repeats = Rays(), Repeats(self._seen)
        self._most_guesses = limits.STATES.value
        self._search(roots)
        # They hold on to the last pieces, which should be freed as they are assembled.
        del self._rays, self._repeats, self._seen
        if self._reaches_end:
            end = self._space.keys([self._space.size])
            for pieces, expander in zip(self.pieces, expanders, strict=True):
                pieces += (piece for piece, _ in expander.expand(end))
        self.keys = np.sort(np.concatenate([piece.keys for piece in self.pieces[0]]), kind="stable")

    def _search(self, frontier: Keys) -> None:
        patience = _ROUNDS_AFTER_A_FAULT * self._round_cost
        next_probe = max(limits.STATES.value // 32, _ROUND)
        while len(frontier) and patience > 0:
            self._size.plus([Size(len(frontier))]).check(self.expanders[0])
            if self._size.states > next_probe and self._space.size > limits.STATES.value:
                next_probe *= 2
                self._probe(frontier)
            spent = self._spent
            frontier = self._round(frontier, self._guess(frontier))
            patience -= self._spent - spent if self.faulty else 0

    @property
    def _spent(self) -> int:
        return self._round_cost * self._rounds + self._size.transitions

    def _probe(self, frontier: Keys) -> None:
        """Refuse the model if an estimate shows that it has too many states."""
        expander, effort, estimate = self.expanders[0], 4 * self._size.states, 0
        # A state that is past a limit may be one that cannot be reached.
        with suppress(LimitError):
            estimate = estimates.by_paths(expander, frontier, self._seen, self._rays, effort)
            if not estimate and 4 * len(frontier) > self._size.states:
                estimate = estimates.by_walks(expander, frontier, effort)
        Size(estimate).check(expander, is_estimate=True)

    def _guess(self, frontier: Keys) -> Keys:
        box, (states, _, transitions) = self._space.size, self._size
        degree = max(transitions / states, 1) if states else 8
        unknown = box - states - len(frontier)
        # The whole box, once that costs no more than the search so far.
        is_due = 0 < unknown <= min(self._most_guesses, (self._spent + self._round_cost) / degree)
        if is_due and self._size.would_fit(box):
            return self._seen.new(np.arange(box))
        ahead = self._repeats.guess(frontier) if unknown else frontier[:0]
        if unknown and not len(ahead) and len(frontier) * degree < self._round_cost:
            ahead = self._rays.guess(frontier)
        if not len(ahead):
            return ahead
        # One state past the limit is enough to refuse the model.
        most = min(self._most_guesses, limits.STATES.value + 1 - states - len(frontier))
        return self._seen.new(distinct(ahead[(ahead >= 0) & (ahead < box)]))[:most]

    def _round(self, frontier: Keys, guesses: Keys) -> Keys:
        """Add the frontier and the guesses that it leads to, and give the next frontier."""
        self._size.check_estimate(self.expanders[0], frontier)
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
            kept = reached(batch, worlds, frontier)
            worlds, batch = [_select(pieces, kept) for pieces in worlds], batch[kept]
            faulty = [f._replace(keys=f.keys[positions(batch, f.keys) >= 0]) for f in faulty]
        self._keep(batch, worlds, faulty)
        pieces = [piece for pieces in worlds for piece in pieces]
        hits = len(batch) - len(frontier)
        self._rays.learn(pieces, guessed, hits)
        self._repeats.learn(batch, guessed, hits)
        following = self._seen.new(union(piece.successors for piece in pieces))
        if len(following) and following[-1] == self._space.size:
            self._reaches_end = True
            return following[:-1]
        return following

    def _expand(self, batch: Keys) -> tuple[list[list[Piece]], list[Faulty]]:
        worlds: list[list[Piece]] = []
        faulty = []
        for expander in self.expanders:
            pieces: list[Piece] = []
            size = self._size
            for piece, found in expander.expand(batch):
                size = size.plus([piece.size])
                size.check(expander)
                pieces.append(piece)
                faulty += found
                share = None if self._rounds else size.states / len(batch)
                progress.report(f"compiling: {size.states:,} states", share)
            worlds.append(pieces)
        return worlds, faulty

    def _keep(self, keys: Keys, worlds: list[list[Piece]], faulty: list[Faulty]) -> None:
        self._seen.add(keys)
        self._rounds += 1
        self._size = self._size.plus(piece.size for piece in worlds[0])
        self.faulty += [each for each in faulty if len(each.keys)]
        for known, pieces in zip(self.pieces, worlds, strict=True):
            known += pieces


def _select(pieces: Sequence[Piece], mask: Mask) -> list[Piece]:
    parts = np.split(mask, np.cumsum([len(piece.keys) for piece in pieces])[:-1])
    return [piece.select(part) for piece, part in zip(pieces, parts, strict=True) if part.any()]
