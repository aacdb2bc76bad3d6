"""Every action in every one of some states, a batch at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from mdpkit import limits
from mdpkit.core.threads import thread_count
from mdpkit.core.types import Ints, Mask
from mdpkit.language import program as core
from mdpkit.language.building.draws import KEY
from mdpkit.language.building.labels import Labels, spelled
from mdpkit.language.building.parallel import in_parallel
from mdpkit.language.building.pieces import Moves, Piece
from mdpkit.language.building.steps import self_loops, take_step
from mdpkit.language.running import budget
from mdpkit.language.running.arithmetic import truth
from mdpkit.language.running.budget import TooLarge
from mdpkit.language.running.evaluate import evaluate, evaluate_as, expand
from mdpkit.language.running.execute import Watcher
from mdpkit.language.running.faults import Fault
from mdpkit.language.running.rows import ORIGIN, Rows
from mdpkit.language.running.space import Keys
from mdpkit.language.running.values import column
from mdpkit.language.running.world import World

T = TypeVar("T")


class Faulty(NamedTuple):
    """States in which an action, or else the terminal test, has a fault. No fault: no action."""

    world: World
    keys: Keys
    action: int | None
    fault: Fault | None


class Expansion(NamedTuple):
    piece: Piece
    faulty: list[Faulty]
    width: int


class Expander:
    """`terminal` holds the tests of which any one ends the play."""

    def __init__(
        self, world: World, terminal: tuple[core.Expression, ...], itemized: bool = False
    ) -> None:
        self.world = world
        self.terminal = terminal
        self._itemized = itemized
        self._width: float | None = None

    def expand(self, keys: Keys) -> Iterator[Expansion]:
        """In the order of `keys`. The size of the batches follows how wide the last ones grew."""
        while len(keys):
            batches = self._next_batches(keys)
            for batch, result in zip(batches, in_parallel(self._try, batches), strict=True):
                if result is None:
                    self._width = 8 * budget.BATCH_WIDTH / len(batch)
                    break
                self._width = max(result.width / len(batch), 4, (self._width or 0) / 2)
                keys = keys[len(batch) :]
                yield result

    def _next_batches(self, keys: Keys) -> list[Keys]:
        """A few for each thread, unless the work is too little to share."""
        if self._width is None or len(keys) * self._width < budget.BATCH_WIDTH / 4:
            return [keys[: budget.FIRST_BATCH] if self._width is None else keys]
        threads, size = thread_count(), max(int(budget.BATCH_WIDTH / self._width), 1)
        turns = min(math.ceil(len(keys) / size / threads), 4 if size > 1 else 1)
        some = keys[: turns * threads * size]
        return np.array_split(some, min(turns * threads, len(some)))

    def _try(self, keys: Keys) -> Expansion | None:
        """`None` if the batch should be smaller."""
        try:
            with budget.fresh(divisible=len(keys) > 1) as used:
                return Expansion(*self._batch(keys), used.width)
        except TooLarge as excess:
            if len(keys) > 1 and excess.is_divisible:
                return None
            excess.at = excess.at or self.world.program.actions[0].at
            notes = self.world.space.whereabouts(keys[0]) if len(keys) == 1 else ()
            raise excess.error(*notes) from None

    def _batch(self, keys: Keys) -> tuple[Piece, list[Faulty]]:
        faulty: list[Faulty] = []

        def attempt(task: Callable[[Rows], T], rows: Rows, action: int | None) -> T | None:
            """Set aside the states that have a fault, and try again without them."""
            while rows.size:
                try:
                    return task(rows)
                except Fault as fault:
                    blamed = np.isin(rows[ORIGIN], np.asarray(fault.rows))
                    faulty.append(Faulty(self.world, rows[KEY][blamed], action, fault))
                    fault.rows = fault.__traceback__ = fault.__context__ = None
                    rows = rows.where(~blamed)
            return None

        rows = self.rows(keys)
        ends, live = attempt(self.split_terminal, rows, None) or (np.arange(0), rows.where(False))
        count = len(self.world.program.actions)
        tried = (attempt(partial(self.moves, number), live, number) for number in range(count))
        loops = Moves(
            ends, np.zeros_like(ends), Labels(count), self_loops(keys[ends], self._itemized)
        )
        terminal = np.zeros(len(keys), bool)
        terminal[ends] = True
        piece = Piece.of(keys, terminal, [*filter(None, tried), loops])
        idle = keys[piece.offsets[1:] == piece.offsets[:-1]]
        for each in faulty:
            idle = idle[~np.isin(idle, each.keys)]
        return piece, [*faulty, Faulty(self.world, idle, None, None)] if len(idle) else faulty

    def rows(self, keys: Keys) -> Rows:
        return self.world.rows(keys).bind({KEY: keys})

    def split_terminal(self, rows: Rows) -> tuple[Ints, Rows]:
        """The origins of the terminal rows, and the other rows."""
        ends = terminal_mask(self.terminal, rows)
        return rows[ORIGIN][ends], rows.where(~ends)

    def pairs(self, number: int, states: Rows) -> Rows:
        """A row for each choice of arguments that the action allows."""
        action = self.world.program.actions[number]
        rows, _ = expand(action.choices, states, limits.ACTIONS, "a state")
        if action.guard and rows.size:
            return rows.where(evaluate_as(truth, action.guard, rows))
        return rows

    def moves(self, number: int, states: Rows, watch: Watcher | None = None) -> Moves | None:
        action, pairs = self.world.program.actions[number], self.pairs(number, states)
        if not pairs.size:
            return None
        labels = Labels(number, tuple(evaluate(each, pairs) for each in action.shown), pairs.size)
        try:
            stepped = take_step(action.step, pairs, self._itemized, watch)
        except Fault as fault:
            first = labels.at(np.asarray(fault.rows)[:1])
            fault.label = next(spelled(self.world.program, [first]))[0]
            raise fault.through(pairs[ORIGIN]) from None
        distinct, codes = labels.distinct()
        return Moves(pairs[ORIGIN], codes, distinct, stepped)


def terminal_mask(tests: tuple[core.Expression, ...], rows: Rows) -> Mask:
    """A test is not asked about a state that an earlier one has ended."""
    mask, left = np.zeros(rows.size, bool), np.arange(rows.size)
    for test in tests:
        if len(left):
            some = rows if len(left) == rows.size else rows.take(left)
            holds = column(evaluate_as(truth, test, some), len(left))
            mask[left[holds]] = True
            left = left[~holds]
    return mask
