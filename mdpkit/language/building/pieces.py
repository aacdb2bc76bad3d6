"""The pairs and transitions of some states, before the states have their final numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mdpkit import limits
from mdpkit.core.rows import members, offsets_of
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.language.building.labels import Labels
from mdpkit.language.building.steps import Stepped
from mdpkit.language.running import arithmetic, budget
from mdpkit.language.running.grouping import factorize
from mdpkit.language.running.space import Keys


class Moves(NamedTuple):
    """The pairs of one action: the row of each one's state, and its place in `labels`."""

    states: Ints
    codes: Ints
    labels: Labels
    stepped: Stepped


class Piece(NamedTuple):
    """The states `keys`, in order, stored as in an `MDP`; `targets` count within `successors`."""

    keys: Keys
    terminal: Mask
    offsets: Ints
    codes: Ints
    labels: list[Labels]
    rewards: Floats
    indptr: Ints
    targets: Ints
    successors: Keys
    chances: Floats
    earned: Floats | None
    is_random: bool

    @classmethod
    def of(cls, keys: Keys, terminal: Mask, actions: Sequence[Moves]) -> Piece:
        """Put the pairs of all the actions in the order of their states."""
        steps = [each.stepped for each in actions]
        states = np.concatenate([each.states for each in actions])
        order = np.argsort(states, kind="stable")
        codes = _renumbered(
            [each.codes for each in actions], [each.labels.size for each in actions]
        )
        draws = _renumbered([s.draws for s in steps], [len(s.lengths) for s in steps]).take(order)
        draw_lengths = np.concatenate([s.lengths for s in steps])
        lengths = draw_lengths.take(draws)
        budget.current().claim(limits.OUTCOMES, lengths.sum(), "one step")
        indptr = offsets_of(lengths)
        shifts = (np.cumsum(draw_lengths) - draw_lengths).take(draws) - indptr[:-1]
        entries = np.repeat(shifts, lengths) + np.arange(indptr[-1])
        successors, targets = factorize(np.concatenate([s.targets for s in steps]))
        rewards = np.concatenate([s.rewards for s in steps]).take(order)
        earned = None
        if steps[0].earned is not None:
            later = np.concatenate([np.asarray(s.earned) for s in steps]).take(entries)
            earned = arithmetic.add(np.repeat(rewards, lengths), later)
        labels = [each.labels for each in actions]
        return cls(
            keys,
            terminal,
            offsets_of(np.bincount(states, minlength=len(keys))),
            codes.astype(np.min_scalar_type(sum(each.size for each in labels))).take(order),
            labels,
            rewards,
            indptr,
            targets.take(entries),
            successors,
            np.concatenate([s.chances for s in steps]).take(entries),
            earned,
            any(s.is_random for s in steps),
        )

    @property
    def edges(self) -> Ints:
        """The targets of state `i` are `targets[edges[i]:edges[i + 1]]`."""
        return self.indptr.take(self.offsets)

    def select(self, mask: Mask) -> Piece:
        """The piece of some of these states."""
        if mask.all():
            return self
        states = np.flatnonzero(mask)
        pairs, entries = members(self.offsets, states), members(self.edges, states)
        used, targets = factorize(self.targets.take(entries))
        return self._replace(
            keys=self.keys[states],
            terminal=self.terminal[states],
            offsets=offsets_of(np.diff(self.offsets)[states]),
            codes=self.codes.take(pairs),
            rewards=self.rewards.take(pairs),
            indptr=offsets_of(np.diff(self.indptr).take(pairs)),
            targets=targets,
            successors=self.successors[used],
            chances=self.chances.take(entries),
        )


def _renumbered(numbers: Sequence[Ints], counts: Sequence[int]) -> Ints:
    """Several arrays as one, each counting on from where the one before could reach."""
    starts = np.cumsum([0, *counts]).tolist()
    return np.concatenate([each + start for each, start in zip(numbers, starts, strict=False)])
