"""One step from each of a batch of pairs: where it can lead, how likely, and for what reward."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats, Ints
from mdpkit.language import program as core
from mdpkit.language.running import arithmetic, budget
from mdpkit.language.running.distributions import LEAST_CHANCE
from mdpkit.language.running.execute import EARNED, WEIGHT, Run, Watcher
from mdpkit.language.running.faults import Fault
from mdpkit.language.running.grouping import group
from mdpkit.language.running.rows import ORIGIN, Rows
from mdpkit.language.running.space import Keys
from mdpkit.language.running.values import Value, column, columns_of, concatenate

T = TypeVar("T")

KEY = "#key"
"""The slot of the key of the state that a step starts in."""

_ROUNDING = 32 * EPSILON
"""The share of its turnover by which an expected reward may be off, through its chances too."""


class Draws(NamedTuple):
    """Draw `k` has `lengths[k]` outcomes, sorted by `targets`.

    `rewards` and `turnover` are as in `Run`. Unless rewards are itemized, `earned` is empty.
    """

    rewards: Floats
    turnover: Floats
    lengths: Ints
    targets: Keys
    chances: Floats
    earned: Floats

    @classmethod
    def joined(cls, parts: Sequence[Draws]) -> Draws:
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))


class Stepped(NamedTuple):
    """Pair `i` gains `rewards[i]` on average, and goes on as number `numbers[i]` of the `draws`.

    If rewards are itemized, `rewards` is only what was earned before the draw.
    """

    rewards: Floats
    numbers: Ints
    draws: Draws


def take_step(
    step: core.Step, pairs: Rows, itemized: bool = False, watch: Watcher | None = None
) -> Stepped:
    """A fault's rows are numbers of pairs."""
    run = Run(pairs, itemized, watch)
    unwritten = pairs[KEY] - pairs.world.space.encode(pairs, step.writes)
    rows = run.block(step.certain, run.rows.bind({core.UNWRITTEN: unwritten}))
    numbers, draws = _share(step, rows, lambda some: _draw(step, Run(some, itemized, watch)))
    if itemized:
        return Stepped(column(rows[EARNED], rows.size), numbers, draws)
    total = run.rewards + draws.rewards.take(numbers)
    try:
        turnover = arithmetic.finite(run.turnover + draws.turnover.take(numbers))
    except Fault as fault:
        raise fault.locate(step.at, rows[ORIGIN]) from None
    return Stepped(arithmetic.without_noise(total, _ROUNDING * turnover), numbers, draws)


def _share(step: core.Step, rows: Rows, draw: Callable[[Rows], Draws]) -> tuple[Ints, Draws]:
    """Draw once for all the pairs that agree on what the rest of the step reads."""
    if step.shared is None:
        return np.arange(rows.size), draw(rows)
    groups = group(columns_of(tuple(rows[slot] for slot in sorted(step.shared))), rows.size)
    firsts, numbers = groups.firsts, groups.numbers

    def draw_some(part: slice) -> Draws:
        try:
            return draw(rows.take(firsts[part]))
        except Fault as fault:
            blamed = np.asarray(fault.rows) + part.start
            fault.rows = np.append(firsts[blamed[0]], np.flatnonzero(np.isin(numbers, blamed)))
            raise

    if 2 * len(firsts) > rows.size:
        return numbers, draw_some(slice(0, None))
    # The draws take batches of their own, so that the batch of states can stay large and share.
    return numbers, Draws.joined(budget.in_parts(len(firsts), draw_some))


def _draw(step: core.Step, run: Run) -> Draws:
    """Run the rest of the step, and merge the rows that end or stop by origin and next state."""
    ended = run.block(step.random, run.rows)
    space = ended.world.space
    parts = [rows.bind({KEY: np.full(rows.size, space.size, space.dtype)}) for rows in run.stopped]
    if ended.size:
        try:
            keys = ended[core.UNWRITTEN] + space.encode(ended, step.writes)
        except Fault as fault:
            raise fault.locate(step.at, ended[ORIGIN]) from None
        parts.append(ended.bind({KEY: keys}))
    sizes = [part.size for part in parts]
    size = sum(sizes)
    origins, weights, earned = (
        concatenate([part[slot] for part in parts], sizes) for slot in (ORIGIN, WEIGHT, EARNED)
    )
    keys = np.concatenate([part[KEY] for part in parts]) if len(parts) > 1 else parts[0][KEY]
    groups = group([origins, keys, *columns_of(earned)], size)
    firsts = groups.firsts
    return Draws(
        run.rewards,
        run.turnover,
        np.bincount(origins.take(firsts), minlength=run.rows.size),
        keys.take(firsts),
        np.maximum(groups.sums(column(weights, size)), LEAST_CHANCE),
        column(earned, size).take(firsts) if run.itemized else np.zeros(0),
    )


def blame_assignment(run: Callable[[Watcher], T]) -> T:
    """If a variable ends outside its domain, point at the assignment that first gave the value."""
    assigned: list[tuple[core.Assign, Value]] = []
    try:
        return run(lambda node, value: assigned.append((node, value)))
    except Fault as fault:
        for node, value in assigned:
            items = value if isinstance(value, tuple) else (value,)
            if node.slot == fault.variable and any(np.any(i == fault.values[1]) for i in items):
                fault.at = node.at
                break
        raise


def self_loops(keys: Keys, itemized: bool) -> Stepped:
    """The one free step of each terminal state."""
    size = len(keys)
    nothing, ones = np.zeros(size), np.ones(size, np.int64)
    draws = Draws(nothing, nothing, ones, keys, np.ones(size), nothing[: size * itemized])
    return Stepped(nothing, np.arange(size), draws)
