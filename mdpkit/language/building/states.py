"""The states of a finished model, which are expanded once more to tell their rewards apart."""

from __future__ import annotations

from bisect import bisect_right

import numpy as np

from mdpkit import limits
from mdpkit.core.outcomes import Outcomes
from mdpkit.core.types import Ints
from mdpkit.language.building.assembly import assemble
from mdpkit.language.building.expansion import Expander
from mdpkit.language.building.labels import Labels
from mdpkit.language.building.pieces import Moves, Piece
from mdpkit.language.building.steps import self_loops
from mdpkit.language.running.space import Keys

BLOCK = 50_000
"""Transitions whose outcomes are built together: quick, but long beside a batch's fixed cost."""


class States:
    """`keys` leaves out `end`. If the model is to `minimize`, its rewards are costs."""

    def __init__(self, expander: Expander, keys: Keys, has_end: bool, minimize: bool) -> None:
        self.world = expander.world
        self.keys = keys
        self.has_end = has_end
        self._terminal = expander.terminal
        self._minimize = minimize

    def whole(self, pieces: list[Piece]) -> Piece:
        """The pieces of all `keys` as one, with `end`. This empties `pieces`."""
        keys, world = self.keys, self.world
        with world.running():
            if self.has_end:
                end, first = world.space.keys([world.space.size]), np.zeros(1, np.intp)
                loop = self_loops(end, itemized=pieces[0].earned is not None)
                moves = Moves(first, first, Labels(len(world.program.actions)), loop)
                pieces.append(Piece.of(end, np.ones(1, bool), [moves]))
                keys = np.append(keys, end)
            return assemble(keys, pieces)

    def outcomes(self) -> Outcomes:
        whole = self.whole(self.itemized(self.keys))
        return self.table(whole, whole.targets)

    def itemized(self, keys: Keys) -> list[Piece]:
        pieces, count = [], 0
        for piece, *_ in Expander(self.world, self._terminal, itemized=True).expand(keys):
            pieces.append(piece)
            count += len(piece.targets)
            limits.TRANSITIONS.check(count, "with each reward told apart, the model")
        return pieces

    def table(self, piece: Piece, next_states: Ints) -> Outcomes:
        outcomes = Outcomes(piece.indptr, next_states, piece.chances, np.asarray(piece.earned))
        return outcomes.negated() if self._minimize else outcomes


class Sampler:
    """Draws as the table of all outcomes would, but builds only the blocks that it needs."""

    def __init__(self, states: States, whole: Piece) -> None:
        self._states = states
        edges = whole.edges[: len(states.keys)]
        firsts = np.flatnonzero(np.diff(edges // BLOCK, prepend=-1))
        self._first_states = np.append(firsts, len(states.keys))
        self._first_pairs = whole.offsets[self._first_states].tolist()
        self._blocks: dict[int, list[Outcomes]] = {}

    def __call__(self, pair: int, uniform: float) -> tuple[int, float]:
        block = bisect_right(self._first_pairs, pair) - 1
        if block == len(self._first_pairs) - 1:
            return len(self._states.keys), 0.0
        if block not in self._blocks:
            self._blocks[block] = self._build(block)
        pair -= self._first_pairs[block]
        for table in self._blocks[block]:
            if pair < len(table.offsets) - 1:
                break
            pair -= len(table.offsets) - 1
        return table.sample(pair, uniform)

    def _build(self, block: int) -> list[Outcomes]:
        states = self._states
        pieces = states.itemized(states.keys[slice(*self._first_states[block : block + 2])])
        # The key of `end` is the largest, so it falls just past the others.
        numbers = (states.keys.searchsorted(piece.successors).astype(np.int32) for piece in pieces)
        return [states.table(p, n.take(p.targets)) for p, n in zip(pieces, numbers, strict=True)]
