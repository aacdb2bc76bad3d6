"""One step from each of a batch of pairs: where it can lead, how likely, and for what reward."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from mdpkit.core.grouping import group, sums_by
from mdpkit.core.rows import EPSILON, LEAST_PROBABILITY
from mdpkit.core.types import Floats, Ints
from mdpkit.language import program as core
from mdpkit.language.evaluation import arithmetic
from mdpkit.language.evaluation.execute import EARNED, WEIGHT, Execution, Ledger, Watcher
from mdpkit.language.evaluation.faults import Fault
from mdpkit.language.evaluation.rows import ORIGIN, Rows
from mdpkit.language.evaluation.space import Keys
from mdpkit.language.evaluation.values import Value, column, columns_of, concatenate, take

T = TypeVar("T")

KEY = "#key"
"""The slot of the key of the state in which a row's step starts."""


class Draws(NamedTuple):
    """Origin `k` has the next `lengths[k]` entries of the other arrays, in order of `targets`.

    Unless rewards are itemized, `earned` is empty.
    """

    lengths: Ints
    targets: Keys
    probabilities: Floats
    earned: Floats


class Stepped(NamedTuple):
    """By pair: the `draws`, and the expected `rewards` and `tallies`.

    `errors` bounds the rounding of `rewards`, unless no reward is left to chance. If rewards are
    itemized, `rewards` is only what was earned before the first draw.
    """

    draws: Draws
    rewards: Floats
    tallies: tuple[Floats, ...]
    errors: Floats | None = None


def take_step(step: core.Step, pairs: Rows, ledger: Ledger) -> Stepped:
    """Run a step from each of `pairs`. The rows of a fault are numbers of pairs."""
    space = pairs.world.space
    unwritten = pairs[KEY] - space.encode(pairs, step.writes)
    certain, rows = run_certain(step.certain, pairs.bind({core.UNWRITTEN: unwritten}), ledger)
    run = Execution(rows, ledger)
    ended = run.block(step.random, run.rows)
    try:
        keys = ended[core.UNWRITTEN] + space.encode(ended, step.writes) if ended.size else None
    except Fault as fault:
        raise fault.locate(step.at, ended[ORIGIN]) from None
    draws = merged_draws(run, ended, keys, space.keys(space.size)[()])
    rewards = column(rows[EARNED], rows.size)
    tallies = tuple(certain.tallies[name] + run.tallies[name] for name in ledger.tallies)
    if not run.absolute_rewards.any():
        return Stepped(draws, rewards, tallies)
    try:
        rewards, errors = with_errors(rewards, run.rewards, run.absolute_rewards, run.rounding)
    except Fault as fault:
        raise fault.locate(step.at, rows[ORIGIN]) from None
    return Stepped(draws, rewards, tallies, errors)


def run_certain(block: core.Block, pairs: Rows, ledger: Ledger) -> tuple[Execution, Rows]:
    """Run statements that draw nothing. Each row's reward is then exact, in the slot `EARNED`."""
    run = Execution(pairs, ledger._replace(itemized=True))
    rows = run.block(block, run.rows)
    # Rows leave a loop in the order in which they finish it.
    return run, rows if rows[ORIGIN] is run.rows[ORIGIN] else rows.take(np.argsort(rows[ORIGIN]))


def with_errors(
    certain: Floats, means: Floats, absolute_rewards: Floats, rounding: Floats | float
) -> tuple[Floats, Floats]:
    """Return the sums of `certain` rewards and the `means` of random ones, with error bounds.

    A mean is within `rounding` times its `absolute_rewards`. A sum that is zero but for rounding is
    zero.
    """
    totals = certain + means
    sizes = abs(totals)
    errors = sizes * EPSILON
    if not absolute_rewards.min() > 0:
        errors *= absolute_rewards > 0
    errors += absolute_rewards * (rounding + EPSILON)
    if (is_noise := sizes < arithmetic.finite(errors)).any():
        errors[is_noise] += sizes[is_noise]
        totals[is_noise] = 0.0
    return totals, errors


def merged_draws(
    run: Execution, ended: Rows, targets: Value, stop: Value, may_fall: bool = False
) -> Draws:
    """Merge the rows that `ended` at `targets`, and those of `run` that go to `stop`.

    The targets of an origin rise, unless they `may_fall` and do so already.
    """
    parts = [(rows, stop) for rows in run.stopped] + [(ended, targets)] * bool(ended.size)
    sizes = [rows.size for rows, _ in parts]
    size = sum(sizes)
    origins, weights, earned = (
        concatenate([rows[slot] for rows, _ in parts], sizes) for slot in (ORIGIN, WEIGHT, EARNED)
    )
    each = [column(value, rows.size) for rows, value in parts]
    targets = np.concatenate(each) if len(each) > 1 else each[0]
    if origins is run.rows[ORIGIN]:
        earned = column(earned, size) if run.ledger.itemized else np.zeros(0)
        return Draws(np.ones(size, np.int32), targets, np.ones(size), earned)
    weights = column(weights, size)
    if not _are_distinct(origins, targets, may_fall):
        groups = group([origins, targets, *columns_of(earned)], size)
        origins, targets, earned = take((origins, targets, earned), groups.firsts)
        weights = groups.sums(weights)
    lengths = sums_by(origins, None, run.rows.size)
    probabilities = np.maximum(weights, LEAST_PROBABILITY)
    _remove_rounding(probabilities, origins, lengths)
    earned = column(earned, len(origins)) if run.ledger.itemized else np.zeros(0)
    return Draws(lengths, targets, probabilities, earned)


def _are_distinct(origins: Ints, targets: Keys, may_fall: bool) -> bool:
    """Return whether the rows are in the order of their origins, and strictly of their targets."""
    if (origins[1:] < origins[:-1]).any():
        return False
    is_new, orders = origins[1:] > origins[:-1], (np.greater, np.less)[: 1 + may_fall]
    return any((is_new | order(targets[1:], targets[:-1])).all() for order in orders)


def _remove_rounding(probabilities: Floats, origins: Ints, lengths: Ints) -> None:
    """Do what `core.rows.remove_rounding` does to a matrix."""
    sums = sums_by(origins, probabilities, len(lengths))
    if max(sums.max() - 1, 1 - sums.min()) > EPSILON:
        probabilities /= np.where(abs(sums - 1) > lengths * EPSILON, sums, 1).take(origins)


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


def self_loops(keys: Keys, ledger: Ledger) -> Stepped:
    """Return the one free step of each of these terminal states."""
    nothing, ones = np.zeros(len(keys)), np.ones(len(keys), np.int32)
    draws = Draws(ones, keys, np.ones(len(keys)), nothing if ledger.itemized else nothing[:0])
    return Stepped(draws, nothing, (nothing,) * len(ledger.tallies))
