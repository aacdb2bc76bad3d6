"""One step from each of a batch of pairs: where it can lead, how likely, and for what reward."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats, Ints
from mdpkit.language import program as core
from mdpkit.language.running import arithmetic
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


class Stepped(NamedTuple):
    """Pair `i` gains `rewards[i]` on average, and goes on as the *draw* `draws[i]`.

    Draw `k` has `lengths[k]` outcomes, sorted by `targets`. If rewards are itemized, `rewards`
    is what was earned before the draw, and `earned` what each outcome adds to it.
    """

    rewards: Floats
    draws: Ints
    lengths: Ints
    targets: Keys
    chances: Floats
    earned: Floats | None
    is_random: bool
    """Can a reward differ from its mean?"""


def take_step(
    step: core.Step, pairs: Rows, itemized: bool = False, watch: Watcher | None = None
) -> Stepped:
    """A fault's rows are numbers of pairs."""
    first = Run(pairs, itemized, watch)
    unwritten = pairs[KEY] - pairs.world.space.encode(pairs, step.writes)
    rows = first.block(step.certain, first.rows.bind({core.UNWRITTEN: unwritten}))
    leaders = rows
    draws: Ints = np.arange(rows.size)
    if step.shared is not None:
        groups = group(columns_of(tuple(rows[slot] for slot in sorted(step.shared))), rows.size)
        leaders, draws = rows.take(groups.firsts), groups.numbers
    second = Run(leaders, itemized, watch)
    try:
        outcomes = _outcomes(second.block(step.random, second.rows), second, step, itemized)
    except Fault as fault:
        blamed = np.asarray(fault.rows)
        others = np.flatnonzero(np.isin(draws, blamed))
        fault.rows = np.append(np.argmax(draws == blamed[0]), others)
        raise
    if itemized:
        return Stepped(column(rows[EARNED], rows.size), draws, *outcomes, is_random=True)
    total = first.rewards + second.rewards.take(draws)
    turnover = first.turnover + second.turnover.take(draws)
    try:
        rewards = arithmetic.without_noise(total, _ROUNDING * arithmetic.finite(turnover))
    except Fault as fault:
        raise fault.locate(step.at, rows[ORIGIN]) from None
    return Stepped(rewards, draws, *outcomes, is_random=bool(second.turnover.any()))


def _outcomes(
    ended: Rows, run: Run, step: core.Step, itemized: bool
) -> tuple[Ints, Keys, Floats, Floats | None]:
    """The rows that ended or stopped, merged by origin and next state."""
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
    return (
        np.bincount(origins.take(firsts), minlength=run.rows.size),
        keys.take(firsts),
        np.maximum(groups.sums(column(weights, size)), LEAST_CHANCE),
        column(earned, size).take(firsts) if itemized else None,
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
    earned = np.zeros(size) if itemized else None
    ones = np.ones(size, np.int64)
    return Stepped(np.zeros(size), np.arange(size), ones, keys, np.ones(size), earned, False)
